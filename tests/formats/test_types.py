"""Whatever a reader gives can be a key, a value and an output column, unchanged, with and without pandas."""

import os
import random
import subprocess
import sys
from collections import Counter, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.arrow_values import SINGLE_TYPES, column, nested_type
from support.reading import values_of, write_part

import fastmr

ROWS = 12
HERE = {"inline": True, "fsync": False}


def spelled(value):
    """Tells types apart, as == does not, and NaN is not among the values."""
    if isinstance(value, dict):
        return {name: spelled(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return isinstance(value, list), [spelled(item) for item in value]
    return type(value), value.isoformat() if isinstance(value, datetime) else value


def random_file(folder, seed):
    chance = random.Random(seed)
    kinds = [*SINGLE_TYPES, *(nested_type(chance) for _ in range(25))]
    columns = {f"{number} {kind}": column(chance, kind, ROWS) for number, kind in enumerate(kinds)}
    pq.write_table(pa.table({name: array for name, (array, _) in columns.items()}), folder / "in", row_group_size=5)
    return fastmr.Parquet(folder / "in"), {name: values for name, (_, values) in columns.items()}


def assert_holds(source, columns):
    rows = values_of(source)
    for name, values in columns.items():
        assert spelled([row[name] for row in rows]) == spelled(values), name


@pytest.mark.parametrize("seed", range(3))
def test_round_trip_as_values_and_columns(tmp_path, seed):
    source, columns = random_file(tmp_path, seed)
    assert_holds(source, columns)
    table = fastmr.ParquetOutput(key=None, value=list(columns))
    runs = {
        "mapped": (fastmr.Job(), {"reducers": 0, "split_size": 1}),
        "shuffled": (fastmr.Job(), {"reducers": 1}),
        "batched": (fastmr.Job(batch_mapper=lambda batch: (0, batch)), {"reducers": 1}),
    }
    for name, (job, options) in runs.items():
        assert_holds(fastmr.Parquet(job.run(source, tmp_path / name, output_format=table, **options, **HERE)), columns)
    for text in ("text", "jsonl", fastmr.CsvOutput(value=list(columns))):
        assert write_part(tmp_path, text, enumerate(values_of(source))).stat().st_size


@pytest.mark.parametrize("seed", range(2))
def test_round_trip_as_keys(tmp_path, seed):
    source, columns = random_file(tmp_path, seed)
    names = list(columns)[: len(SINGLE_TYPES)]
    by_row = fastmr.Job(lambda _, row: [((name, row[name]), 1) for name in names], sum)
    counts = Counter((name, spelled(value)) for name in names for value in columns[name])
    assert {(name, spelled(value)): n for (name, value), n in by_row.collect(source, inline=True)} == counts

    by_batch = fastmr.Job(batch_mapper=lambda batch: (batch.select(names), 1), reducer=sum)
    keys = [tuple(map(spelled, key)) for key, _ in by_batch.collect(source, inline=True)]
    assert Counter(keys) == Counter(zip(*(map(spelled, columns[name]) for name in names), strict=True))


@pytest.mark.skipif(not find_spec("pandas"), reason="pandas is absent already")
def test_round_trips_without_pandas(tmp_path):
    (tmp_path / "pandas.py").write_text("raise ModuleNotFoundError(name='pandas')")
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parent), str(Path(__file__).parents[1])])
    code = """if True:
        import pathlib, sys, test_types
        test_types.test_round_trip_as_values_and_columns(pathlib.Path.cwd(), 10)
        test_types.test_round_trip_as_keys(pathlib.Path.cwd(), 11)
        assert "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, check=True)


def test_times_outside_pythons_years_come_as_numpys(tmp_path):
    far = {
        "day": (4_000_000, pa.date32()),
        "at": (10**15, pa.timestamp("ms")),
        "utc": (-(10**15), pa.timestamp("ms", "UTC")),
    }
    pq.write_table(pa.table({name: pa.array([0, count], kind) for name, (count, kind) in far.items()}), tmp_path / "in")
    columns = {
        "day": [date(1970, 1, 1), np.datetime64(4_000_000, "D")],
        "at": [datetime(1970, 1, 1), np.datetime64(10**15, "ms")],
        "utc": [datetime(1970, 1, 1, tzinfo=UTC), np.datetime64(-(10**15), "ms")],
    }
    assert_holds(fastmr.Parquet(tmp_path / "in"), columns)
    rows = enumerate(values_of(fastmr.Parquet(tmp_path / "in")))
    assert_holds(fastmr.Parquet(write_part(tmp_path, fastmr.ParquetOutput(value=list(far)), rows)), columns)


@dataclass
class Point:
    x: int
    y: str


class Packed(msgspec.Struct):
    x: int
    y: str


Named = namedtuple("Named", "x y")
Colour = Enum("Colour", {"RED": "red"})


@pytest.mark.parametrize("kind", [Point, Packed, Named])
def test_an_object_with_fields_is_a_row(tmp_path, kind):
    pairs = [(None, kind(1, "a"))]
    spread = {"key": None, "value": ["y", "x"]}
    assert write_part(tmp_path, fastmr.CsvOutput(**spread), pairs).read_bytes() == b"y,x\r\na,1\r\n"
    assert pq.read_table(write_part(tmp_path, fastmr.ParquetOutput(**spread), pairs)).to_pylist() == [
        {"y": "a", "x": 1}
    ]
    assert pq.read_table(write_part(tmp_path, "parquet", pairs))["value"].to_pylist() == [{"x": 1, "y": "a"}]
    with pytest.raises(fastmr.UsageError, match="has no column 'z'"):
        write_part(tmp_path, fastmr.CsvOutput(value=["x", "z"]), [(1, Point(1, "a"))])


@pytest.mark.parametrize(
    ("values", "kind", "stored"),
    [
        ([Colour.RED, Path("a/b")], pa.string(), ["red", "a/b"]),
        ([frozenset((2, 1)), (3,)], pa.list_(pa.int64()), [[1, 2], [3]]),
        ([np.ones(2, np.float32), None], pa.list_(pa.float32()), [[1.0, 1.0], None]),
        ([np.int32(1), 2**40], pa.int64(), [1, 2**40]),
        ([1, 2**63], pa.uint64(), [1, 2**63]),
        ([0, Decimal("1.50")], pa.decimal128(21, 2), [Decimal("0.00"), Decimal("1.50")]),
        ([{1: "a"}, {2: None}], pa.map_(pa.int64(), pa.string()), [[(1, "a")], [(2, None)]]),
        ([[("a", 1)], []], pa.map_(pa.string(), pa.int64()), [[("a", 1)], []]),
        (
            [datetime(2024, 1, 1, 1, tzinfo=ZoneInfo("Europe/Oslo")), datetime(2024, 1, 1, tzinfo=UTC)],
            pa.timestamp("us", "UTC"),
            [datetime(2024, 1, 1, tzinfo=UTC)] * 2,
        ),
    ],
)
@pytest.mark.parametrize("batch_bytes", [1, 10_000], ids=["apart", "together"])
def test_what_else_a_parquet_column_holds(tmp_path, monkeypatch, values, kind, stored, batch_bytes):
    monkeypatch.setattr("fastmr.formats.parquet.output.BATCH_BYTES", batch_bytes)
    written = pq.read_table(write_part(tmp_path, "parquet", enumerate(values)))["value"]
    assert (written.type, written.to_pylist()) == (kind, stored)


@pytest.mark.parametrize(
    ("value", "kind", "stored"),
    [
        (datetime(2024, 1, 2, tzinfo=ZoneInfo("Europe/Oslo")), pa.date32(), date(2024, 1, 2)),
        (np.datetime64(1000, "ns"), pa.timestamp("ns", "UTC"), datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        (19.99, pa.decimal128(4, 2), Decimal("19.99")),
        (range(2), pa.list_(pa.float32(), 2), [0.0, 1.0]),
        ([1], pa.list_view(pa.int8()), [1]),
        ({b"a": 1}, pa.struct({"a": pa.int8()}), {"a": 1}),
        ({"a": 1}, pa.map_(pa.string(), pa.int8()), [("a", 1)]),
        ("a", pa.dictionary(pa.int32(), pa.string()), "a"),
    ],
)
def test_a_value_takes_any_type_that_holds_it(tmp_path, value, kind, stored):
    path = write_part(tmp_path, fastmr.ParquetOutput(types={"value": kind}), [(0, value)])
    assert (pq.read_schema(path).types[1], values_of(fastmr.Parquet(path))[0]["value"]) == (kind, stored)


@pytest.mark.parametrize("output", [fastmr.CsvOutput, fastmr.ParquetOutput])
def test_a_misspelt_output_column_is_refused_but_a_rare_one_is_not(tmp_path, output):
    rows = fastmr.Items([{"total": 1, "spare": 0}, {"total": 2, "coupon": "x"}], per_task=1)
    with pytest.raises(fastmr.Error, match=r"No row has the output's column 'totl'.*'total'"):
        fastmr.Job().run(rows, tmp_path / "a", output_format=output(value=["totl", "coupon"]), reducers=0, **HERE)
    assert not (tmp_path / "a" / "_SUCCESS").exists()
    result = fastmr.Job().run(rows, tmp_path / "b", output_format=output(value=["total", "coupon"]), reducers=0, **HERE)
    assert [row["coupon"] or None for _, row in fastmr.Job().collect(result, inline=True)] == [None, "x"]
