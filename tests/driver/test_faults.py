"""Real processes that fail, die, stop and lose files on one host. The answer and the counters stay exact."""

import ctypes
import os
import shlex
import signal
import subprocess
import time

import psutil
import pytest
from support.command import fastmr_command
from support.faults import (
    COUNTS,
    Hooked,
    all_gone,
    assert_exact,
    counting,
    first_time,
    map_outputs,
    note,
    notes,
    settings,
    total,
    wait_for,
)

import fastmr


def test_tasks_that_fail_at_first_are_retried(tmp_path, source, out):
    def flake(_, attempt):
        assert attempt >= 2

    assert_exact(counting(flake, after_reduce=flake).run(source, out, **settings(tmp_path)), out)


def test_a_task_that_always_fails_stops_the_job_with_its_traceback(tmp_path, source, out):
    def divide(index, _):
        note(tmp_path / "tries", index)
        return 1 / (index - 2)

    with pytest.raises(fastmr.JobError) as failure:
        counting(divide).run(source, out, **settings(tmp_path))
    for word in ("ZeroDivisionError", "in divide", "localhost", "map_tasks=[2]"):
        assert word in str(failure.value)
    assert notes(tmp_path / "tries").count("2") == 4
    assert os.listdir(out) == ["_report.json"]
    assert not os.listdir(tmp_path / "scratch")


def test_the_printed_command_reproduces_the_failure_and_writes_nothing(tmp_path, source):
    job = "import fastmr\ndef parse(_, line):\n    yield 1 / ('w130' not in line), 1\njob = fastmr.Job(parse)\n"
    (tmp_path / "job.py").write_text(job)
    arguments = "run", "job.py", "in", "-o", "my out", "--split-size", 900
    failed = fastmr_command(*arguments, status=2, cwd=tmp_path, text=True)
    command = shlex.split(failed.stderr.splitlines()[-1])
    assert command[-2:] == ["--map-tasks", "2"]
    assert "ZeroDivisionError" in fastmr_command(*command[1:], status=2, cwd=tmp_path, text=True).stderr
    fastmr_command(*arguments, "--map-tasks", "0,1", cwd=tmp_path)
    assert os.listdir(tmp_path / "my out") == ["_report.json"]


def test_inline_fails_with_the_users_frame_last(source, out):
    def divide(*_):
        return 1 / 0

    with pytest.raises(fastmr.JobError) as failure:
        counting(divide).run(source, out, inline=True)
    assert isinstance(failure.value.__cause__, ZeroDivisionError)
    assert failure.traceback[-1].name == "divide"


def test_map_tasks_that_do_not_exist_are_refused(source, out):
    with pytest.raises(fastmr.UsageError, match="4 map tasks"):
        counting().run(source, out, map_tasks=[4], split_size=900)


@pytest.mark.parametrize("victim", ["slot", "agent"])
def test_a_killed_process_is_replaced(tmp_path, source, out, victim):
    def kill(index, _):
        if index == 1 and first_time(tmp_path / "killed"):
            os.kill(os.getpid() if victim == "slot" else os.getppid(), signal.SIGKILL)
            time.sleep(600)

    assert_exact(counting(on_reduce=kill).run(source, out, **settings(tmp_path)), out)
    assert (tmp_path / "killed").exists()
    assert not os.listdir(tmp_path / "scratch")


def test_a_stopped_agent_is_given_up_and_replaced(tmp_path, source, out):
    def stop(*_):
        if first_time(tmp_path / "stopped"):
            os.kill(os.getppid(), signal.SIGSTOP)

    assert_exact(counting(stop).run(source, out, **settings(tmp_path, _host_timeout=2)), out)


def test_a_function_that_ends_its_process_fails_the_job(tmp_path, source, out):
    with pytest.raises(fastmr.JobError, match="exited with status 0"):
        counting(lambda *_: os._exit(0)).run(source, out, **settings(tmp_path, workers=1))


def test_a_crash_costs_exactly_its_record_when_skipping_is_on(tmp_path, out):
    def mapper(_, number):
        yield number, None
        if number in (3, 4):
            ctypes.string_at(0)

    job, numbers = fastmr.Job(mapper), fastmr.Items(range(8), per_task=8)
    with pytest.raises(fastmr.InputError, match=r"skip_bad_records.*SIGSEGV"):
        job.run(numbers, out, workers=1, skip_bad_records=1)
    result = job.run(numbers, out, workers=1, skip_bad_records=2)
    assert (out / "part-00000").read_text().split() == list("012567")
    assert result.counters["skipped.records"] == (out / "_skipped.jsonl").read_text().count("SIGSEGV") == 2


def test_the_limit_on_skipped_records_is_for_the_whole_job(out):
    job = fastmr.Job(lambda _, number: [(1 / (number % 2), None)])
    with pytest.raises(fastmr.InputError, match="More than 3 records"):
        job.run(fastmr.Items(range(8), per_task=2), out, skip_bad_records=3, workers=1)


def test_a_stopped_reducer_is_overtaken_and_cannot_touch_the_output(tmp_path, source, out):
    def stop(index, attempt):
        if (index, attempt) == (0, 0):
            note(tmp_path / "pid", os.getpid())
            os.kill(os.getpid(), signal.SIGSTOP)

    assert_exact(counting(after_reduce=stop).run(source, out, **settings(tmp_path)), out)
    assert not psutil.pid_exists(int(notes(tmp_path / "pid")[0]))


def test_a_task_that_holds_the_gil_is_not_taken_for_dead(tmp_path, source, out):
    def hold(index, _):
        note(tmp_path / "started", index)
        if index == 0:
            ctypes.PyDLL(None).sleep(4)

    result = counting(hold).run(source, out, **settings(tmp_path, _host_timeout=2, backup_tasks=False))
    assert_exact(result, out)
    assert sorted(notes(tmp_path / "started")) == list("0123")


def test_a_task_that_hangs_is_replaced_with_what_it_started(tmp_path, source, out):
    def hang(index, attempt):
        if (index, attempt) == (1, 0):
            note(tmp_path / "pid", (child := subprocess.Popen(["sleep", "600"])).pid)
            child.wait()

    assert_exact(counting(hang).run(source, out, **settings(tmp_path, task_timeout=2, backup_tasks=False)), out)
    pid = int(notes(tmp_path / "pid")[0])
    wait_for(lambda: not psutil.pid_exists(pid) or all_gone([psutil.Process(pid)]))


def flip(position):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[position(len(data))] ^= 4
        path.write_bytes(data)

    return damage


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "a bit in the data": flip(lambda size: size * 2 // 3),
    "a bit at the end": flip(lambda size: size - 3),
}


@pytest.mark.parametrize("how", DAMAGE)
def test_damaged_map_output_is_made_again(tmp_path, source, out, how):
    spoil = DAMAGE[how]

    def damage(index, _):
        note(tmp_path / "maps", index)
        if index == 3:
            spoil(map_outputs(tmp_path / "scratch")[1])

    assert_exact(counting(damage).run(source, out, **settings(tmp_path, workers=1)), out)
    assert notes(tmp_path / "maps") == list("01231")


def test_reduces_are_redone_when_a_random_map_comes_back_different(tmp_path, source):
    def scatter(_, line):
        # Long keys, because the first reduce would read tiny segments ahead and never miss the file.
        return [(os.urandom(500), 1) for _ in line.split()]

    def lose(index, _):
        note(tmp_path / "reduces", index)
        if index == 0 and first_time(tmp_path / "lost"):
            map_outputs(tmp_path / "scratch")[0].unlink()

    job = fastmr.Job(scatter, Hooked(total, after=lose))
    assert sum(count for _, count in job.collect(source, **settings(tmp_path, workers=1))) == COUNTS.total()
    assert notes(tmp_path / "reduces").count("0") == 2


def test_what_tasks_print_is_kept(tmp_path, source, out):
    def chatter(index, _):
        print("x" * 1_000_000 if index == 0 else "")
        os.write(2, b"from C \xff\n")

    assert_exact(counting(chatter).run(source, out, **settings(tmp_path)), out)
    log = (out / "_log.txt").read_text()
    assert f"==> map 0, attempt 0 on localhost, stdout <==\n{'x' * 1_000_000}\n" in log
    assert log.count("from C") == 4


@pytest.mark.parametrize("inline", [False, True])
def test_a_failure_in_a_file_whose_name_is_not_utf8_is_still_reported(tmp_path, out, inline):
    (path := tmp_path / os.fsdecode(b"caf\xe9.txt")).write_text("line\n")
    with pytest.raises(fastmr.JobError, match=r"(?s)caf.*\.txt.*ZeroDivisionError"):
        fastmr.Job(lambda *_: 1 / 0).run(path, out, workers=1, inline=inline)
    assert os.listdir(out) == ["_report.json"]
