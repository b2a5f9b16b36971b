import csv
import json
import random
import sqlite3
import tracemalloc
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastmr
from fastmr import jobs

SQL = {"inner": "JOIN", "left": "LEFT JOIN", "right": "RIGHT JOIN", "outer": "FULL JOIN"}


def save(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    return path


def load(result):
    rows = []
    for part in map(Path, result.files):
        if part.suffix == ".parquet":
            rows += pq.read_table(part).to_pylist()
        else:
            with part.open(newline="") as file:
                rows += csv.DictReader(file) if part.suffix == ".csv" else map(json.loads, file)
    return rows


def as_text(rows):
    return Counter(tuple("" if field is None else str(field) for field in row) for row in rows)


@pytest.fixture
def join(tmp_path):
    return lambda left, right, **options: jobs.join(left, right, tmp_path / "out", **{"inline": True, **options})


@pytest.mark.parametrize("how", SQL)
@pytest.mark.parametrize("kinds", ["csv csv", "jsonl jsonl", "parquet parquet", "csv parquet", "jsonl csv"])
def test_joins_match_sqlite(join, tmp_path, how, kinds):
    chance = random.Random(how + kinds)
    left = [{"id": chance.choice([None, 7, *range(100)]), "name": f'a,"{n}"\nb', "x": n} for n in range(250)]
    right = [{"y": n, "id": chance.choice([None, *[7] * 120, *range(50, 150)]), "name": f"é{n}"} for n in range(900)]
    database = sqlite3.connect(":memory:")
    database.executescript("CREATE TABLE l (id, name, x); CREATE TABLE r (y, id, name)")
    database.executemany("INSERT INTO l VALUES (:id, :name, :x)", left)
    database.executemany("INSERT INTO r VALUES (:y, :id, :name)", right)
    wanted = database.execute(f"SELECT id, l.name, x, y, r.name FROM l {SQL[how]} r USING (id)").fetchall()
    database.close()
    left_kind, right_kind = kinds.split()
    paths = save(tmp_path / f"l.{left_kind}", left), save(tmp_path / f"r.{right_kind}", right)
    result = join(*paths, on="id", how=how, reducers=3, split_size=4000, inline=how != "outer")
    rows = load(result)
    assert result.files[0].endswith(left_kind)
    assert {tuple(row) for row in rows} == {("id", "name", "x", "y", "name_right")}
    assert as_text(row.values() for row in rows) == as_text(wanted)


def test_a_hot_key_is_not_held_in_memory(join, write):
    rows = 20_000
    left = write("l.jsonl", '{"id": 1}\n')
    right = write("r.jsonl", "".join(f'{{"id": 1, "text": "{n:01000}"}}\n' for n in range(rows)))
    for tables in (left, right), (right, left):
        tracemalloc.start()
        try:
            result = join(*tables, on="id", overwrite=True, memory="2MB")
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert result.counters["output.records"] == rows
        assert peak < right.stat().st_size / 2


def test_sparse_json_and_equal_numbers(join, write):
    left = write("l.jsonl", '{"id": 1.0, "a": 1}\n{"id": 2, "a": 2}\n{"late": true}\n{"id": "1", "a": 3}\n')
    right = write("r.jsonl", '{"Key": 1, "late": 5}\n{"Key": NaN, "late": 6}\n')
    rows = load(join(left, right, on="id", right_on="key"))
    assert rows == [{"id": 1.0, "a": 1, "late": None, "late_right": 5}]


def test_a_table_without_rows_keeps_its_columns(join, write):
    result = join(write("l.csv", "id,a\n1,2\n"), write("r.csv", "id,b\n"), on="id", how="left", output_format="jsonl")
    assert load(result) == [{"id": "1", "a": "2", "b": None}]


def test_keys_spelled_differently_draw_a_warning(join, write, caplog):
    assert load(join(write("l.csv", "id,a\n7,1\n"), write("r.csv", "id,b\n7.0,2\n"), on="id")) == []
    assert "No key is in both tables" in caplog.text


def test_a_table_joins_itself(join, write):
    staff = write("staff.csv", "id,boss\n1,\n2,1\n")
    assert load(join(staff, staff, on="boss", right_on="id")) == [{"id": "2", "boss": "1", "boss_right": ""}]


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ('{"id": 1}', {"on": "di"}, r"no column 'di'.*\['id'\]"),
        ('{"id": 1}', {"on": "id", "how": "cross"}, "how must be"),
        ('{"id": [1]}', {"on": "id"}, "single value"),
        ("[1, 2]", {"on": "id"}, "object with named columns"),
    ],
)
def test_refusals(join, write, tmp_path, content, settings, message):
    table = write("t.jsonl", content)
    with pytest.raises(fastmr.Error, match=message):
        join(table, table, scratch=tmp_path / "scratch", **settings)
    assert not (tmp_path / "out" / "_SUCCESS").exists()
