"""pytest-benchmark suites for the native kernels: `pytest benchmarks/test_kernels.py`.

Each round handles `COUNT` items, so a time in milliseconds, times five, is nanoseconds per item.
"""

import io
import pickle
import random
import shutil
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

from fastmr import Grep, hash_key
from fastmr._native import scanners
from fastmr._native.collector import Collector
from fastmr._native.columns import emit_columns
from fastmr._native.gensort import generate
from fastmr._native.guard import Guard
from fastmr._native.heavy import HeavyKeys
from fastmr._native.keys import decode_key, encode_key
from fastmr._native.lines import LineBlocks, LineRecords
from fastmr._native.loops import Groups, copy_groups, map_records, pour, reduce_groups
from fastmr._native.merge import Merger, write_segment
from fastmr._native.pairs import PairsWriter, read_pairs
from fastmr._native.partition import Partitioner
from fastmr._native.records import FixedRecords
from fastmr._native.runfile import RunWriter, SegmentReader, segment_range
from fastmr._native.sortbuffer import Arena
from fastmr._native.spiller import Spiller
from fastmr._native.streams import emit
from fastmr._native.text import RawWriter, TextWriter
from fastmr._native.values import decode_value, encode_value
from fastmr.task import heap
from fastmr.task.columns import pair_columns

COUNT = 200_000
RECORDS = generate(0, COUNT)
_rng = random.Random(2004)
WORDS = [f"w{int(_rng.paretovariate(0.25)) % 10**9}" for _ in range(COUNT)]
PROSE = "\n".join(" ".join(WORDS[start : start + 8]) for start in range(0, COUNT, 8)).encode()
SAMPLES = {"int": 12345, "float": 0.1, "str": "a word", "tuple": ("example.org", 7, 2.5)}


class Discard:
    def write(self, data):
        return len(data)


def lines(data, binary=True):
    return LineRecords(LineBlocks(io.BytesIO(data), "data"), "data", binary=binary)


@pytest.fixture
def collect(tmp_path):
    """Gives `feed` a collector, and returns the run files that it wrote."""
    arenas = {}

    def run(feed, *, memory=64 << 20, combiner=None, partitioner=None):
        folder = tmp_path / "spills"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        spiller = Spiller(arenas.setdefault(memory, Arena(memory)), partitioner or Partitioner(1), str(folder))
        collector = Collector(spiller, combiner, pickle.dumps)
        feed(collector)
        collector.close()
        spiller.finish(None)
        assert collector.records == COUNT
        return spiller.paths

    return run


def merged(paths):
    readers = []
    for path in paths:
        with open(path, "rb") as file:
            readers.append(SegmentReader(path, *segment_range(file.fileno(), 0)))
    return Merger(readers)


def sort_lines(collector):
    scanners.scan_lines(lines(RECORDS), collector)


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize(
    "codec", [(encode_key, decode_key), (partial(encode_value, dumps=pickle.dumps), decode_value)], ids=["key", "value"]
)
def test_codec_round_trip(benchmark, codec, kind):
    items = [SAMPLES[kind]] * COUNT
    assert benchmark(lambda: list(map(codec[1], map(codec[0], items)))) == items


def test_hash_key(benchmark):
    assert benchmark(lambda: len(set(map(hash_key, WORDS)))) > 1000


@pytest.mark.parametrize(
    "partitioner",
    [Partitioner(1), Partitioner(64), Partitioner(64, None, [encode_key(bytes([byte])) for byte in range(48, 111)])],
    ids=["one partition", "hash", "range"],
)
def test_sort_buffer(benchmark, collect, partitioner):
    assert len(benchmark(collect, sort_lines, partitioner=partitioner)) == 1


def test_sort_buffer_spilling(benchmark, collect):
    assert len(benchmark(collect, sort_lines, memory=2 << 20)) > 10


@pytest.mark.parametrize(
    "combiner", [sum, None, lambda key, values: [(key, sum(values))]], ids=["sum", "none", "Python"]
)
def test_hash_combiner(benchmark, collect, combiner):
    pairs = [(word, 1) for word in WORDS]
    benchmark(collect, lambda collector: emit(pairs, collector), combiner=combiner)


@pytest.mark.parametrize("combiner", [sum, None], ids=["sum", "none"])
@pytest.mark.parametrize("kind", ["close ints", "scattered ints", "strings", "tuples"])
def test_columns(benchmark, collect, kind, combiner):
    ints, words = np.random.default_rng(1).integers(0, 50_000, COUNT), pa.array(WORDS)
    keys = {"close ints": ints, "scattered ints": ints << 30, "strings": words, "tuples": (words, ints % 3)}[kind]
    columns = pair_columns((keys, ints))
    benchmark(collect, lambda collector: emit_columns(*columns, collector), combiner=combiner)


@pytest.mark.parametrize("runs", [1, 8, 32, 128])
def test_merge_and_run_file(benchmark, collect, tmp_path, runs):
    paths = collect(sort_lines, memory=(28 << 20) // runs if runs > 1 else 64 << 20)

    def merge():
        (tmp_path / "merged").unlink(missing_ok=True)
        with RunWriter(str(tmp_path / "merged"), 1) as writer:
            write_segment(merged(paths), writer)
        return writer.values

    assert benchmark(merge) == COUNT


def test_identity_reduce(benchmark, collect):
    paths = collect(sort_lines, memory=1 << 20)

    def reduce():
        copy_groups(Groups(merged(paths), HeavyKeys(), False), writer := RawWriter(Discard()))
        return writer.records

    assert benchmark(reduce) == COUNT


def test_reducer_loop(benchmark, collect):
    paths = collect(lambda collector: scanners.scan_words(lines(PROSE), collector))

    def count(key, values):
        yield key, sum(values)

    def reduce():
        groups = Groups(merged(paths), HeavyKeys(), False)
        reduce_groups(groups, count, TextWriter(Discard()), Guard(None, (), None))
        return groups.values

    assert benchmark(reduce) == COUNT


@pytest.mark.parametrize("smoothed", [False, True])
def test_mapper_loop(benchmark, collect, smoothed):
    if smoothed:
        heap.smooth()  # for the rest of the process

    def words(offset, line):
        for word in line.split():
            yield word, 1

    benchmark(collect, lambda sink: map_records(lines(PROSE, False), words, sink, Guard(None, (), None)), combiner=sum)


@pytest.mark.parametrize("binary", [False, True])
def test_line_scanning(benchmark, binary):
    assert benchmark(lambda: sum(1 for _ in lines(RECORDS, binary))) == COUNT


def test_record_scanning(benchmark):
    def scan():
        pour(FixedRecords(io.BytesIO(RECORDS), "data", 0, None, 100, 10), writer := RawWriter(Discard()))
        return writer.records

    assert benchmark(scan) == COUNT


@pytest.mark.parametrize("portable", [False, True])
def test_word_scanning(benchmark, collect, portable):
    benchmark(collect, lambda collector: scanners.scan_words(lines(PROSE), collector, portable), combiner=sum)


@pytest.mark.parametrize("portable", [False, True])
def test_literal_search(benchmark, portable):
    def search():
        scanners.scan_literal(lines(RECORDS), None, b"xyz", False, (counts := []).append, portable)
        return sum(counts)

    assert benchmark(search) == RECORDS.count(b"xyz")


def test_regular_expression_search(benchmark):
    grep = Grep("x[y]z")

    def search():
        grep._scan(lines(RECORDS), writer := RawWriter(Discard()))
        return writer.records

    assert benchmark(search) == RECORDS.count(b"xyz")


def test_pairs_round_trip(benchmark):
    pairs = list(zip(WORDS, range(COUNT), strict=True))

    def round_trip():
        emit(pairs, writer := PairsWriter(stream := io.BytesIO()))
        writer.close()
        stream.seek(0)
        return list(read_pairs(stream, "data"))

    assert benchmark(round_trip) == pairs
