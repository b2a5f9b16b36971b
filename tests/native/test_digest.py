"""A map's digest follows what reducers will see, and that does not follow the map's memory."""

import random

import pytest
from support.engine import Engine

MEMORIES = [6000, 90_000, 400_000, 32 << 20]


def add(key, values):
    yield key, sum(values)


def gather(key, values):
    yield key, list(values)


def digests(folder, records, reducer=None, memories=MEMORIES, **settings):
    engines = [Engine(folder, None, reducer, reducers=3, memory=memory, **settings) for memory in memories]
    return [engine.map(records).results[-1].digest for engine in engines]


def skewed(rng, value, count=9000):
    """A few keys with several blocks of values, and many with one or two."""
    return [(rng.choice([1, 1.0, 1, "heavy", rng.randrange(count)]), value()) for _ in range(count)]


@pytest.mark.parametrize("settings", [{}, {"sort_values": True}, {"total_order": True, "fan_in": 2}])
def test_memory_does_not_change_the_digest(tmp_path, settings):
    rng = random.Random(str(settings))
    records = skewed(rng, lambda: rng.choice([1, 70000, "v" * rng.choice([0, 30, 30, 30] * 200 + [16380, 40000])]))
    assert len(set(digests(tmp_path, records, **settings))) == 1


def test_nor_with_values_of_one_byte(tmp_path):
    assert len(set(digests(tmp_path, [("a", i % 128 if i % 20_000 else 999) for i in range(60_000)]))) == 1


@pytest.mark.parametrize(("reducer", "combiner"), [(sum, None), (max, None), (gather, sum), (add, add)])
def test_nor_with_a_combiner_that_is_exact(tmp_path, reducer, combiner):
    rng = random.Random(1)
    records = [(i, 1) for i in range(3000)] + skewed(rng, lambda: rng.choice([1, -300, 2**62]))
    assert len(set(digests(tmp_path, records, reducer, combiner=combiner))) == 1


def test_a_sum_that_rounds_otherwise_has_another_digest(tmp_path):
    rng = random.Random(2)
    records = skewed(rng, rng.random, 3000)
    engines = [Engine(tmp_path, None, sum, memory=memory).run(records) for memory in (6000, 32 << 20)]
    assert engines[0].pairs() != engines[1].pairs()
    assert engines[0].results[0].digest != engines[1].results[0].digest


def test_whatever_a_reducer_could_tell_apart_changes_the_digest(tmp_path):
    variants = [[(1, "a"), (1, "b")], [(1, "b"), (1, "a")], [(1.0, "a"), (1, "b")], [(1, "a"), (2, "b")], [(1, "a")]]
    assert len({digests(tmp_path, records, memories=[6000])[0] for records in variants}) == len(variants)


def test_the_order_among_keys_does_not(tmp_path):
    assert digests(tmp_path, [(1, "a"), (2, "b")]) == digests(tmp_path, [(2, "b"), (1, "a")])
