"""No program deadlocks a task, loses a record in silence, or leaves a process behind."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support.cluster import wait_for
from support.command import FASTMR, fastmr_command

MANY = "".join(f"{number:07}\t{'v' * 91}\n" for number in range(10_000))
"""More than a pipe holds, and one split."""
roles = pytest.mark.parametrize("role", ["mapper", "combiner", "reducer"])


def script(text):
    """The flags that end with a shell script's name. It can note a process in the file $PIDS."""
    Path("script").write_text(text)
    return ["script", "-file", "script", "-cmdenv", f"PIDS={Path.cwd()}/pids"]


def noted():
    return list(map(int, Path("pids").read_text().split())) if Path("pids").exists() else []


def alive(pids):
    found = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            found += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    return found


@roles
def test_printing_before_reading(stream, role):
    (part,) = stream.given(MANY).run(f"-{role}", *script("yes 9999999 | head -n 200000; cat"))
    assert sorted(part.splitlines()) == MANY.splitlines() + ["9999999\t"] * 200_000


@roles
def test_reading_without_printing(stream, role):
    assert stream.given(MANY).run(f"-{role}", *script("exec >&-; cat >/dev/null")) == [""]
    assert stream.stderr == ""


def test_a_flood_on_stderr_is_logged_in_part(stream):
    flood = "yes flood | head -c 9000000 >&2; head -c 9000000 /dev/zero >&2; cat; echo reporter:counter:a,b,1 >&2"
    flags = ["-input", "in", "-output", "out", "-mapper", *script(flood.replace("; cat", "; echo >&2; cat"))]
    done = fastmr_command("stream", *flags, "--workers", 1)
    assert Path("out/part-00000").read_text() == "a\t1\nb\t2\nc\t\n"
    assert done.stderr.endswith(b"a.b=1\n") and len(done.stderr) < 100_000
    assert 1_000_000 < Path("out/_log.txt").stat().st_size < 5_000_000


@roles
def test_stopping_early_fails_unless_it_is_allowed(stream, role):
    message = stream.given(MANY).failure(f"-{role} 'head -n 1'")
    assert "`head -n 1` ended with status 0 before it had read all of its input" in message
    cure = message.partition("If that is meant, add ")[2].partition(".\n")[0]
    assert stream.run(f"-{role} 'head -n 1' {cure}") == [MANY[:100]]
    assert "bytes of their input unread" in stream.stderr


def test_a_little_unread_input_is_reported_even_when_quiet(stream):
    assert stream.run("--quiet -mapper 'echo hello'") == ["hello\t\n"]
    assert "programs ended with 10 bytes of their input unread" in stream.stderr


def test_closing_the_input_and_going_on(stream):
    assert "before it had read all" in stream.given(MANY).failure("-mapper", *script("exec <&-; sleep 0.1; echo done"))


@pytest.mark.parametrize(
    ("role", "end", "told"),
    [("mapper", "exit 3", "status 3"), ("combiner", "exit 4", "status 4"), ("reducer", "kill -9 $$", "by signal 9")],
)
def test_a_crash_shows_the_command_status_stderr_and_file(stream, role, end, told):
    message = stream.given(MANY).failure(
        f"-{role}", *script(f"head -n 5; seq 9000 >&2; printf 'last words' >&2; {end}")
    )
    assert "`script`" in message and told in message
    assert "8999\n9000\nlast words" in message.partition("Its stderr ends:")[2][:2100]
    assert (f"Its input: {Path.cwd()}/in/0\n" in message) == (role != "reducer")


def test_a_status_may_be_ignored(stream):
    assert "status 1" in stream.failure("-mapper 'grep z'")
    assert stream.run("-mapper 'grep z' -D stream.non.zero.exit.is.failure=false") == [""]


def test_a_retry_keeps_nothing_of_the_attempt_that_crashed(stream):
    flaky = script('cat; echo reporter:counter:a,b,1 >&2; [ "${mapreduce_task_attempt_id##*_}" != 0 ]')
    done = fastmr_command("stream", "-input", "in", "-output", "out", "-reducer", "script", "-mapper", *flaky)
    assert Path("out/part-00000").read_text() == "a\t1\nb\t2\nc\t\n"
    assert done.stderr.endswith(b"a.b=2\n")


@pytest.mark.parametrize(
    "hang", ["trap '' TERM; sleep 60 & echo $! >>$PIDS; wait", "cat; exec >&- 2>&-; kill -STOP $$"]
)
def test_a_hang_is_killed(stream, hang):
    flags = script(f"echo $$ >>$PIDS; echo stuck >&2; {hang}")
    message = stream.given(MANY).failure("-D mapred.task.timeout=400 -mapper", *flags)
    assert "having read and written nothing" in message and "Its stderr ends:\nstuck" in message
    assert noted() and not alive(noted())


def test_lines_on_stderr_count_as_progress(stream):
    slow = script("for i in $(seq 20); do sleep 0.05; echo reporter:status:$i >&2; done; cat")
    fastmr_command("stream", "-input", "in", "-output", "out", "-mapper", *slow, "--task-timeout", 0.8)
    assert Path("out/part-00000").read_text() == "a\t1\nb\t2\nc\t\n"


def test_processes_left_behind_are_killed(stream):
    leaves = "(setsid sleep 60 >/dev/null & echo $! >>$PIDS); sleep 60 >&- & echo $! >>$PIDS; cat"
    assert stream.run("-mapper", *script(leaves)) == ["a\t1\nb\t2\nc\t\n"]
    assert len(noted()) == 2 and not alive(noted())
    assert stream.stderr == ""


def test_one_that_holds_the_output_may_finish_but_not_idle(stream):
    assert stream.run("-mapper", *script("cat >/dev/null; (sleep 0.1; echo late) &")) == ["late\t\n"]
    stream.run("--task-timeout 0.5 -mapper", *script("cat; setsid sleep 60 & echo $! >>$PIDS"))
    assert "held their output; 1 were killed" in stream.stderr
    assert noted() and not alive(noted())


def test_a_program_that_kills_its_parent_fails_and_is_killed(stream):
    assert "lost the process" in stream.failure("-mapper", *script("echo $$ >$PIDS; cat; kill -9 $PPID; exec sleep 60"))
    wait_for(lambda: not alive(noted()), "the program to end")


def test_a_slots_next_program_inherits_nothing_from_the_last(stream):
    shows = (
        "echo $PPID >>$PIDS; cat >/dev/null; ls /proc/self/fd; grep ^Sig[BI] /proc/self/status; touch $$; ls | wc -l"
    )
    stream.given("a\n", "b\n", "c\n")
    fastmr_command(
        "stream", "-input", "in", "-output", "out", "-reducer", "NONE", "--workers", 1, "-mapper", *script(shows)
    )
    (part,) = {path.read_text() for path in Path("out").glob("part-*")}
    fds, blocked, ignored, files = (words := part.split())[:4], words[5], words[7], words[8:]
    assert (fds, words[4], int(blocked, 16), files) == (["0", "1", "2", "3"], "SigBlk:", 0, ["2"])
    assert not int(ignored, 16) & 1 << signal.SIGPIPE - 1
    assert len(noted()) == 3 and len(set(noted())) == 1
    wait_for(lambda: not alive(noted()), "the programs' parent to end")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_nothing_outlives_the_driver(stream, stop):
    flags = script("setsid sleep 60 & echo $! $$ $PPID >>$PIDS; wait")
    command = [*FASTMR, "stream", "-input", "in", "-output", "out", "-mapper", *flags, "--scratch", "scratch"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as driver:
        wait_for(noted, "the program to start")
        os.kill(driver.pid, stop)
    wait_for(lambda: not alive(noted()), "the processes to end", seconds=20)
