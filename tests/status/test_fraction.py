"""An attempt's progress is the share of its records that it has handled, however far ahead it has read."""

import bz2
import gzip
import io
import json
import pickle
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.engine import Engine

import fastmr
from fastmr._native.pairs import PairsWriter
from fastmr.spec import Done, Task, TaskMapper
from fastmr.task.attempt import Attempt

LOOKS = 20


class Watch:
    """Stands in a task's function, and compares the attempt's progress with the records that it has counted."""

    attempt, total, handled, errors = None, 0, 0, ()

    @staticmethod
    def count(records=1):
        Watch.handled += records
        if records > 1 or Watch.handled % (Watch.total // LOOKS) == 0:
            Watch.errors.append(abs(Watch.attempt.progress().fraction - (Watch.handled - records) / Watch.total))


def counted(*_):
    __import__(__name__, fromlist=["Watch"]).Watch.count()


def counted_batch(batch):
    __import__(__name__, fromlist=["Watch"]).Watch.count(batch.num_rows)


@pytest.fixture
def worst_error(monkeypatch):
    run = Attempt.run

    def watched(attempt):
        Watch.attempt = attempt
        return run(attempt)

    def measure(engine, task, total, segments=(), looks=LOOKS):
        Watch.total, Watch.handled, Watch.errors = total, 0, []
        assert isinstance(result := engine.attempt(task, segments), Done), result.message
        assert Watch.handled == total
        assert len(Watch.errors) >= looks
        return max(Watch.errors)

    monkeypatch.setattr(Attempt, "run", watched)
    return measure


def lines(count, form="{:016x}\n"):
    rng = random.Random(1)
    return "".join(form.format(rng.getrandbits(64)) for _ in range(count)).encode()


def rows(count):
    return b"word\n" + lines(count)


def json_lines(count):
    return b"".join(json.dumps({"word": line.decode()}).encode() + b"\n" for line in lines(count).split())


def parquet(count):
    pq.write_table(pa.table({"number": range(count)}), stream := io.BytesIO())
    return stream.getvalue()


def pairs(count):
    writer = PairsWriter(stream := io.BytesIO())
    for number in range(count):
        writer.write(number, 1)
    writer.close()
    return stream.getvalue()


def zipped(count):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in "abc":
            archive.writestr(name, lines(count // 3))
    return stream.getvalue()


def tarred(count):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as archive:
        for name in "abc":
            member = tarfile.TarInfo(name)
            member.size = len(content := lines(count // 3))
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


FILES = {
    "in.txt": (fastmr.Text, lines, 1200),
    "latin.txt": (lambda path: fastmr.Text(path, encoding="cp1252"), lines, 1200),
    "wide.txt": (lambda path: fastmr.Text(path, encoding="utf-16"), lambda n: lines(n).decode().encode("utf-16"), 1200),
    "small.gz": (fastmr.Text, lambda count: gzip.compress(lines(count)), 1200),
    "large.gz": (fastmr.Text, lambda count: gzip.compress(lines(count), 1), 60_000),
    "dense.gz": (fastmr.Text, lambda count: gzip.compress(lines(count, "{:016x}" + "x" * 300 + "\n")), 10_000),
    "in.bz2": (fastmr.Text, lambda count: bz2.compress(lines(count)), 24_000),
    "in.zip": (fastmr.Text, zipped, 1200),
    "in.tar.gz": (fastmr.Text, tarred, 30_000),
    "in.csv": (fastmr.Csv, rows, 1200),
    "in.csv.gz": (fastmr.Csv, lambda count: gzip.compress(rows(count), 1), 60_000),
    "in.jsonl": (fastmr.JsonLines, json_lines, 1200),
    "in.parquet": (fastmr.Parquet, parquet, 1200),
    "in.pairs": (fastmr.Pairs, pairs, 1200),
    "in.pairs.gz": (fastmr.Pairs, lambda count: gzip.compress(pairs(count)), 1200),
    "in.records": (lambda path: fastmr.Records(path, 17, 4), lines, 1200),
}


def one_map(input):
    input._size()
    return Task(kind="map", index=0, splits=pickle.dumps([(0, split) for split in input.splits(1 << 30)]))


@pytest.mark.parametrize("name", FILES)
def test_a_map_of_any_format(tmp_path, worst_error, name):
    format, content, count = FILES[name]
    (tmp_path / name).write_bytes(content(count))
    input = format(tmp_path / name)
    assert worst_error(Engine(tmp_path, counted, input=input), one_map(input), count) < 0.1


def test_a_map_of_items_and_a_task_mapper(tmp_path, worst_error):
    input = fastmr.Items(["x" * 50] * 1200, per_task=600)
    for mapper in counted, TaskMapper(lambda records: [counted() for _ in records] and None):
        assert worst_error(Engine(tmp_path, mapper, input=input), one_map(input), 1200) < 0.01


@pytest.mark.parametrize("name", ["in.txt", "in.parquet"])
def test_a_batch_mapper(tmp_path, worst_error, name):
    format, content, _ = FILES[name]
    count = 1_000_000 if name == "in.parquet" else 50_000
    (tmp_path / name).write_bytes(content(count))
    input = format(tmp_path / name)
    engine = Engine(tmp_path, counted_batch, input=input, batched=True)
    assert worst_error(engine, one_map(input), count, looks=2) < 0.01


@pytest.mark.parametrize(("keys", "maps"), [(1200, 1), (1200, 300), (1, 1), (3, 40)])
@pytest.mark.parametrize("sort_values", [False, True])
def test_a_reduce_of_many_keys_or_of_one(tmp_path, worst_error, keys, maps, sort_values):
    def reducer(key, values):
        for _ in values:
            counted()

    engine = Engine(tmp_path, None, reducer, sort_values=sort_values)
    engine.map([(1000 + number % keys, 1) for number in range(1200)], maps)
    assert worst_error(engine, Task(kind="reduce", index=0), 1200, engine.segments(0)) < 0.1
