import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import fastmr


def halve(key, number):
    fastmr.counter("above one").add(number // 2 > 1)
    yield key, number // 2


def fussy(key, number):
    if number == 13:
        raise ValueError("unlucky")
    yield key, number


HALVE, COPY = fastmr.Job(halve), fastmr.Job()
NUMBERS = fastmr.Items([8, 100])


@pytest.fixture
def scratch(tmp_path):
    return tmp_path / "scratch"


@pytest.fixture
def pipeline(tmp_path, scratch):
    """Makes a pipeline that writes to `out`."""
    return lambda **options: fastmr.Pipeline(tmp_path / "out", **{"scratch": scratch, "inline": True, **options})


def text(result):
    return "".join(Path(part).read_text() for part in result.files)


def stored_rounds(scratch):
    return sorted({part.parent.name for part in scratch.glob("fastmr-rounds-*/round-*/part-*")})


def interrupt(pipeline, program):
    with pytest.raises(KeyboardInterrupt) as caught, pipeline() as running:
        program(running)
        raise KeyboardInterrupt
    return caught.value


def test_a_chain_keeps_types_and_its_workers(pipeline, scratch):
    stamp = fastmr.Job(lambda key, pids: [(key, (*pids, os.getpid()))])
    with pipeline(inline=False, workers=1) as running:
        result = running.iterate(stamp, fastmr.Items([()]), rounds=4)
        [(_, pids)] = running.read(result)
        final = running.finish(fastmr.Job(lambda key, pids: [("rounds", len(pids))]), result)
    assert isinstance(pids, tuple)
    assert len(set(pids)) == 1
    assert os.getpid() not in pids
    assert text(final) == "rounds\t4\n"
    assert len(final.report["rounds"]) == 5
    assert not list(scratch.glob("fastmr-rounds-*"))


@pytest.mark.parametrize(
    ("stop", "numbers"),
    [
        ({"until": "above one"}, [0, 1]),
        ({"until": "above one", "rounds": 2}, [2, 25]),
        ({"until": lambda result: result.counters["above one"] < 2}, [1, 12]),
        ({"rounds": 8}, [0, 0]),
    ],
)
def test_iterate_stops_when_told(stop, numbers):
    with fastmr.Pipeline(inline=True) as running:
        assert list(running.read(running.iterate(HALVE, NUMBERS, **stop))) == list(enumerate(numbers))


def test_each_round_can_have_its_own_job():
    with fastmr.Pipeline(inline=True) as running:

        def add_total(last):
            total = fastmr.Broadcast(sum(number for _, number in running.read(last)))
            return fastmr.Job(lambda key, number: [(key, number + total.value)])

        result = running.iterate(add_total, running.step(COPY, fastmr.Items([1, 2])), rounds=2)
        assert dict(running.read(result)) == {0: 13, 1: 14}


def test_a_misspelled_counter_is_noticed():
    with fastmr.Pipeline(inline=True) as running, pytest.warns(UserWarning, match="never counted 'above 1'"):
        running.iterate(HALVE, NUMBERS, until="above 1")


def test_rounds_last_only_while_the_program_can_name_them(pipeline, scratch):
    with pipeline() as running:
        first = running.step(COPY, NUMBERS)
        last = running.iterate(HALVE, first, rounds=5)
        assert stored_rounds(scratch) == ["round-1", "round-5", "round-6"]
        inputs = [fastmr.Mapped(first), fastmr.Mapped(last, lambda key, number: [(key, -number)])]
        assert text(running.finish(fastmr.Job(None, sum), inputs)) == "0\t8\n1\t97\n"


def test_skipped_records_are_limited_and_listed_over_all_rounds(pipeline, tmp_path):
    def program(allowed):
        with pipeline(skip_bad_records=allowed) as running:
            result = running.step(fastmr.Job(fussy), fastmr.Items([13, 26, 4]))
            return running.finish(fastmr.Job(fussy), running.step(HALVE, result))

    with pytest.raises(Exception, match="unlucky"):
        program(1)
    assert text(program(2)) == "2\t2\n"
    assert (tmp_path / "out" / "_skipped.jsonl").read_text().count("unlucky") == 2


KILLED = """
import os, signal, sys, fastmr

def halve(key, number):
    print(number, file=open("seen", "a"), flush=True)
    yield key, number // 2

def small(result):
    [(_, number)] = pipeline.read(result)
    if number == 8 and sys.argv[1] == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    return number == 1

with fastmr.Pipeline("out", scratch="scratch", resume=True, workers=1, backup_tasks=False) as pipeline:
    result = pipeline.iterate(fastmr.Job(halve), fastmr.Items([256]), rounds=3)
    pipeline.finish(fastmr.Job(), pipeline.iterate(fastmr.Job(halve), result, until=small))
"""


def test_resume_after_a_kill_runs_each_round_once(tmp_path, scratch):
    (tmp_path / "job.py").write_text(KILLED)
    for word, status in ("die", -signal.SIGKILL), ("live", 0):
        assert subprocess.run([sys.executable, "job.py", word], cwd=tmp_path).returncode == status
    assert (tmp_path / "seen").read_text().split() == ["256", "128", "64", "32", "16", "8", "4", "2"]
    assert (tmp_path / "out" / "part-00000").read_text() == "0\t1\n"
    assert not list(scratch.glob("fastmr-rounds-*"))


@pytest.mark.parametrize("last", [True, False])
def test_a_failed_round_can_be_mended_and_resumed(pipeline, last):
    def program(job, **options):
        with pipeline(inline=False, **options) as running:
            result = running.step(HALVE, fastmr.Items([26]))
            return running.finish(job, result) if last else running.finish(COPY, running.step(job, result))

    with pytest.raises(fastmr.JobError, match=r"up to round 1 is kept in .*resume=True") as failure:
        program(fastmr.Job(fussy))
    assert "Pipeline(..., inline=True)" in str(failure.value)
    mended = program(COPY, resume=True)
    assert text(mended) == "0\t13\n"
    rounds = [(each["number"], each["resumed"]) for each in mended.report["rounds"]]
    assert rounds == [(1, True), (2, False), (3, False)][: 2 if last else 3]


@pytest.mark.parametrize("change", ["code", "input"])
def test_resume_refuses_a_changed_round_and_a_fresh_run_does_not(pipeline, tmp_path, change):
    lines = tmp_path / "lines"
    lines.write_text("a\n")
    interrupt(pipeline, lambda running: running.step(COPY, lines))
    job = fastmr.Job(lambda offset, line: [(0, line + "b")]) if change == "code" else COPY
    if change == "input":
        lines.write_text("ab\n")
    with pytest.raises(fastmr.UsageError, match=r"round 1 .* has changed"), pipeline(resume=True) as running:
        running.step(job, lines)
    with pipeline() as running:
        assert text(running.finish(COPY, running.step(job, lines))) == "0\tab\n"


def test_resume_refuses_a_round_that_lost_data(pipeline, scratch):
    interrupt(pipeline, lambda running: running.step(COPY, NUMBERS))
    next(scratch.glob("*/round-1/part-*")).write_bytes(b"")
    with pytest.raises(fastmr.UsageError, match="missing or cut short"), pipeline(resume=True) as running:
        running.finish(COPY, running.step(COPY, NUMBERS))


def test_an_occupied_output_is_refused_before_the_first_round(pipeline, tmp_path):
    COPY.run(NUMBERS, tmp_path / "out", inline=True)
    for resume in False, True:
        with pytest.raises(fastmr.UsageError, match="overwrite"), pipeline(resume=resume) as running:
            running.step(COPY, NUMBERS)
    with pipeline(overwrite=True) as running:
        running.finish(COPY, running.step(HALVE, NUMBERS))
    assert json.loads((tmp_path / "out" / "_report.json").read_text())["state"] == "succeeded"
    assert (tmp_path / "out" / "part-00000").read_text() == "0\t4\n1\t50\n"


def test_two_pipelines_cannot_share_an_output(pipeline, tmp_path, scratch):
    second = f"import fastmr; fastmr.Pipeline('out', scratch={str(scratch)!r}).__enter__()"
    with pipeline() as running:
        first = running.step(HALVE, NUMBERS)
        refused = subprocess.run([sys.executable, "-c", second], cwd=tmp_path, capture_output=True, text=True)
        assert "Another pipeline is writing" in refused.stderr
        assert text(running.finish(COPY, first)) == "0\t4\n1\t50\n"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda running: None, "Nothing was written"),
        (lambda running: running.iterate(HALVE, NUMBERS), "never stop"),
        (lambda running: running.iterate(HALVE, NUMBERS, until=5), "until must be"),
        (lambda running: running.iterate(HALVE, NUMBERS, rounds=0), "rounds must be"),
        (lambda running: running.step(halve, NUMBERS), "needs a fastmr.Job"),
        (lambda running: running.step(COPY, NUMBERS, workers=3), "Give workers to Pipeline"),
        (lambda running: running.read(running.finish(COPY, NUMBERS)), "read takes"),
        (lambda running: running.step(COPY, running.finish(COPY, NUMBERS)), "is finished"),
        (lambda _: fastmr.Pipeline().step(COPY, NUMBERS), "not open yet"),
        (lambda _: fastmr.Pipeline(resume=True), "resume needs"),
        (lambda _: fastmr.Pipeline(reducers=0), "every round"),
    ],
)
def test_mistakes(pipeline, mistake, message):
    with pytest.raises(fastmr.UsageError, match=message), pipeline() as running:
        mistake(running)
