import bz2
import gzip
import io
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from itertools import count
from pathlib import Path
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastmr

BOM = b"\xef\xbb\xbf"


@pytest.fixture
def copied(tmp_path):
    """Writes the files, and copies their records through `verbatim` into one part."""
    numbers = count()

    def copied(format, files, options=None, **settings):
        (folder := tmp_path / f"in-{next(numbers)}").mkdir()
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)
        records, output = fastmr.verbatim(format(folder, **settings))
        options = {"inline": True, "fsync": False, "reducers": 1, **(options or {})}
        return fastmr.Job(lambda _, record: [(None, record)]).run(
            records, f"{folder}-out", output_format=output, **options
        )

    return copied


def only_part(result):
    (path,) = map(Path, result.files)
    return path.name, path.read_bytes()


def values(result):
    return [value for _, value in fastmr.Job().collect(result, inline=True, reducers=0)]


def parquet(table, **options):
    pq.write_table(table, stream := io.BytesIO(), **options)
    return stream.getvalue()


@pytest.mark.parametrize("split_size", [3, 1 << 20])
def test_lines_keep_their_bytes_and_lose_the_mark(copied, split_size):
    files = {"a": BOM + b"one\r\n\n\xff two", "b": b"", "c": BOM + b"three\n"}
    result = copied(fastmr.Text, files, {"split_size": split_size})
    assert only_part(result) == ("part-00000", b"one\r\n\n\xff two\nthree\n")


def test_json_lines_keep_their_spelling(copied):
    files = {"a": BOM + b'{ "x" : 1.50 }\r\n \n{"x":NaN}\n' + BOM + b'"\\u00e9"'}
    assert only_part(copied(fastmr.JsonLines, files)) == (
        "part-00000.jsonl",
        b'{ "x" : 1.50 }\r\n{"x":NaN}\n"\\u00e9"\n',
    )


def test_a_broken_json_line_is_named_or_skipped(copied):
    files = {"a": b'{"x":1}\n{"x":\n{"x":3}\n'}
    with pytest.raises(fastmr.Error, match="a, offset 8"):
        copied(fastmr.JsonLines, files)
    assert only_part(copied(fastmr.JsonLines, files, {"skip_bad_records": 1}))[1] == b'{"x":1}\n{"x":3}\n'


@pytest.mark.parametrize(("codec", "suffix"), [(gzip, "gz"), (bz2, "bz2")])
def test_the_content_of_the_first_file_decides_the_compression(copied, codec, suffix):
    result = copied(fastmr.JsonLines, {"0": b"", "a": codec.compress(b"[1]\n"), "b": b"[2]\n"})
    name, content = only_part(result)
    assert (name, codec.decompress(content)) == (f"part-00000.jsonl.{suffix}", b"[1]\n[2]\n")
    assert values(result) == [[1], [2]]


@pytest.mark.parametrize("split_size", [5, 1 << 20])
def test_csv_keeps_its_top_its_quotes_and_its_line_ends(copied, split_size):
    top = BOM + b'sep=;\r\nid;"note"\r\n'
    files = {"a": top + b'007;"two\r\nlines"\r\n\r\n;\r\n2;x', "b": b'id;note\n3;5" nails\n'}
    result = copied(fastmr.Csv, files, {"split_size": split_size})
    assert only_part(result) == ("part-00000.csv", top + b'007;"two\r\nlines"\r\n2;x\r\n3;5" nails\r\n')
    assert [row["id"] for row in values(result)] == ["007", "2", "3"]


@pytest.mark.parametrize(
    ("content", "settings", "expected"),
    [
        (b"1,2\r\n3,4\r\n", {"header": False}, b"1,2\r\n3,4\r\n"),
        (b"Title\na,b\n1,2\n", {"skip_rows": 1}, b"Title\na,b\n1,2\n"),
        (b"a,b\r1,2\r3,4\r", {}, b"a,b\r\n1,2\r\n3,4\r\n"),
        (b"\xe9,b\n\xe8,2\n", {"encoding": "cp1252"}, b"\xe9,b\n\xe8,2\n"),
        ("é,b\nè,2\n".encode("utf-16"), {"encoding": "utf-16"}, "é,b\nè,2\n".encode()),
        (b"a,b", {}, b"a,b\n"),
    ],
)
def test_csv_settings(copied, content, settings, expected):
    result = copied(fastmr.Csv, {"a": content}, **settings)
    assert only_part(result)[1] == expected
    assert len(values(result)) == result.counters["output.records"]


def test_every_csv_part_has_the_header(copied):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        members.writestr("a.tsv", "a\tb\n" + "1\t2\n" * 600)
    result = copied(fastmr.Csv, {"a.zip": archive.getvalue()}, {"part_size": "1KB"})
    assert len(result.files) == 3
    assert all(path.endswith(".tsv") and Path(path).read_bytes().startswith(b"a\tb\n1") for path in result.files)


@pytest.mark.parametrize("other", [b"b,a\n1,2\n", b"a;b\n1;2\n", b"a,b\n1,2,3\n", b'a,b\n1,"2\n'])
def test_csv_rows_that_do_not_fit_the_header_are_refused(copied, other):
    with pytest.raises(fastmr.Error, match=r"other\.csv"):
        copied(fastmr.Csv, {"first.csv": b"a,b\n1,2\n", "other.csv": other})


def test_parquet_keeps_its_schema_its_values_and_its_codec(copied):
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "single": pa.array([0.1, None], pa.float32()),
        "large": pa.array(["a", None], pa.large_string()),
        "category": pa.array(["x", "y"]).dictionary_encode(),
        "fixed": pa.array([b"ab", None], pa.binary(2)),
        "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
        "day": pa.array([date(2024, 3, 1), None]),
        "clock": pa.array([time(1, 2, 3), None], pa.time32("ms")),
        "instant": pa.array([1, 10**18], pa.timestamp("ns", "Europe/Oslo")),
        "coarse": pa.array([datetime(2024, 3, 1, tzinfo=UTC), None], pa.timestamp("ms", "UTC")),
        "vector": pa.array([[1.5, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "nested": pa.array([{"tags": ["a"], "n": 1}, None]),
        "map": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int16())),
        "id": pa.array([UUID(int=1).bytes, None], pa.uuid()),
        "nothing": pa.nulls(2),
        "text": pa.array(["required", "too"]),
    }
    fields = [pa.field(name, array.type, name != "text", {"about": name}) for name, array in columns.items()]
    content = parquet(pa.table(columns, pa.schema(fields, {"source": "a crawl"})), compression="zstd")
    original = pq.read_table(io.BytesIO(content))
    result = copied(fastmr.Parquet, {"a": content}, {"reducers": 2})
    parts = [pq.read_table(path) for path in result.files]
    assert all(part.schema.equals(original.schema, check_metadata=True) for part in parts)
    assert pa.concat_tables(parts).equals(original)
    full = next(path for path, part in zip(result.files, parts, strict=True) if len(part))
    assert pq.read_metadata(full).row_group(0).column(0).compression == "ZSTD"


def test_parquet_files_may_lack_a_column_but_not_differ_in_a_type(copied):
    required = pa.schema([pa.field("a", pa.int32()), pa.field("b", pa.string(), nullable=False)])
    first = parquet(pa.table({"a": [1], "b": ["x"]}, required))
    files = {"y=1/a": first, "y=2/b": parquet(pa.table({"a": pa.nulls(1)}))}
    result = copied(fastmr.Parquet, files, partitions=True)
    assert values(result) == [{"a": 1, "b": "x", "y": "1"}, {"a": None, "b": None, "y": "2"}]
    with pytest.raises(fastmr.InputError, match="other has another schema"):
        copied(fastmr.Parquet, {"first": first, "other": parquet(pa.table({"a": [1.5]}))})


def test_other_inputs_are_refused():
    for input in fastmr.Items([1]), fastmr.Csv("a.csv", columns=["a"]), "a.txt":
        with pytest.raises(fastmr.UsageError, match="written back"):
            fastmr.verbatim(input)
