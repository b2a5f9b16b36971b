"""What real jobs leave in their report and profile."""

import gzip
import json
import os
import pstats
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import pytest
from support.command import fastmr_command
from support.faults import wait_for
from support.status_port import free_port, get

import fastmr


@pytest.fixture
def lines(tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("".join(f"{number:09}\n" for number in range(4000)))
    return path


def run(job, lines, **options):
    return job.run(lines, lines.with_name("out"), workers=2, split_size=10_000, reducers=4, fsync=False, **options)


def test_the_report_agrees_with_the_result(lines):
    result = run(fastmr.Job(lambda _, line: [(line, 1)], total_order=True), lines)
    report = json.loads(lines.with_name("out").joinpath("_report.json").read_text())
    assert (report, report["counters"], report["warnings"]) == (result.report, result.counters, [])
    assert [report["phases"][kind]["done"] for kind in ("map", "reduce")] == [4, 4]
    assert all(phase["done"] == phase["total"] for phase in report["phases"].values())
    assert sum(report["skew"]["partition_bytes"]["values"]) == result.counters["reduce.input_bytes"]
    for flow, counter in {"input": "map.input_bytes", "output": "output.bytes"}.items():
        assert sum(report["rates"][flow]) * report["rates"]["step"] == pytest.approx(result.counters[counter], rel=0.01)
    assert 1 < report["c3"]["speedup_limit"] <= 4


@pytest.mark.parametrize(
    ("job", "warning"),
    [
        (fastmr.Job(lambda *_: [("the one long key of them all", 1)]), "One key dominates: 'the one long key"),
        (fastmr.Job(partitioner=lambda key, reducers: 2), "One reducer dominates: partition 2"),
    ],
)
def test_skew_is_measured_and_named(lines, job, warning):
    report = run(job, lines).report
    assert (report["skew"]["largest_share"], report["skew"]["ratio"]) == (1, 4)
    assert report["warnings"][0].startswith(warning)


def watch(port, condition):
    """The first `/status.json` for which the condition holds."""
    seen = []

    def holds():
        with suppress(OSError):
            seen.append(json.loads(get(port, "/status.json").body))
            return condition(seen[-1])

    wait_for(holds)
    return seen[-1]


def told(lines, *arguments):
    return " ".join(fastmr_command("report", lines.with_name("out"), *arguments, text=True).stdout.split())


def test_a_hot_key_is_named_while_it_holds_the_job_up_and_after_an_interrupt(lines, caplog, request):
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )

    def reducer(key, values):
        while key == "hot":
            time.sleep(0.02)

    def interrupt_once_named():
        try:
            return watch(port, lambda now: now["rounds"][0]["detail"]["hot_keys"] and caplog.messages)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    port, job = free_port(), fastmr.Job(lambda _, line: [("hot" if int(line) % 5 else line, 1)], reducer)
    with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
        live = pool.submit(interrupt_once_named)
        run(job, lines, status=port)
    for text in live.result()["warnings"][0], caplog.messages[0], told(lines):
        assert "One key dominates: 'hot' is 80% of the records (3,200)" in text


@pytest.mark.parametrize("inline", [False, True])
def test_a_task_is_seen_where_it_stands_and_its_print_outlasts_its_crash(lines, inline):
    gate = lines.with_name("gate")

    def mapper(offset, line):
        if int(line) == 1000:
            print("so far so good")
            while not gate.exists():
                time.sleep(0.02)
            raise ValueError if inline else os._exit(3)

    def open_gate_once_seen():
        try:
            return watch(
                port, lambda now: any(one["fraction"] == 0.25 and (inline or one["stdout"]) for one in now["running"])
            )
        finally:
            gate.touch()

    port = free_port()
    with ThreadPoolExecutor() as pool, pytest.raises(fastmr.JobError):
        live = pool.submit(open_gate_once_seen)
        fastmr.Job(mapper).run(lines, lines.with_name("out"), workers=1, status=port, inline=inline)
    assert live.result()["phases"]["map"]["fraction"] == 0.25
    assert inline or "stdout: so far so good" in told(lines)


def test_a_print_outlasts_a_time_out(lines):
    def mapper(offset, line):
        if offset == 0 and fastmr.context().attempt == 0:
            print("about to hang")
            time.sleep(60)

    attempts = run(fastmr.Job(mapper), lines, task_timeout=1, backup_tasks=False).report["attempts"]
    assert ("failed", "about to hang\n") in [(one["outcome"], one["stdout"]) for one in attempts]


def test_under_collect_a_print_goes_to_stderr(capsys):
    assert list(fastmr.Job(lambda _, item: print("saw", item)).collect(fastmr.Items([7]), workers=1)) == []
    assert capsys.readouterr().err == "saw 7\n"


def test_a_run_that_crashes_between_rounds_has_failed_and_keeps_its_numbering_when_resumed(lines):
    def program(crash):
        with fastmr.Pipeline(lines.with_name("out"), inline=True, resume=not crash, skip_bad_records=1) as pipeline:
            first = pipeline.step(fastmr.Job(name="copy"), fastmr.Items([1, 0, 2]))
            second = pipeline.step(fastmr.Job(lambda key, value: [(key, 1 / value)], name="invert"), first)
            if crash:
                raise RuntimeError("between rounds")
            pipeline.finish(fastmr.Job(name="write"), second)

    with pytest.raises(RuntimeError):
        program(crash=True)
    failed = told(lines)
    assert failed.startswith("The run failed after")
    assert all(part in failed for part in ("after round 2.", "between rounds", "round 2, key 1: ZeroDivisionError"))
    assert "wasted work" in failed
    program(crash=False)
    resumed = told(lines, "--round", 2)
    assert "with 3 rounds. It was resumed, and took 2 rounds from the earlier run." in resumed
    assert all(part in resumed for part in ("3. write", "Round 2, invert, finished", "skipped.records 1"))


def test_a_task_that_passes_the_skip_limit_lists_all_its_bad_records(lines):
    with pytest.raises(fastmr.InputError, match=r"offset 0: .*\n.*offset 10: .*\n.*offset 20: "):
        run(fastmr.Job(lambda _, line: [(line, 1 / (int(line) > 2))]), lines, skip_bad_records=2, inline=True)
    report = json.loads(lines.with_name("out").joinpath("_report.json").read_text())
    assert [record["offset"] for record in report["skipped"]] == [0, 10, 20]


@pytest.mark.parametrize("format", [fastmr.Text, fastmr.Csv])
def test_a_lower_split_size_is_advised_only_if_it_would_make_more_maps(tmp_path, format):
    (path := tmp_path / "in.gz").write_bytes(gzip.compress(b"word\n" * 500))

    def maps_and_advice(pause, **options):
        job = fastmr.Job(lambda *_: time.sleep(pause))
        report = job.run(format(path), tmp_path / "out", workers=2, overwrite=True, **options).report
        return report["phases"]["map"]["total"], report["advice"]

    maps, [advice, *_] = maps_and_advice(0.001)
    assert (maps, advice["option"]) == (1, "split_size" if maps_and_advice(0, split_size=20)[0] > 1 else "input")


def test_a_failed_job_can_be_reported(lines):
    def mapper(offset, line):
        if int(line) == 2500:
            print("about to divide")
            yield line, 1 / 0

    with pytest.raises(fastmr.JobError):
        run(fastmr.Job(mapper), lines)
    story = told(lines)
    assert all(part in story for part in ("failed after", "25000", "ZeroDivisionError", "stdout: about to divide"))


def test_a_failed_overwrite_is_reported_rather_than_the_output_it_left_alone(lines):
    run(fastmr.Job(name="first"), lines)
    with pytest.raises(fastmr.JobError):
        run(fastmr.Job(lambda *_: 1 / 0, name="second"), lines, overwrite=True)
    assert fastmr_command("report", lines.with_name("out"), text=True).stdout.startswith("second failed")


@pytest.mark.parametrize("inline", [False, True])
def test_the_profile_counts_every_call_once_across_all_tasks(lines, inline):
    def parse(offset, line):
        if offset == 500 and fastmr.context().attempt == 0 and not inline:
            raise OSError("only the first time")
        return [(int(line) % 10, 1)]

    def total(key, values):
        return [(key, sum(values))]

    run(fastmr.Job(parse, total), lines, profile=lines.with_name("job.prof"), inline=inline)
    functions = pstats.Stats(str(lines.with_name("job.prof"))).get_stats_profile().func_profiles
    assert (functions["parse"].ncalls, functions["total"].ncalls) == ("4000", "10")


def test_a_profile_that_could_not_be_written_is_refused_before_the_job(lines):
    with pytest.raises(fastmr.UsageError, match="profile cannot be written"):
        run(fastmr.Job(), lines, profile=lines.with_name("missing") / "job.prof")
    assert not lines.with_name("out").exists()
