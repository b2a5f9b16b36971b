"""partition_by, part_size and overwrite="partitions"; compression levels; side outputs with a format."""

import gzip
import json
import os
import random
import resource
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pytest

import fastmr
from fastmr.cli.main import main
from fastmr.coordinator.failures import misnamed
from fastmr.formats.partitions import partition_folder
from fastmr.storage.destination import Folder

QUICK = {"inline": True, "fsync": False, "progress": False}
AWKWARD = ["plain", "PLAIN", None, "", "..", ".", "../../up", "/abs", "a=b", "50%", "%2F", "_x", ".x", "a b+c", "é✓"]
AWKWARD += ["x\ny", "*?[", "null", "NULL", "__HIVE_DEFAULT_PARTITION__", "x" * 250]
READERS = {"parquet": fastmr.Parquet, "csv": fastmr.Csv, "jsonl": fastmr.JsonLines}


def table(kind, columns=("day", "text"), **settings):
    if kind == "jsonl":
        return fastmr.JsonLinesOutput(values_only=True, **settings)
    return {"csv": fastmr.CsvOutput, "parquet": fastmr.ParquetOutput}[kind](key=None, value=list(columns), **settings)


def write(rows, out, kind="jsonl", **options):
    options = QUICK | {"reducers": 0, "output_format": table(kind), "partition_by": "day"} | options
    return fastmr.Job().run(fastmr.Items(rows), out, **options)


def rows_of(days, text="t"):
    return [{"day": day, "text": f"{text}{index}"} for index, day in enumerate(days)]


def read(input):
    return in_order(row for _, row in fastmr.Job().collect(input, reducers=0, inline=True, progress=False))


def in_order(rows):
    return sorted(rows, key=lambda row: row["text"])


def parts(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("part-*")}


@pytest.mark.parametrize("kind", READERS)
def test_awkward_values_stay_inside_and_come_back(tmp_path, kind):
    out, rows = tmp_path / "run=1" / "out", rows_of(AWKWARD)
    result = write(rows, out, kind)
    assert sorted(parts(tmp_path)) == [os.path.relpath(file, tmp_path) for file in result.files]
    assert {Path(file).parent.parent for file in result.files} == {out}
    assert read(result) == in_order(rows)
    assert read(READERS[kind](out, partitions=True)) == in_order(rows)
    assert result.counters["output.bytes"] > 0
    duckdb = pytest.importorskip("duckdb")
    function = {"jsonl": "json"}.get(kind, kind)
    found = duckdb.sql(f"select day, text from read_{function}('{out}/*/part-*', hive_partitioning=true)").fetchall()
    assert in_order({"day": day, "text": text} for day, text in found) == in_order(rows)


def test_pandas_reads_two_levels_and_a_name_that_would_be_hidden(tmp_path):
    pandas = pytest.importorskip("pandas")
    rows = [{"_y": "a/b"} | row for row in rows_of(day for day in AWKWARD if day is not None and "HIVE" not in day)]
    format = table("parquet", ["_y", "day", "text"])
    result = write(rows, tmp_path / "out", output_format=format, partition_by=["_y", "day"])
    assert in_order(pandas.read_parquet(tmp_path / "out").to_dict("records")) == read(result) == in_order(rows)


def test_how_values_are_spelled():
    folder = partition_folder("abcde", [date(2024, 3, 1), True, 1.0, b"a:b", None])
    assert folder == "a=2024-03-01/b=true/c=1.0/d=a%3Ab/e=__HIVE_DEFAULT_PARTITION__"


@pytest.mark.parametrize("name", ["../part-0", "a=b/../part-0", "/a=b/part-0", "a/part-0", "a=b/_SUCCESS", "_side/.."])
def test_a_task_cannot_name_a_file_elsewhere(name):
    assert misnamed([name])
    assert not misnamed(["a=../b=/part-00000.csv", "part-00000", "_side/x-map-00000"])


@dataclass
class Hit:
    day: int
    text: str


def test_rows_of_any_kind_and_bad_rows_skipped(tmp_path):
    good = [Hit(1, "a"), namedtuple("Row", "day text")(True, "b"), {"day": 1.0, "text": "c"}, {"text": "d"}]
    bad = [{"day": "x" * 300}, {"day": [1]}, {"day": "\udcff"}, 7, {"day": "unwritable", "text": object()}]
    result = write(good + bad, tmp_path / "out", skip_bad_records=5)
    assert [row["day"] for row in read(result)] == ["1", "true", "1.0", None]
    assert (result.counters["skipped.records"], len(result.files)) == (5, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_format": "text"}, "needs a format with columns"),
        ({"output_format": "csv"}, "no column 'day'"),
        ({"output_format": "jsonl"}, "values_only=True"),
        ({"output_format": table("csv", ["day"])}, "names every column"),
        ({"partition_by": "date"}, "No row has the field 'date'"),
        ({"partition_by": ["day", "day"]}, "different names"),
        ({"partition_by": None, "overwrite": "partitions"}, "needs partition_by"),
        ({"part_size": 256}, "Give a unit"),
        ({"output_format": "jsonl.gz:10"}, "from 1 to 9"),
        ({"output_format": "parquet.snappy:1"}, "has no levels"),
    ],
)
def test_refusals(tmp_path, options, message):
    with pytest.raises(fastmr.UsageError, match=message):
        write(rows_of("ab"), tmp_path / "out", **options)
    assert not parts(tmp_path)


def test_many_partitions_need_few_files_and_any_memory_gives_the_same_bytes(tmp_path):
    rows, limits = rows_of([n * 7 % 1000 for n in range(5000)]), resource.getrlimit(resource.RLIMIT_NOFILE)
    one_task = {"reducers": 1, "output_format": table("csv")}
    write(rows, tmp_path / "roomy", **one_task)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(map(int, os.listdir("/dev/fd"))) + 100, limits[1]))
    try:
        write(rows, tmp_path / "tight", memory="64KB", **one_task)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert parts(tmp_path / "tight") == parts(tmp_path / "roomy")
    assert parts(tmp_path / "tight")["day=7/part-00000.csv"] == b"text\r\nt1\r\nt1001\r\nt2001\r\nt3001\r\nt4001\r\n"


@pytest.mark.parametrize("format", ["text", "csv", "jsonl.gz", "parquet", "pairs"])
def test_part_size(tmp_path, format):
    source = random.Random(1)
    items = fastmr.Items([source.randbytes(100).hex() for _ in range(5000)])
    options = QUICK | {"output_format": format, "reducers": 1}
    whole = fastmr.Job().run(items, tmp_path / "out", **options)
    expected = [value for _, value in fastmr.Job().collect(whole, reducers=0, inline=True)]
    result = fastmr.Job().run(items, tmp_path / "out", part_size="200KB", overwrite=True, **options)
    sizes = list(map(os.path.getsize, result.files))
    assert len(sizes) > 2
    assert all(200 << 10 <= size < 300 << 10 for size in sizes[:-1])
    assert sum(sizes) == result.counters["output.bytes"]
    assert [value for _, value in fastmr.Job().collect(result, reducers=0, inline=True)] == expected
    fastmr.Job().run(items, tmp_path / "out", overwrite=True, **options)
    assert len(parts(tmp_path)) == 1


def test_replacing_partitions_and_then_everything(tmp_path):
    out = tmp_path / "out"
    write(rows_of("aabbcc", "old"), out, reducers=3, part_size="1KB")
    with pytest.raises(fastmr.UsageError, match='overwrite="partitions"'):
        write(rows_of("b"), out)
    with pytest.raises(fastmr.UsageError, match="partitioned by"):
        write(rows_of("b"), out, partition_by="text", overwrite="partitions")
    assert len(write(rows_of("bd", "new"), out, overwrite="partitions").files) == 2
    write([], out, overwrite="partitions")
    found = [row["text"] for row in read(fastmr.JsonLines(out))]
    assert found == ["new0", "new1", "old0", "old1", "old4", "old5"]
    (out / "day=a" / "mine.txt").write_text("mine")
    (out / "a=file").write_text("mine")
    write(rows_of("z"), out, partition_by=None, overwrite=True)
    left = {str(path.relative_to(out)) for path in out.rglob("*")}
    assert left == {"day=a", "day=a/mine.txt", "a=file", "part-00000.jsonl", "_report.json", "_SUCCESS"}
    with pytest.raises(fastmr.UsageError, match="not partitioned"):
        write(rows_of("b"), out, overwrite="partitions")


@pytest.mark.parametrize("moves", [0, 1])
def test_a_run_that_dies_while_publishing(tmp_path, monkeypatch, moves):
    out, move, done = tmp_path / "out", Folder.move, []
    write(rows_of("abc", "old"), out)

    def dying(*arguments):
        if len(done) == moves:
            raise KeyboardInterrupt
        done.append(move(*arguments))

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "move", dying)
        with pytest.raises(KeyboardInterrupt):
            write(rows_of("bc", "new"), out, overwrite="partitions")
    assert read(fastmr.JsonLines(out / "day=a")) == [{"text": "old0"}]
    assert not (out / "_SUCCESS").exists()
    with pytest.raises(fastmr.UsageError, match="cannot be resumed"):
        write(rows_of("bc", "new"), out, resume=True)
    if moves:
        write(rows_of("bc", "new"), out, overwrite="partitions", resume=True)
    else:
        with pytest.raises(fastmr.UsageError, match=r"interrupted while it replaced .*day=b"):
            write(rows_of("d"), out, overwrite="partitions")
        with pytest.raises(fastmr.InputError, match="has not finished"):
            read(fastmr.JsonLines(out))
        write(rows_of("bc", "new"), out, overwrite="partitions")
    assert [row["text"] for row in read(fastmr.JsonLines(out))] == ["new0", "new1", "old0"]
    assert sorted(os.listdir(out)) == ["_SUCCESS", "_report.json", "day=a", "day=b", "day=c"]


def test_values_that_the_file_system_takes_for_one_are_refused(tmp_path, monkeypatch):
    size = Folder.size
    write(rows_of("a"), tmp_path / "out")
    monkeypatch.setattr(Folder, "size", lambda self, name: size(self, name.lower() if "OWNER" in name else name))
    with pytest.raises(fastmr.UsageError, match="cannot tell the partitions day=A and day=a apart"):
        write(rows_of("A"), tmp_path / "out", overwrite="partitions")
    assert (tmp_path / "out" / "_SUCCESS").exists()


def test_in_a_pipeline(tmp_path):
    def run(days, **options):
        with fastmr.Pipeline(tmp_path / "out", part_size="1MB", **QUICK) as pipeline:
            rows = pipeline.step(fastmr.Job(), fastmr.Items(rows_of(days)))
            options |= {"output_format": table("csv"), "partition_by": "day"}
            pipeline.write(fastmr.Job(), rows, tmp_path / "more", **options | {"overwrite": "partitions"})
            pipeline.finish(fastmr.Job(), rows, **options)

    run("a")
    run("b", overwrite="partitions")
    assert parts(tmp_path / "out") == parts(tmp_path / "more")
    with pytest.raises(fastmr.UsageError, match="already exists"):
        run("c")
    assert {name.split("/")[0] for name in parts(tmp_path / "out")} == {"day=a", "day=b"}


def test_the_flags(tmp_path):
    for word in "ab":
        (tmp_path / "in").write_text(f"{word} {word}\n")
        flags = "--output-format jsonl.gz:9 --partition-by key --part-size 1MB --overwrite-partitions --reducers 1"
        assert not main(["wordcount", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--inline", *flags.split()])
    found = {name: json.loads(gzip.decompress(data)) for name, data in parts(tmp_path / "out").items()}
    assert found == {f"key={word}/part-00000-00000.jsonl.gz": {"value": 2} for word in "ab"}


@pytest.mark.parametrize("format", ["csv.gz", "csv.bz2", "csv.lz4", "csv.zst", "parquet.zstd"])
def test_a_higher_level_gives_fewer_bytes(tmp_path, format):
    source = random.Random(1)
    words = [source.randbytes(4).hex() for _ in range(2000)]
    items = fastmr.Items([" ".join(source.choices(words, k=200)) for _ in range(200)])
    options = QUICK | {"reducers": 1}
    levels = "1", "19" if "zst" in format else "9"
    runs = [fastmr.Job().run(items, tmp_path / n, output_format=f"{format}:{n}", **options) for n in levels]
    assert runs[1].counters["output.bytes"] < runs[0].counters["output.bytes"]


@pytest.mark.parametrize("format", ["jsonl.gz", "parquet"])
def test_a_side_output_with_a_format(tmp_path, format):
    def mapper(index, number):
        if number % 2:
            with fastmr.context().side_output("rejected", format) as rejected:
                rejected.write("odd", number)
        yield index, 1 // (number - 5)

    fastmr.Job(mapper, total_order=True).run(fastmr.Items(range(8)), tmp_path / "out", skip_bad_records=1, **QUICK)
    input = READERS[format.partition(".")[0]](tmp_path / "out" / "_side" / "rejected-*")
    found = [row for _, row in fastmr.Job().collect(input, reducers=0, inline=True)]
    assert found == [{"key": "odd", "value": number} for number in (1, 3, 7)]
