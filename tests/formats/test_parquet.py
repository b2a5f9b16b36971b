from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from struct import pack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.reading import batch_rows_of, pairs_of, saved, values_of, write_part

import fastmr

ROWS = [{"n": n, "s": f"row {n}", "tags": [n, None], "point": {"x": n / 2}} for n in range(100)]


@pytest.fixture
def path(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "in.parquet", row_group_size=10)
    return tmp_path / "in.parquet"


@pytest.mark.parametrize("split_size", [1, 4000, 1 << 30])
def test_each_row_comes_once_with_its_number(path, split_size):
    assert pairs_of(fastmr.Parquet(path), split_size) == list(enumerate(ROWS))
    assert batch_rows_of(fastmr.Parquet(path), split_size) == ROWS


def test_splits_are_row_groups(path):
    assert [split.start for split in fastmr.Parquet(path).splits(1)] == list(range(0, 100, 10))


def test_columns(path):
    assert fastmr.Parquet(path).columns() == list(ROWS[0])
    assert list(values_of(fastmr.Parquet(path, columns=["s", "n"]))[3].items()) == [("s", "row 3"), ("n", 3)]
    with pytest.raises(fastmr.InputError, match=r"no column 'm'\. Its columns are 'n', 's'"):
        values_of(fastmr.Parquet(path, columns=["m"]))
    assert values_of(fastmr.Parquet(path, columns=["N"]))[3] == {"N": 3}


def test_partition_folders_are_columns_when_asked_for(tmp_path):
    pq.write_to_dataset(pa.table({"city": ["a/b", "a/b", None], "n": [1, 2, 3]}), tmp_path, ["city"])
    assert values_of(fastmr.Parquet(tmp_path, ["city"])) == [{"city": None}, {"city": "a/b"}, {"city": "a/b"}]
    assert values_of(fastmr.Parquet(tmp_path, ["city", "n"]))[1] == {"city": "a/b", "n": 1}


def test_the_folders_that_hold_a_file_are_all_columns_with_partitions(tmp_path):
    folder = tmp_path / "run=7" / "table"
    pq.write_to_dataset(pa.table({"year": [2024], "city": ["Oslo"], "n": [1]}), folder, ["year", "city"])
    rows = fastmr.Parquet(folder, partitions=True)
    assert rows.columns() == ["n", "year", "city"]
    assert values_of(rows) == batch_rows_of(rows) == [{"n": 1, "year": "2024", "city": "Oslo"}]
    assert values_of(fastmr.Parquet(folder)) == [{"n": 1}]


def test_a_column_that_an_older_file_lacks_is_none(tmp_path):
    for name, columns in {"a": {"n": [1]}, "b": {"tip": [3], "n": [2]}, "c": {"n": [4]}}.items():
        pq.write_table(pa.table(columns), tmp_path / name)
    rows = fastmr.Parquet(tmp_path, ["n", "tip"])
    assert values_of(rows) == batch_rows_of(rows) == [{"n": 1, "tip": None}, {"n": 2, "tip": 3}, {"n": 4, "tip": None}]
    assert values_of(fastmr.Parquet(tmp_path, ["tip"])) == [{"tip": None}, {"tip": 3}, {"tip": None}]
    with pytest.raises(fastmr.InputError, match="no column 'tips'"):
        values_of(fastmr.Parquet(tmp_path, ["n", "tips"]))


def test_a_column_is_not_taken_for_lacking_if_it_was_never_found(tmp_path):
    pq.write_table(pa.table({"n": [1]}), tmp_path / "a")
    saved(tmp_path, "b", "not Parquet")
    with pytest.raises(fastmr.InputError, match="no column 'tips'"):
        list(fastmr.Job().collect(fastmr.Parquet(tmp_path, ["n", "tips"]), inline=True))


def test_int96_times_are_exact_in_any_year(tmp_path):
    ends = [datetime(9999, 12, 31), datetime(1, 1, 1), None, datetime(1969, 12, 31, 23, 59, 59, 1)]
    rows = [{"t": end, "in": {"list": [end]}} for end in ends]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a", use_deprecated_int96_timestamps=True)
    assert values_of(fastmr.Parquet(tmp_path / "a")) == batch_rows_of(fastmr.Parquet(tmp_path / "a")) == rows

    # No Arrow column holds both of these, so one is put in by changing the day that the file stores.
    plainly = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    times = pa.table({"t": pa.array([1, 86400 * 10**9, 2 * 86400 * 10**9 + 1], pa.timestamp("ns"))})
    pq.write_table(times, tmp_path / "b", use_deprecated_int96_timestamps=True, **plainly)
    epoch, last = 2440588, 5373484
    content = (tmp_path / "b").read_bytes().replace(pack("<I", epoch + 1), pack("<I", last))
    assert [row["t"] for row in values_of(fastmr.Parquet(saved(tmp_path, "b", content)))] == [
        np.datetime64(1, "ns"),
        datetime(9999, 12, 31),
        np.datetime64("1970-01-03T00:00:00.000000001"),
    ]
    content = content.replace(pack("<I", epoch + 2), pack("<I", last))
    with pytest.raises(fastmr.InputError, match="'t' has nanoseconds together with a year outside"):
        values_of(fastmr.Parquet(saved(tmp_path, "b", content)))


def test_repeated_columns_are_refused(tmp_path):
    pq.write_table(pa.table([[1], [2], [3]], ["a", "a", "b"]), tmp_path / "in")
    with pytest.raises(fastmr.InputError, match="two columns named 'a'"):
        values_of(fastmr.Parquet(tmp_path))
    assert values_of(fastmr.Parquet(tmp_path, ["b"])) == [{"b": 3}]


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: b"a,b\n" * 9, lambda d: d[:-20], lambda d: d[:4] + d[90:]])
@pytest.mark.parametrize("split_size", [1, 1 << 30])
def test_a_damaged_file_is_named(path, damage, split_size):
    with pytest.raises(fastmr.InputError, match=r"bad\.parquet cannot be read as Parquet"):
        values_of(fastmr.Parquet(saved(path.parent, "bad.parquet", damage(path.read_bytes()))), split_size)


def test_output_types_fit_every_row_however_late(tmp_path):
    early = [(n, {"a": None, "b": n, "c": {"x": 1}}) for n in range(30_000)]
    output = fastmr.ParquetOutput(value=["a", "b", "c"], types={"key": pa.int32()}, compression="zstd")
    table = pq.read_table(write_part(tmp_path, output, [*early, (-1, ("text", 0.5, {"y": "new"}))]))
    assert table.schema.types[:3] == [pa.int32(), pa.string(), pa.float64()]
    assert table.slice(29_999).to_pylist() == [
        {"key": 29_999, "a": None, "b": 29_999.0, "c": {"x": 1, "y": None}},
        {"key": -1, "a": "text", "b": 0.5, "c": {"x": None, "y": "new"}},
    ]


def test_output_captures_a_value_when_it_is_written(tmp_path):
    def growing():
        seen = []
        for n in range(2):
            seen.append(n)
            yield n, seen

    assert pq.read_table(write_part(tmp_path, "parquet", growing()))["value"].to_pylist() == [[0], [0, 1]]


@pytest.mark.parametrize(
    ("values", "types"),
    [
        ([1, "one"], {}),
        ([("a", 1)], {}),
        ([2**70], {}),
        ([2**53 + 1, 0.5], {}),
        ([object], {}),
        ([date(2024, 1, 1), datetime(2024, 1, 1, 12)], {}),
        ([1, 1.5], {"value": int}),
        ([date(2024, 1, 1), 5], {}),
        ([timedelta(1), 5], {}),
        ([1.5, True], {}),
        (["text", b"bytes"], {}),
        ([Decimal("0.1"), 0.1], {}),
        ([datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)], {}),
        ([time(12, tzinfo=UTC)], {}),
        ([{"x": [date(2024, 1, 1)]}, {"x": [5]}], {}),
        ([[1.5]], {"value": pa.list_(pa.int64())}),
        ([datetime(2024, 1, 1, 12)], {"value": date}),
        ([datetime(2024, 1, 1, microsecond=1)], {"value": pa.timestamp("ms")}),
        ([np.datetime64(1, "ns"), datetime(9999, 1, 1)], {}),
    ],
)
@pytest.mark.parametrize("batch_bytes", [1, 1000], ids=["apart", "together"])
def test_values_that_no_column_can_hold_are_refused(tmp_path, monkeypatch, values, types, batch_bytes):
    monkeypatch.setattr("fastmr.formats.parquet.output.BATCH_BYTES", batch_bytes)
    with pytest.raises(fastmr.UsageError, match="column 'value' do not fit one type"):
        write_part(tmp_path, fastmr.ParquetOutput(types=types), enumerate(values))
