"""Columns of numbers, folded a column at a time, against the same pairs emitted one by one."""

import random

import numpy as np
import pyarrow as pa
import pytest
from support.engine import Engine
from support.model import NAN, model, spelled

KEYS = [
    lambda rng: rng.randrange(-40, 200),
    lambda rng: rng.randrange(1000, 1003),
    lambda rng: rng.randrange(3000),
    lambda rng: 2**63 - 1 - rng.randrange(9),
    lambda rng: -(2**63) + rng.randrange(1, 9),
]
ODD_KEYS = [
    lambda rng: rng.choice([-(2**63), 0, 2**63 - 1]),
    lambda rng: rng.choice([None, 1]),
    lambda rng: rng.choice([1.0, 2.0]),
    lambda rng: rng.choice("ab"),
    lambda rng: str(rng.random()),
]
INTS = [
    lambda rng: rng.choice([0, 1, 127, 128, -1, 2**15, 2**31]),
    lambda rng: rng.choice([2**62, 2**63 - 1, -(2**63)]),
]
HALVES = [lambda rng: rng.choice([0.0, -0.0, 0.5, -1.5, 1.0])]


def columns(rng, fold):
    keys = rng.choices(KEYS, k=2) * 3 + rng.sample(ODD_KEYS, rng.choice([0, 1, 2]))
    values = rng.choice([INTS, HALVES, [INTS[0], *HALVES]])
    if fold is not sum and rng.random() < 0.3:
        values = [*values, lambda rng: rng.choice([NAN, 2.0])]
    for _ in range(12):
        key, value, count = rng.choice(keys), rng.choice(values), rng.choice([1, 30, 300])
        yield [key(rng) for _ in range(count)], [value(rng) for _ in range(count)]


@pytest.mark.parametrize("fold", [sum, min, max])
@pytest.mark.parametrize("seed", range(25))
def test_columns_give_what_their_rows_would(tmp_path, fold, seed):
    rng = random.Random(seed)
    batches = list(columns(rng, fold))
    records = [pair for keys, values in batches for pair in zip(keys, values, strict=True)]
    settings = {"memory": rng.choice([20_000, 100_000, 4 << 20]), "reducers": rng.choice([1, 3])}

    def mapper(batch):
        yield from ((pa.array(keys), np.array(values)) for keys, values in batches)

    by_column = Engine(tmp_path, mapper, fold, batched=True, **settings).run([(0, 0)])
    by_row = Engine(tmp_path, None, fold, **settings).run(records)
    assert spelled(by_column.pairs()) == spelled(model(records, None, fold))
    for name in ("map.output_records", "map.output_bytes"):
        assert by_column.counters[name] == by_row.counters[name]


def test_the_digest_is_that_of_the_rows(tmp_path):
    keys, values = np.random.default_rng(1).integers(-500, 2000, (2, 5000))
    by_column = Engine(tmp_path, lambda batch: (keys, values), sum, batched=True, reducers=2).map([(0, 0)])
    by_row = Engine(tmp_path, None, sum, reducers=2).map(list(zip(keys.tolist(), values.tolist(), strict=True)))
    assert by_column.results[0].digest == by_row.results[0].digest
