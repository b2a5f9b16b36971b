"""Warnings and advice name the right cause, and stay silent about a healthy job."""

import pytest
from support.scripted_run import MB, Script

from fastmr.spec import HeavyKey


def warnings(partitions, heaviest):
    with Script() as run:
        run.begin(0, len(partitions))
        for index, nbytes in enumerate(partitions):
            keys = [HeavyKey("'hot'", heaviest)] if index == 0 else []
            run.task("reduce", index, counters={"reduce.input_bytes": nbytes}, heavy_keys=keys)
        return run.finish()["warnings"]


@pytest.mark.parametrize(
    ("partitions", "heaviest", "expected"),
    [
        ([MB], MB, "One key dominates: 'hot' is 100%"),
        ([9 * MB, MB], 8 * MB, "One key dominates: 'hot' is 80%"),
        ([10 * MB] + [MB] * 90, 9 * MB, "One key dominates: 'hot' is 9%"),
        ([9 * MB, MB], 100, "One reducer dominates: partition 0 has 9.0 MB, 1.8 times"),
        ([10 * MB] + [MB] * 90, 100, "One reducer dominates: partition 0 has 10.0 MB, 9.1 times"),
    ],
)
def test_skew_is_blamed_on_the_key_or_on_the_partitioner(partitions, heaviest, expected):
    [warning] = warnings(partitions, heaviest)
    assert warning.startswith(expected)


@pytest.mark.parametrize(("partitions", "heaviest"), [([MB], 100), ([3 * MB, 2 * MB], MB), ([90, 0, 0, 0], 90)])
def test_an_even_or_tiny_job_gets_no_warning(partitions, heaviest):
    assert warnings(partitions, heaviest) == []


REPEATED = {"reduce.input_records": 500, "reduce.input_keys": 1, "shuffle.records": 500, "map.output_records": 500}


@pytest.mark.parametrize(
    ("maps", "seconds", "counters", "option", "words"),
    [
        (8, {"user": 0.9}, {}, "profile", "90% of the time. --profile"),
        (8, {"user": 0.5, "spill": 0.4}, {"spill.bytes": MB}, "memory", "8.0 MB did not fit in memory"),
        (8, {"user": 0.4, "spill": 0.5}, {"shuffle.bytes": MB}, "scratch", "Writing map output took 50%"),
        (8, {"sort": 0.5, "merge": 0.4}, REPEATED, "combiner", "500 values a key"),
        (8, {"sort": 0.5, "merge": 0.4}, {**REPEATED, "map.output_records": 9000}, "workers", "--workers"),
        (8, {"shuffle": 0.9}, {}, "shuffle_compression", "--shuffle-compression"),
        (8, {"merge": 0.9}, {}, "scratch", "--scratch"),
        (8, {"output": 0.9}, {}, "fsync", "--no-fsync"),
        (1, {"user": 0.9}, {}, "split_size", "left 3 of 4 slots idle. Lower --split-size"),
        (50, {"user": 0.1}, {}, "split_size", "overhead. Raise --split-size"),
    ],
)
def test_the_first_advice_goes_to_the_largest_cost(maps, seconds, counters, option, words):
    with Script() as run:
        run.begin(maps, 0, hosts=["alpha", "beta"])
        for index in range(maps):
            run.task("map", index, counters=counters, seconds=seconds)
        advice = run.finish()["advice"][0]
    assert advice["option"] == option
    assert words in advice["text"]
