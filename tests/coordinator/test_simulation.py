"""Random failure schedules. The simulator asserts the invariants after every event, and that each run ends.

For more of them: FASTMR_SCHEDULES=10000 pytest tests/coordinator/test_simulation.py
"""

import os
from collections import Counter

import pytest
from msgspec import to_builtins
from support.simulator import Simulation

from fastmr.coordinator import tasks
from fastmr.coordinator.machine import Coordinator

SCHEDULES = int(os.environ.get("FASTMR_SCHEDULES", 800))
STORIES = ("undo map", "undo reduce", "backup", "resume", "replan", "slow", "crash", "output", "unreadable", "lost")


@pytest.mark.timeout(0)
@pytest.mark.parametrize("first", [0, 1])
def test_random_schedules_end_with_the_right_answer(first):
    seen = Counter()
    for seed in range(first, SCHEDULES, 2):
        try:
            seen += Simulation(seed).run().seen
        except Exception as error:
            error.add_note(f"Simulation({seed}).run() repeats this")
            raise
    for story in (*STORIES, "Exclude", "Dismiss", "Prefetch", "Reuse", "Copy", "Drop", "Abort"):
        assert seen[story], f"no schedule led to {story}"


def test_random_schedules_with_long_queues(monkeypatch):
    monkeypatch.setattr(Simulation, "queue_depth", 12)
    monkeypatch.setattr(tasks, "queue_depth", lambda phase, _: 12 if len(phase.fresh) > 3 else 1)
    assert sum(Simulation(seed).run().abort is None for seed in range(60)) > 30


@pytest.mark.parametrize("seed", [2109, 3108, 5387, 7954])
def test_rare_schedules(seed):
    """A resumed map's skipped records, a copy that outlives its source, a holder not yet known dead, and the
    restart of the only sound host."""
    abort = Simulation(seed).run().abort
    assert abort is None or abort.failure.cause == "lost"


def test_a_seed_fixes_the_schedule():
    first, second = Simulation(7).run(), Simulation(7).run()
    assert (first.now, first.finished, first.seen) == (second.now, second.finished, second.seen)


@pytest.mark.parametrize("seed", range(20))
def test_a_log_of_events_replays_a_run(seed):
    run = Simulation(seed, logged=True).run()
    machine = Coordinator(run.settings)
    assert [to_builtins(machine.handle(event, now)) for event, now, _ in run.log] == [said for *_, said in run.log]
