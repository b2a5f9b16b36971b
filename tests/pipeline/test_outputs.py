"""What a run of several rounds leaves in its output, and what `resume` makes of a finished one."""

import json
import os

import pytest
from support.faults import note, notes

import fastmr
from fastmr import jobs

COPY, NUMBERS = fastmr.Job(), fastmr.Items([8, 100])


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pipeline(output="out", **options):
    return fastmr.Pipeline(output, **{"scratch": "scratch", "inline": True, "fsync": False, **options})


def halve(key, number):
    note("calls", number)
    fastmr.counter("sum").add(number)
    fastmr.context().side_output("seen").write(b"%d\n" % number)
    yield key, number // 2


HALVE = fastmr.Job(halve)


def content(path):
    with open(path) as file:
        return file.read()


def report(folder="out"):
    return json.loads(content(f"{folder}/_report.json"))


def test_every_rounds_counters_and_side_outputs_reach_the_output():
    with pipeline() as running:
        second = running.iterate(HALVE, fastmr.Items([8, 100], per_task=2), rounds=2)
        running.finish(HALVE, second)
    assert [each["counters"]["sum"] for each in report()["rounds"]] == [108, 54, 27]
    assert (second.report["counters"]["sum"], len(second.report["rounds"])) == (54, 2)
    assert {name: content(f"out/_side/{name}") for name in os.listdir("out/_side")} == {
        "seen-round-1-map-00000": "8\n100\n",
        "seen-round-2-map-00000": "4\n50\n",
        "seen-map-00000": "2\n25\n",
    }
    assert not os.listdir("scratch")


@pytest.mark.parametrize("where", ["in a round", "between rounds"])
def test_a_failure_before_the_last_round_leaves_a_report(where):
    with pytest.raises((fastmr.JobError, ZeroDivisionError)), pipeline() as running:
        result = running.step(HALVE, NUMBERS)
        running.step(fastmr.Job(lambda *_: 1 / 0), result) if where == "in a round" else 1 / 0
    assert (report()["state"], "division by zero" in report()["error"]) == ("failed", True)
    states = [each["state"] for each in report()["rounds"]]
    assert states == ["succeeded", "failed"][: 2 if where == "in a round" else 1]
    assert not os.path.exists("out/_SUCCESS")


def program(last=COPY, **options):
    with pipeline(resume=True, **options) as running:
        small = running.iterate(HALVE, NUMBERS, until=lambda result: max(dict(running.read(result)).values()) < 10)
        copy = running.write(COPY, small, "out/copy", output_format="csv")
        return copy, running.finish(last, running.step(HALVE, small))


def test_a_finished_pipeline_returns_at_once_under_resume():
    first, calls = program(), notes("calls")
    second = program()
    assert notes("calls") == calls
    assert [(each.files, each.counters) for each in first] == [(each.files, each.counters) for each in second]
    assert content(second[1].files[0]) == "0\t0\n1\t3\n"
    assert not os.listdir("scratch")


def test_a_finished_pipeline_that_has_changed_is_refused_or_with_overwrite_run_again():
    program()
    before, doubled = report(), fastmr.Job(lambda key, number: [(key, 2 * number)])
    with pytest.raises(fastmr.UsageError, match="nothing to resume"):
        program(doubled)
    assert report() == before
    assert content(program(doubled, overwrite=True)[1].files[0]) == "0\t0\n1\t6\n"


def test_a_further_output_is_complete_at_once_and_not_written_again_on_resume():
    with pytest.raises(fastmr.JobError):
        program(fastmr.Job(lambda *_: 1 / 0))
    written = os.stat("out/copy/_SUCCESS").st_mtime_ns
    copy, _ = program()
    assert os.stat("out/copy/_SUCCESS").st_mtime_ns == written
    assert content(copy.files[0]).splitlines()[1:] == ["0,0", "1,6"]
    assert len(os.listdir("out/_side")) == 2 + 4


@pytest.mark.parametrize("output", ["out", None])
def test_a_pipeline_may_write_further_outputs_alone(output):
    with pipeline(output) as running:
        halves = running.step(HALVE, NUMBERS)
        running.write(COPY, halves, "a")
        running.write(HALVE, halves, "b")
        with pytest.raises(fastmr.UsageError, match="already exists"):
            running.write(COPY, halves, "a")
    assert (content("a/part-00000"), content("b/part-00000")) == ("0\t4\n1\t50\n", "0\t2\n1\t25\n")
    assert os.path.exists("out/_SUCCESS") == bool(output)
    assert not os.listdir("scratch")


def test_a_ready_job_is_a_step_on_typed_pairs():
    edges = fastmr.Job(lambda _, n: [((n, "a"), (n + 2, "a"))])
    sizes = fastmr.Job(lambda _, label: [(label, 1)], sum)
    with pipeline() as running:
        labels = jobs.components(edges.run(fastmr.Items(range(9)), running), running)
        assert dict(running.read(labels))[7, "a"] == (1, "a")
        running.finish(sizes, labels, output_format="pairs")
    assert list(COPY.collect(fastmr.Pairs("out"), inline=True)) == [((0, "a"), 6), ((1, "a"), 5)]
    assert len(report()["rounds"]) > 3


def test_a_broadcast_is_loaded_once_in_a_slot_for_all_rounds():
    class Table:
        def __reduce__(self):
            return note, ("loads", "once")

    table = fastmr.Broadcast(Table())
    with pipeline(None, inline=False, workers=1) as running:
        result = NUMBERS
        for number in range(4):
            job = fastmr.Job(lambda key, _, number=number: [(key, (table.value, number))])
            result = running.step(COPY, running.step(job, result))
    assert notes("loads") == ["once"]
