import json
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq
import pytest

import fastmr


class Visit(NamedTuple):
    day: str
    pages: int


@dataclass
class Stay:
    day: str
    pages: int


def content(result):
    return "".join(Path(part).read_text() for part in result.files)


@pytest.mark.parametrize("kind", [Visit, Stay, dict])
def test_an_item_is_a_row(items, tmp_path, kind):
    rows = [{"day": "mon", "pages": 1}, {"day": "tue", "pages": 2}]
    dataset = items([kind(**row) for row in rows])
    assert list(map(json.loads, content(dataset.write(tmp_path / "j", "jsonl")).splitlines())) == rows
    assert content(dataset.write(tmp_path / "c", "csv")) == "day,pages\nmon,1\ntue,2\n"
    dataset.write(tmp_path / "p", "parquet", partition_by="day")
    assert pq.read_table(tmp_path / "p").to_pylist() == rows


def test_a_column_that_only_a_late_row_has_is_kept(items, tmp_path):
    items([{"a": 1}, {"a": 2}, {"b": 3, "a": 4}], 1).write(tmp_path / "out", "parquet.zstd")
    assert pq.read_table(tmp_path / "out").to_pydict() == {"a": [1, 2, 4], "b": [None, None, 3]}


def test_other_items(items, tmp_path):
    assert content(items(["a", ("k", 1), {"b": 2}]).write(tmp_path / "text")) == 'a\nk\t1\n{"b":2}\n'
    assert content(items([("k", 1)]).write(tmp_path / "pairs", "csv")) == "key,value\nk,1\n"
    assert content(items([7]).write(tmp_path / "alone", "csv")) == "value\n7\n"
    named = fastmr.CsvOutput(key=None, value=["x", "y"], delimiter=";")
    assert content(items([(1, 2)]).write(tmp_path / "named", named)) == "x;y\n1;2\n"
    assert items([]).write(tmp_path / "empty", "parquet").counters.get("output.records", 0) == 0


@pytest.mark.parametrize("in_session", [False, True])
def test_the_output_has_what_every_round_skipped_counted_and_set_aside(inline, tmp_path, in_session):
    def parsed(text):
        fastmr.counter("parsed").add()
        fastmr.context().side_output("seen").write(text.encode())
        return int(text), 1

    source = fastmr.Items(["1", "x", "2", "1"], per_task=4)
    read = inline.read(source) if in_session else fastmr.read(source, inline=True)
    dataset = read.map(parsed).reduce_by_key(operator.add).sort(operator.itemgetter(1))
    for output in tmp_path / "first", tmp_path / "second":
        result = dataset.write(output, skip_bad_records=1)
        assert content(result) == "2\t1\n1\t2\n"
        assert (result.counters["parsed"], result.counters["skipped.records"]) == (3, 1)
        assert [json.loads(line)["content"] for line in (output / "_skipped.jsonl").read_text().splitlines()] == ["x"]
        assert [path.read_text() for path in (output / "_side").iterdir()] == ["121"]
    with pytest.raises(fastmr.UsageError, match="overwrite"):
        dataset.write(output, skip_bad_records=1)
    assert content(read.write(output, overwrite=True)) == "1\nx\n2\n1\n"


def test_resume_goes_on_after_the_finished_rounds(tmp_path):
    calls, broken = tmp_path / "calls", tmp_path / "broken"

    def noted(n):
        with open(calls, "a") as file:
            file.write(".")
        return n % 2, n

    def checked(pair):
        assert not broken.exists()
        return pair

    start = fastmr.read(fastmr.Items(range(6)), inline=True, resume=True)
    broken.touch()
    with pytest.raises(fastmr.JobError):
        start.map(noted).reduce_by_key(max).sort(reverse=True).map(checked).write(tmp_path / "out")
    broken.unlink()
    result = start.map(noted).reduce_by_key(max).sort(reverse=True).map(checked).write(tmp_path / "out")
    assert (content(result), calls.read_text()) == ("1\t5\n0\t4\n", "." * 6)
    assert [round["name"] for round in result.report["rounds"]] == ["map, reduce_by_key", "sort, map, write"]
