"""A batch_mapper gives what the mapper that emits the same pairs gives."""

from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from support.reading import saved

import fastmr

COLUMNS = {
    "int8": pa.array([-128, 5, None, 5, 127], pa.int8()),
    "int64": pa.array([-(2**63), 2**63 - 1, 0, 0, 2**53 + 1]),
    "uint64": pa.array([2**64 - 1, 0, 7, 7, 2**63], pa.uint64()),
    "float32": pa.array([0.5, -1.25, None, 0.5, 3], pa.float32()),
    "float64": pa.array([0.0, -0.0, 1e300, float("-inf"), 2.0]),
    "bool": pa.array([True, False, None, True, True]),
    "string": pa.array(["", "é", None, "a\0", "é"]),
    "large string": pa.array(["b", "a", "b", None, "long" * 9], pa.large_string()),
    "binary": pa.array([b"\xff", b"", b"\0", None, b"\xff"]),
    "dictionary": pa.array(["x", "y", None, "x", "x"]).dictionary_encode(),
    "date": pa.array([date(1969, 12, 31), date(2024, 2, 29), None, date(2024, 2, 29), date(1, 1, 1)]),
    "timestamp": pa.array([datetime(2024, 1, 1, 1, 1, 1, n % 2) for n in range(5)]),
    "zoned": pa.array([datetime(2024, 1, 1, n % 2, tzinfo=UTC) for n in range(5)]),
    "sliced": pa.array([None, 9, None, 1, 2, None, 2, 3]).slice(2, 5),
    "chunked": pa.chunked_array([["a", "b"], [], ["a", None, "c"]]),
    "NumPy": np.array([3, 1, 3, -2, 0], np.int32),
    "strided NumPy": np.arange(10.0)[::-2],
    "big-endian NumPy": np.array([1, 256, 1, 2, 3], ">i4"),
    "NumPy text": np.array(["b", "a", "b", "é", ""]),
}
ONE = fastmr.Items([0])


def gather(key, values):
    yield key, list(values)


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_every_column_type_as_key_and_as_value(column):
    items = column.tolist() if isinstance(column, np.ndarray) else column.to_pylist()
    batched = fastmr.Job(batch_mapper=lambda batch: (column, column), reducer=gather).collect(ONE, inline=True)
    plain = fastmr.Job(lambda *_: zip(items, items, strict=True), gather).collect(ONE, inline=True)
    assert list(batched) == list(plain)


@pytest.mark.parametrize("reducer", [sum, min, max])
@pytest.mark.parametrize("memory", ["8MB", "256MB"])
def test_group_by_over_parquet(tmp_path, reducer, memory):
    chance = np.random.default_rng(1)
    keys, values = chance.integers(-40_000, 40_000, 200_000), chance.integers(-(2**62), 2**62, 200_000)
    pq.write_table(pa.table({"k": keys, "v": values, "unread": values}), tmp_path / "in", row_group_size=70_000)
    groups = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=True):
        groups.setdefault(key, []).append(value)
    job = fastmr.Job(batch_mapper=lambda batch: batch.columns, reducer=reducer)
    found = job.collect(fastmr.Parquet(tmp_path / "in", ["k", "v"]), memory=memory, reducers=3, inline=True)
    assert list(found) == sorted((key, reducer(group)) for key, group in groups.items())


def test_text_arrives_as_offset_and_line_and_meets_other_mappers_keys(tmp_path):
    def lengths(batch):
        assert batch.schema.names == ["offset", "line"]
        return pc.utf8_length(batch["line"]), batch["offset"]

    inputs = [
        fastmr.Mapped(saved(tmp_path, "in", "é\r\nab\nc"), batch_mapper=lengths),
        fastmr.Mapped(ONE, lambda *_: [(1.0, "plain")]),
    ]
    result = fastmr.Job(reducer=lambda key, values: [(key, list(values))]).run(
        inputs, tmp_path / "out", reducers=5, output_format="pairs", workers=2
    )
    assert list(fastmr.Job().collect(result, inline=True)) == [(1, [0, 7, "plain"]), (2, [4])]
    assert result.counters["map.input_records"] == result.counters["map.output_records"] == 4


@pytest.mark.parametrize("returned", [7, (np.arange(2), np.arange(3)), ({1}, {2})])
def test_a_wrong_result_is_refused(returned):
    with pytest.raises(fastmr.Error, match="batch_mapper"):
        list(fastmr.Job(batch_mapper=lambda batch: returned).collect(ONE, inline=True))
