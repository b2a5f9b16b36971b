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


def mapped(run, index, hot):
    keys = [HeavyKey("'hot'", hot, hot, 1), HeavyKey("'hot'", 100, 100, 2)]
    return run.task("map", index, counters={"shuffle.records": 10_000, "shuffle.bytes": 30_000}, heavy_keys=keys)


def test_a_key_with_most_of_the_records_is_named_before_any_reducer_starts():
    with Script() as run:
        [early] = mapped(run.begin(2, 4), 0, 8000).live()["warnings"]
        run.monitor.task_lost("map", 0)
        [late] = mapped(mapped(run, 0, 8000), 1, 8000).finish(KeyboardInterrupt())["warnings"]
    assert early.startswith("One key dominates: 'hot' is 80% of the records (8,000) so far,")
    assert late.startswith("One key dominates: 'hot' is 80% of the records (16,000),")


@pytest.mark.parametrize(
    ("outline", "cure"),
    [
        ({}, "Add a combiner, or split the key and join its parts in a second round."),
        ({"futile": {"combiner"}, "combines": True}, "Split the key, and join its parts in a second round."),
        ({"futile": {"combiner", "partitioner"}}, "More reducers would not help."),
    ],
)
def test_the_cure_for_a_hot_key_is_one_that_the_job_can_use(outline, cure):
    with Script() as run:
        assert mapped(run.begin(1, 4, **outline), 0, 8000).live()["warnings"][0].endswith(f"reducer. {cure}")


@pytest.mark.parametrize(
    ("others", "expected"), [(0.5, ["One key is slow: 'a' has taken 9.0 s of the 10.0 s"]), (8, [])]
)
def test_a_key_is_slow_only_beside_the_others(others, expected):
    with Script() as run:
        keys = [HeavyKey("'a'", 5, 1, seconds=9), HeavyKey("'b'", 5, 1, seconds=others)]
        run.begin(0, 1).start("reduce", 0).at(10).progress("reduce", 0, 0.5, {"reduce.input_keys": 50}, slow_keys=keys)
        assert [warning.partition(" of reducing")[0] for warning in run.live()["warnings"]] == expected


def test_partitions_are_not_compared_until_all_have_been_read():
    with Script() as run:
        run.begin(0, 8).task("reduce", 0, counters={"reduce.input_bytes": MB})
        for index in range(1, 8):
            run.start("reduce", index).progress("reduce", index, 0.001, {"reduce.input_bytes": 1000})
        assert run.live()["warnings"] == []


def test_no_advice_names_what_cannot_help():
    with Script() as run:
        run.begin(1, 0, undivided={0}, futile={"profile"}).task("map", 0, seconds={"user": 0.9})
        [advice] = run.finish()["advice"]
    assert (advice["option"], "several smaller files" in advice["text"]) == ("input", True)


REPEATED = {"reduce.input_records": 500, "reduce.input_keys": 1}


@pytest.mark.parametrize(
    ("maps", "seconds", "counters", "option", "words"),
    [
        (8, {"user": 0.9}, {}, "profile", "90% of the time. --profile"),
        (8, {"user": 0.5, "spill": 0.4}, {"spill.bytes": MB}, "memory", "8.0 MB did not fit in memory"),
        (8, {"user": 0.4, "spill": 0.5}, {"shuffle.bytes": MB}, "scratch", "Writing map output took 50%"),
        (8, {"sort": 0.5, "merge": 0.4}, REPEATED, "combiner", "500 values a key"),
        (8, {"sort": 0.5, "merge": 0.4}, {}, "workers", "--workers"),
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
