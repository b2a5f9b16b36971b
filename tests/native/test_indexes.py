"""Tiny segments that are read ahead and sorted together, against the same segments merged from their files."""

import random
from decimal import DecimalTuple
from operator import attrgetter

import pytest
from support.engine import Engine
from support.model import model, random_key, spelled

from fastmr._native.indexes import Indexes
from fastmr._native.resorted import Resorted
from fastmr.errors import CorruptError
from fastmr.spec import Segment, Task

MAPS, REDUCERS = 12, 5


def mapped(folder, rng, **settings):
    keys = [random_key(rng) for _ in range(80)]
    records = [(rng.choice(keys), DecimalTuple(i, "v" * rng.choice([3] * 99 + [5000]), 0)) for i in range(600)]
    return Engine(folder, reducers=REDUCERS, **settings).map(records, MAPS), records


def indexes(memory=1 << 26):
    return Indexes("here", REDUCERS, memory, Segment)


@pytest.mark.parametrize("seed", range(8))
def test_values_stay_in_the_order_of_the_maps(tmp_path, seed):
    rng = random.Random(seed)
    sort_values = seed % 4 == 0
    engine, records = mapped(tmp_path, rng, sort_values=sort_values, fan_in=rng.choice([2, None]))
    elsewhere = rng.sample(range(MAPS), rng.choice([0, 3]))
    listed = [(source, str(path)) for source, path in enumerate(engine.map_files) if source not in elsewhere]
    finder, gathered = indexes(rng.choice([1 << 19, 1 << 26])), 0
    for partition in rng.sample(range(REDUCERS), REDUCERS):
        plain = engine.segments(partition)
        segments = finder.segments(listed, partition) + [plain[source] for source in elsewhere]
        assert sum(segment.length for segment in segments) == sum(segment.length for segment in plain)
        gathered += len(plain) - len(segments)
        engine.must(Task(kind="reduce", index=partition), sorted(segments, key=attrgetter("source")))
    assert gathered > 0
    assert spelled(engine.pairs()) == spelled(model(records, sort_values=sort_values))


def test_damage_names_its_map(tmp_path):
    rng = random.Random(1)
    engine = Engine(tmp_path, reducers=REDUCERS).map([(i, i) for i in range(600)], MAPS)
    listed = [(source, str(path)) for source, path in enumerate(engine.map_files)]
    for _ in range(200):
        source = rng.randrange(MAPS)
        whole = engine.map_files[source].read_bytes()
        at = rng.randrange(8, len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]
        engine.map_files[source].write_bytes(rng.choice([flipped, whole[:at]]))
        finder = indexes()
        with pytest.raises(CorruptError) as raised:
            [finder.segments(listed, partition) for partition in range(REDUCERS)]
        assert raised.value.source == source
        engine.map_files[source].write_bytes(whole)


def test_records_that_overrun_are_refused():
    rng, refused = random.Random(2), 0
    for _ in range(2000):
        try:
            Resorted(bytes(rng.choices([1, 2, 3, 200], k=rng.randrange(1, 40))) + bytes(64), 1)
        except CorruptError:
            refused += 1
    assert refused > 1500
