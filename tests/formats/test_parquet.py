from datetime import date, datetime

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
    with pytest.raises(fastmr.InputError, match=r"no column 'N'\. Its columns are 'n', 's'"):
        values_of(fastmr.Parquet(path, columns=["N"]))


def test_partition_folders_are_columns_when_asked_for(tmp_path):
    pq.write_to_dataset(pa.table({"city": ["a/b", "a/b", None], "n": [1, 2, 3]}), tmp_path, ["city"])
    assert values_of(fastmr.Parquet(tmp_path, ["city"])) == [{"city": None}, {"city": "a/b"}, {"city": "a/b"}]
    assert values_of(fastmr.Parquet(tmp_path, ["city", "n"]))[1] == {"city": "a/b", "n": 1}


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
    ],
)
def test_values_that_no_column_can_hold_are_refused(tmp_path, values, types):
    with pytest.raises(fastmr.UsageError, match="column 'value' do not fit one type"):
        write_part(tmp_path, fastmr.ParquetOutput(types=types), enumerate(values))
