"""Whole jobs against the `dict`-and-`sorted` model, through every path that memory and fan-in can force."""

import itertools
import math
import random

import pytest
from support.engine import Engine
from support.model import NAN, bare, in_order, model, random_key, random_value, spelled

from fastmr import Descending, hash_key


def gather(key, values):
    yield key, list(values)


def concatenate(key, values):
    yield key, "".join(values)


def first_two(key, values):
    return [(key, value) for value in itertools.islice(values, 2)]


def number(rng):
    return rng.choice([1, 1, 1, -3, 200, 70000, 2**62, -(2**63), 2**70, True])


def half(rng):
    """Sums of these are exact in any order."""
    return rng.choice([1, 2, 0.5, -1.5, 2.0])


# name -> (reducer, combiner, value)
JOBS = {
    "identity": (None, None, random_value),
    "gather": (gather, None, random_value),
    "stops early": (first_two, None, random_value),
    "stops early, combined": (first_two, first_two, random_value),
    "concatenate": (concatenate, None, lambda rng: rng.choice("abc") * rng.choice([1, 1, 300])),
    "concatenate, combined": (concatenate, concatenate, lambda rng: rng.choice("abc") * rng.choice([1, 1, 300])),
    "sum": (sum, None, number),
    "sum of floats": (sum, None, half),
    "min": (min, None, lambda rng: rng.choice([number, half])(rng)),
    "max with NaN": (max, None, lambda rng: rng.choice([NAN, 0.0, -0.0, 0, rng.random(), -math.inf])),
    "min of text": (min, None, lambda rng: str(rng.random())),
}


def settings(rng):
    return {
        "reducers": rng.choice([1, 1, 2, 7]),
        "memory": rng.choice([5000, 20_000, 100_000, 4 << 20]),
        "fan_in": rng.choice([2, 3, None]),
        "total_order": rng.random() < 0.4,
    }


def keys(rng, count):
    pool = [random_key(rng) for _ in range(rng.choice([1, 5, 60, 2000]))]
    return [rng.choice(pool) for _ in range(count)]


def check(engine, expected):
    assert spelled(engine.pairs()) == spelled(expected)
    parts = engine.parts()
    if engine.program.total_order:
        assert spelled(itertools.chain(*parts)) == spelled(expected)
    else:
        assert all(hash_key(key) % len(parts) == index for index, part in enumerate(parts) for key, _ in part)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("name", JOBS)
def test_a_job_equals_the_model(tmp_path, name, seed):
    rng = random.Random(f"{name} {seed}")
    reducer, combiner, value = JOBS[name]
    records = [(key, value(rng)) for key in keys(rng, rng.choice([0, 1, 50, 900, 900]))]
    engine = Engine(tmp_path, None, reducer, combiner=combiner, **settings(rng)).run(records, rng.choice([1, 2, 5]))
    expected = model(records, None, reducer)
    check(engine, expected)
    counters = engine.counters
    assert counters["map.input_records"] == counters["map.output_records"] == len(records)
    assert counters["reduce.input_keys"] == len({bare(key) for key, _ in records})
    assert counters["shuffle.records"] == counters["reduce.input_records"]
    assert counters["shuffle.bytes"] == counters["reduce.input_bytes"]
    assert counters["output.records"] == len(expected)


@pytest.mark.parametrize("seed", [*range(20), 1135])
def test_sort_values_equals_the_model(tmp_path, seed):
    rng = random.Random(seed)
    wrap = rng.choice([lambda value: value, Descending, lambda value: (rng.randrange(2), Descending(value))])
    records = [(key, wrap(random_key(rng))) for key in keys(rng, 600)]
    reducer = rng.choice([gather, first_two, None])
    engine = Engine(tmp_path, None, reducer, sort_values=True, **settings(rng)).run(records, rng.choice([1, 3]))
    check(engine, model(records, None, reducer, sort_values=True))


@pytest.mark.parametrize("seed", range(6))
def test_descending_keys_equal_the_model(tmp_path, seed):
    rng = random.Random(seed)
    records = [((rng.randrange(2), Descending(key)), "x") for key in keys(rng, 600)]
    engine = Engine(tmp_path, None, concatenate, combiner=concatenate, **settings(rng)).run(records, 3)
    assert spelled(engine.pairs()) == spelled(model(records, None, concatenate))


DISTRIBUTIONS = {
    "uniform": lambda rng, i: rng.randbytes(10),
    "sorted": lambda rng, i: i,
    "reversed": lambda rng, i: -i,
    "equal": lambda rng, i: "the same key, longer than any prefix",
    "zipf": lambda rng, i: f"word{int(rng.paretovariate(0.3))}",
    "ever longer": lambda rng, i: "a" * rng.randrange(400),
    "unique, then repeated": lambda rng, i: i if i < 20_000 else i % 3,
}


@pytest.mark.parametrize("memory", [300_000, 32 << 20])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_many_records_keep_their_input_order(tmp_path, name, memory):
    rng = random.Random(name)
    records = [(DISTRIBUTIONS[name](rng, i), i) for i in range(40_000)]
    engine = Engine(tmp_path, reducers=3, memory=memory, total_order=len(name) % 2 == 0).run(records, 2)
    assert engine.pairs() == sorted(records, key=lambda record: record[0])


@pytest.mark.parametrize("combiner", [None, concatenate])
def test_sizes_around_every_limit(tmp_path, combiner):
    limits = [16, 128, 1024, 16384, 32768, 43_750, 87_500, 262_144]
    sizes = [size for limit in limits for size in (limit - 20, limit - 4, limit - 2, limit - 1, limit, limit + 1)]
    records = [pair for size in sizes for pair in [("k" * size, "v"), (size % 3, "v" * size)]]
    engine = Engine(tmp_path, None, concatenate, combiner=combiner, memory=100_000).run(records)
    assert engine.pairs() == model(records, None, concatenate)
    assert engine.counters["spill.files"] > 10


@pytest.mark.parametrize("reducers", [127, 128, 129, 256, 257])
def test_no_record_is_lost_among_many_partitions(tmp_path, reducers):
    records = [(i, i) for i in range(1500)]
    assert Engine(tmp_path, reducers=reducers, memory=40_000).run(records).pairs() == records


def test_one_record_among_5000_partitions(tmp_path):
    engine = Engine(tmp_path, reducers=5000).map([("only", 1)])
    assert [index for index in range(5000) if engine.segments(index)[0].length] == [hash_key("only") % 5000]


@pytest.mark.parametrize(
    "keys",
    [
        [(a, b) for a in range(2) for b in range(500)],
        list(range(20_000)),
        [i % 2 * (i % 40) for i in range(20_000) if i % 2 or i % 20 == 0],
    ],
    ids=["pairs", "sorted", "duplicates"],
)
def test_total_order_balances_its_parts(tmp_path, keys):
    parts = Engine(tmp_path, reducers=10, total_order=True).run([(key, None) for key in keys], 4).parts()
    assert [key for part in parts for key, _ in part] == sorted(keys, key=in_order)
    assert all(0.45 < len(part) * 10 / len(keys) < 1.5 for part in parts), [len(part) for part in parts]
