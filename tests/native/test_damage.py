"""Damage to the engine's own files is always noticed, and blamed on the map that wrote them."""

import pytest
from support.engine import Engine

from fastmr._native.runfile import index_size
from fastmr.errors import CorruptError
from fastmr.spec import Failed, Task

REDUCE = Task(kind="reduce", index=0)
MANY = [(i, "v" * 100) for i in range(1000)]


def block_edges(data, start):
    edges = [start]
    while edges[-1] < len(data):
        edges.append(edges[-1] + 12 + (int.from_bytes(data[edges[-1] :][:4], "little") & 0x7FFFFFFF))
    return edges


def assert_corrupt(result, source):
    assert isinstance(result, Failed)
    assert (result.cause, result.source) == ("corrupt", source), result.message


def test_any_flipped_bit_in_a_segment_or_the_index(tmp_path):
    engine = Engine(tmp_path).map([("a", 1), ("b", 2), ("c", 3), ("d", 4)], 2)
    path, segments = engine.map_files[1], engine.segments(0)
    data = path.read_bytes()
    for bit in range(8 * 8, 8 * len(data)):
        path.write_bytes((int.from_bytes(data, "little") ^ 1 << bit).to_bytes(len(data), "little"))
        if bit < 8 * index_size(1):
            with pytest.raises(CorruptError):
                engine.segments(0)
        else:
            assert_corrupt(engine.attempt(REDUCE, segments), 1)


def test_blocks_cut_off_dropped_or_swapped(tmp_path):
    engine = Engine(tmp_path).map(MANY)
    path, [segment] = engine.map_files[0], engine.segments(0)
    data = path.read_bytes()
    start, first, second, *_, end = edges = block_edges(data, segment.offset)
    assert len(edges) > 4
    for damaged in [
        *(data[:edge] for edge in edges[1:-1]),
        data[: end - 1],
        data[:start] + data[first:],
        data[:first] + data[second:],
        data[:start] + data[first:second] + data[start:first] + data[second:],
    ]:
        path.write_bytes(damaged)
        for length in (segment.length, len(damaged) - start):
            assert_corrupt(engine.attempt(REDUCE, [segment._replace(length=length)]), 0)
    path.unlink()
    assert_corrupt(engine.attempt(REDUCE, [segment]), 0)


@pytest.mark.parametrize("skip_bad_records", [0, 5])
def test_a_reducer_cannot_swallow_a_failed_read(tmp_path, skip_bad_records):
    def careless(key, values):
        count = 0
        try:
            for _ in values:
                count += 1
        except BaseException:
            pass
        yield key, count

    engine = Engine(tmp_path, None, careless, skip_bad_records=skip_bad_records).map([(0, "v" * 100)] * 1000)
    with engine.map_files[0].open("r+b") as file:
        file.seek(-5, 2)
        file.write(b"x")
    assert_corrupt(engine.attempt(REDUCE, engine.segments(0)), 0)


def test_a_damaged_spill_fails_the_map(tmp_path):
    def vandal(key, value):
        import os

        import fastmr

        if key == 999:
            os.truncate(os.path.join(fastmr.context().scratch, "spill-0"), 100)
        yield key, value

    engine = Engine(tmp_path, vandal, memory=20_000)
    with pytest.raises(AssertionError):
        engine.map(MANY)
    assert_corrupt(engine.results[-1], -1)


def test_the_digest_follows_the_content(tmp_path):
    def digest(records):
        return Engine(tmp_path, reducers=3, memory=20_000).map(records).results[-1].digest

    assert digest(MANY) == digest(MANY) != digest([*MANY[:-1], (999, "w" * 100)])
