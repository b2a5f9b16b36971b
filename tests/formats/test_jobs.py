"""Whole jobs over the formats."""

import gzip
import json
import lzma
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import fastmr_command, refusal
from support.reading import saved

import fastmr

SALES = [{"city": f"city\n{n % 7}", "units": n} for n in range(2000)]
TOTALS = [(f"city\n{c}", sum(range(c, 2000, 7))) for c in range(7)]
units = fastmr.Job(lambda _, row: [(row["city"], row["units"])], sum)


def sales_as(kind, path):
    if kind == "csv":
        path.write_text("city,units\n" + "".join('"{city}",{units}\n'.format(**sale) for sale in SALES))
        return fastmr.Csv(path, types={"units": int})
    if kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, SALES)))
        return fastmr.JsonLines(path)
    pq.write_table(pa.Table.from_pylist(SALES), path, row_group_size=200)
    return fastmr.Parquet(path)


def lines_of(result):
    return b"".join(Path(part).read_bytes() for part in result.files).decode().splitlines()


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_one_file_spreads_over_tasks(tmp_path, kind):
    def mapper(_, row):
        fastmr.counter(f"task {fastmr.context().task}").add()
        yield row["city"], row["units"]

    sales = sales_as(kind, tmp_path / "año [1]")
    result = fastmr.Job(mapper, sum).run(sales, tmp_path / "out", split_size=4000, output_format="pairs", workers=2)
    assert sum(name.startswith("task ") for name in result.counters) >= 4
    assert result.counters["map.input_records"] == len(SALES)
    assert list(fastmr.Job().collect(fastmr.Pairs(tmp_path / "out"), split_size=20, inline=True)) == TOTALS


def test_many_small_files_pack_into_few_tasks(tmp_path):
    for number in range(1500):
        saved(tmp_path, f"in/{number % 10}/{number}.txt", "line\n")
    tasks = dict(fastmr.Job(lambda *_: [(fastmr.context().task, 1)], sum).collect(tmp_path / "in", inline=True))
    assert sorted(tasks.values()) == [500, 1000]


@pytest.mark.parametrize("output_format", ["csv", "jsonl", "parquet", "csv.gz", "jsonl.zst", "parquet.zst"])
def test_output_opens_elsewhere_and_feeds_another_job(tmp_path, output_format):
    out = tmp_path / "out"
    late = fastmr.Job(units.mapper, sum, partitioner=lambda city, _: 1 + int(city[-1]) % 2)  # Part 0 is empty.
    result = late.run(sales_as("jsonl", tmp_path / "in"), out, reducers=3, output_format=output_format, inline=True)
    rows = duckdb.sql(f"select key, value::int from '{out}/part-*{''.join(Path(result.files[0]).suffixes)}' order by 1")
    assert rows.fetchall() == TOTALS
    again = fastmr.Job(lambda _, row: [(row["key"], int(row["value"]))])
    assert list(again.collect(result, inline=True)) == TOTALS
    pd = pytest.importorskip("pandas")
    if output_format.startswith("parquet"):
        frame = pd.read_parquet(out)
    elif output_format == "jsonl.zst":  # pandas needs another package for zstd.
        frame = pd.concat(pd.read_json(pa.input_stream(part), lines=True) for part in result.files)
    else:
        read = pd.read_csv if "csv" in output_format else lambda part: pd.read_json(part, lines=True)
        frame = pd.concat(map(read, result.files))
    assert sorted(zip(frame["key"], frame["value"], strict=True)) == TOTALS


def test_parquet_parts_share_one_schema(tmp_path):
    job = fastmr.Job(partitioner=lambda index, _: index)
    result = job.run(fastmr.Items([1, None, 2.5]), tmp_path / "out", reducers=4, output_format="parquet", inline=True)
    assert {pq.read_schema(part).field("value").type for part in result.files} == {pa.float64()}
    assert pq.read_table(tmp_path / "out")["value"].to_pylist() == [1.0, None, 2.5]
    with pytest.raises(fastmr.Error, match="do not fit one type"):
        job.run(fastmr.Items([1, "one"]), tmp_path / "mixed", reducers=2, output_format="parquet", inline=True)
    assert not (tmp_path / "mixed" / "_SUCCESS").exists()


def test_one_truncated_file_among_three_fails_the_job_by_name(tmp_path):
    for name, end in [("a.gz", None), ("b.gz", -9), ("c.gz", None)]:
        saved(tmp_path, f"in/{name}", gzip.compress(b"some words\n" * 1000)[:end])
    message = refusal("wordcount", tmp_path / "in", "-o", tmp_path / "out", "--skip-bad-records", 5, "--quiet")
    assert "b.gz is cut short" in message
    assert not (tmp_path / "out" / "_SUCCESS").exists()


def test_the_commands_read_compressed_files_and_standard_input(tmp_path):
    packed = saved(tmp_path, "in.xz", lzma.compress(b"pear\napple\r\n"))
    assert fastmr_command("grep", "p.a", packed).stdout == b"pear\n"
    fastmr_command("sort", packed, "-", "-o", tmp_path / "out", "--reducers", 1, input=b"fig")
    assert (tmp_path / "out" / "part-00000").read_bytes() == b"apple\r\nfig\npear\n"


def test_a_huge_file_with_no_line_end_is_refused(tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(5 << 30)
    assert "max_record_size" in refusal("wordcount", tmp_path / "huge", "-o", tmp_path / "out", "--quiet")


def test_a_users_own_input_and_output(tmp_path):
    class Squares(fastmr.Input):
        def splits(self, split_size):
            return [fastmr.Split(start=start) for start in (0, 2)]

        def read(self, split):
            return ((n, n * n) for n in range(split.start, split.start + 2))

    class Equations(fastmr.Output):
        suffix = ".eq"

        def open(self, stream):
            class Writer:
                def write(self, key, value):
                    stream.write(f"{key}^2={value}\n".encode())

                def close(self):
                    stream.write(b"end\n")

            return Writer()

    result = fastmr.Job().run(Squares(), tmp_path / "out", reducers=0, output_format=Equations(), workers=2)
    assert [Path(part).name for part in result.files] == ["part-00000.eq", "part-00001.eq"]
    assert lines_of(result) == ["0^2=0", "1^2=1", "end", "2^2=4", "3^2=9", "end"]
