"""Hundreds of short tasks, which hosts take and report several at a time."""

import os
import time

import pytest
from support.faults import wait_for

import fastmr
from fastmr.status.monitor import Monitor

TASKS = 400


def numbers():
    return fastmr.Items(range(TASKS), per_task=1)


def test_failures_and_prints_among_them_stay_with_their_tasks(out):
    def mapper(_, number):
        if number % 100 == 50:
            print("task", number)
        if fastmr.context().attempt == 0 and number == 200:
            os._exit(1)
        if fastmr.context().attempt == 0 and number == 260:
            raise KeyError(number)
        fastmr.counter("seen").add()
        yield number, None

    job = fastmr.Job(mapper, total_order=True)
    result = job.run(numbers(), out, reducers=200, workers=2, fsync=False, backup_tasks=False)
    assert b"".join(part.read_bytes() for part in sorted(out.glob("part-*"))).split() == [
        b"%d" % number for number in range(TASKS)
    ]
    assert result.counters["seen"] == TASKS
    maps = [attempt for attempt in result.report["attempts"] if attempt["kind"] == "map"]
    assert {attempt["task"] for attempt in maps if attempt["outcome"] == "failed"} == {200, 260}
    printed = {attempt["task"]: attempt["stdout"] for attempt in maps if attempt["stdout"]}
    assert printed == {number: f"task {number}\n" for number in range(50, TASKS, 100)}


def test_the_report_has_each_ones_own_time(out):
    job = fastmr.Job(lambda *_: time.sleep(0.002))
    seconds = job.run(numbers(), out, reducers=1, workers=1, fsync=False).report["phases"]["map"]["task_seconds"]
    assert sorted(seconds["values"])[TASKS // 4] >= 0.002


@pytest.mark.parametrize("where", [{"workers": 1}, {"inline": True}])
def test_a_long_one_among_them_is_seen_to_run(tmp_path, out, monkeypatch, where):
    seen, started = tmp_path / "seen", Monitor.attempt_started

    def noted(monitor, task, *rest):
        started(monitor, task, *rest)
        if task.index == 150:
            seen.touch()

    def mapper(_, number):
        if number == 150:
            wait_for(seen.exists)

    monkeypatch.setattr(Monitor, "attempt_started", noted)
    assert fastmr.Job(mapper).run(numbers(), out, reducers=1, fsync=False, **where).report["attempts"] == []
