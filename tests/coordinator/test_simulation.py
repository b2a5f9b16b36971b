"""Thousands of random failure schedules. The simulator asserts the invariants after every event."""

from collections import Counter

import pytest
from support.simulator import Simulation


@pytest.mark.parametrize("first", [0, 1000, 2000])
def test_random_schedules_keep_the_invariants(first):
    seen = Counter()
    for seed in range(first, first + 1000):
        try:
            seen += Simulation(seed).run().seen
        except Exception as error:
            error.add_note(f"Simulation({seed}).run() repeats this")
            raise
    for story in ("undo map", "undo reduce", "backup", "resume", "Exclude", "Prefetch", "Abort"):
        assert seen[story], f"no schedule led to {story}"


def test_a_seed_fixes_the_schedule():
    first, second = Simulation(7).run(), Simulation(7).run()
    assert (first.now, first.journal, first.seen) == (second.now, second.journal, second.seen)
