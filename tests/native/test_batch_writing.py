"""Columns are written with the bytes that their pairs get one by one."""

import io
import random
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.engine import Engine
from support.model import model, random_key, random_value, spelled

import fastmr
from fastmr._native.columns import emit_columns
from fastmr._native.pairs import PairsWriter
from fastmr.formats.arrow import line_batch
from fastmr.formats.parquet import output as parquet_output
from fastmr.formats.resolve import as_output
from fastmr.task import batch_results
from fastmr.task.columns import pair_columns

TEXT = ["", " ", "a", "plain", "a,b", 'say "x"', "l\nf", "c\rr", "t\tb", "\\", "\0\x1f\x7f", "é", "\u3000", "=1", "a;b"]
CELLS = [
    (pa.string(), TEXT),
    (pa.string(), ["a", "bb", "c" * 40]),
    (pa.large_string(), TEXT),
    (pa.dictionary(pa.int8(), pa.string()), TEXT),
    (pa.binary(), [b"", b" ", b"\xff", b"a,\n"]),
    (pa.int64(), [0, -1, 2**63 - 1, -(2**63)]),
    (pa.int16(), [7, -300]),
    (pa.uint64(), [2**64 - 1]),
    (pa.float64(), [0.0, -0.0, 1.5, 1e-7, 1e22, 1 / 3]),
    (pa.float32(), [0.1, 1e-7, float("nan"), float("-inf")]),
    (pa.bool_(), [True, False]),
    (pa.null(), [None]),
    (pa.date32(), [date.min, date(2004, 12, 6)]),
    (pa.decimal128(5, 2), [Decimal("1.50")]),
    (pa.list_(pa.int8()), [[], [1, 2]]),
]


def column(rng, count, arrow=False):
    if not arrow and rng.random() < 0.2:
        return rng.choice([None, 5, 2**63, 2**70, 0.5, "c", np.arange(2 * count, dtype=">i2")[::2], np.ones(count)])
    kind, cells = rng.choice(CELLS)
    return pa.array(rng.choices(cells + [None] * rng.randrange(2), k=count + 3), kind)[3:]


def side(rng, count, shape):
    if shape == "tuple":
        return column(rng, count), column(rng, count)
    if shape == "struct":
        mask = pa.array([row == 1 for row in range(count)], pa.bool_()) if rng.random() < 0.1 else None
        names = rng.choice([["a", "b"], ["b", "a"], ["b", 'é"']])
        return pa.StructArray.from_arrays([column(rng, count, True) for _ in names], names, mask=mask)
    return column(rng, count)


def outputs(shape):
    names = {"value": "value" if shape == "plain" else ["a", "b"]}
    yield from ("text", "jsonl", fastmr.JsonLinesOutput(values_only=True), fastmr.ParquetOutput(**names))
    yield from (fastmr.CsvOutput(**names), fastmr.CsvOutput(key=None, delimiter=";", **names))
    yield fastmr.CsvOutput(escape_formulas=True, **names)


def written(output, batches, emit):
    writer = as_output(output).open(stream := io.BytesIO())
    try:
        for batch in batches:
            emit(batch, writer)
        writer.close()
    except (fastmr.Error, ValueError) as error:
        return str(error)
    return stream.getvalue(), writer.records


@pytest.mark.parametrize("shape", ["plain", "tuple", "struct"])
def test_random_columns(shape, monkeypatch):
    rng, whole = random.Random(shape), []
    write_batch = batch_results.write_batch
    monkeypatch.setattr(batch_results, "write_batch", lambda *given: whole.append(write_batch(*given)) or whole[-1])
    monkeypatch.setattr(parquet_output, "BATCH_BYTES", 100)
    monkeypatch.setattr(parquet_output, "_ROW_GROUP_BYTES", 200)
    for _ in range(100):
        count = rng.choice([0, 1, 2, 20])
        batch = side(rng, count, rng.choice(["plain"] * 6 + ["tuple", "struct"])), side(rng, count, shape)
        for output in outputs(shape):
            by_pair = written(output, [batch] * 2, lambda columns, sink: emit_columns(*pair_columns(columns), sink))
            assert written(output, [batch] * 2, batch_results.emit_result) == by_pair, (output, batch)
    assert sum(whole) > 400


@pytest.mark.parametrize("name", ["text.lz4", "jsonl.zst", "csv.gz", "parquet"])
def test_a_map_only_job_writes_the_same_part(tmp_path, name):
    numbers, parts = fastmr.Items(range(30_000)), []
    batched = fastmr.Job(batch_mapper=lambda batch: (batch["value"].cast("string"), batch["value"]))
    for job in batched, fastmr.Job(lambda _, n: [(str(n), n)]):
        result = job.run(numbers, tmp_path / str(len(parts)), reducers=0, output_format=name, inline=True)
        assert result.counters["output.records"] == result.counters["map.output_records"] == 30_000
        parts.append([path.read_bytes() for path in sorted((tmp_path / str(len(parts))).glob("part-*"))])
    assert parts[0] == parts[1]


@pytest.mark.parametrize("binary", [False, True])
def test_a_batch_of_lines_holds_the_lines_that_are_read(tmp_path, binary):
    rng, path = random.Random(4), tmp_path / "lines"
    for _ in range(200):
        path.write_text("".join(rng.choices(["\n", "\r", "\r\n", "a", "é", "\ufeff", "x" * 20], k=rng.randrange(1, 9))))
        source = fastmr.Text(path, binary=binary)
        batch = line_batch(0, path.read_bytes(), binary=binary)
        assert [tuple(row.values()) for row in batch.to_pylist()] == list(source.read(next(source.splits(1 << 20))))


def test_stored_pairs_pass_through_an_identity_map_unchanged(tmp_path):
    rng = random.Random(6)
    pairs = [(random_key(rng), random_value(rng)) for _ in range(2000)]
    first = Engine(tmp_path).run(pairs)
    with (tmp_path / "unsorted.pairs").open("wb") as stream:
        writer = PairsWriter(stream)
        for pair in pairs:
            writer.write(*pair)
        writer.close()
    for path in first.files[0], tmp_path / "unsorted.pairs":
        assert spelled(fastmr.Job().collect(fastmr.Pairs(path), inline=True, reducers=2)) == spelled(model(pairs))
