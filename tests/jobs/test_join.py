import csv
import json
import random
import sqlite3
import subprocess
import sys
import tracemalloc
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastmr
from fastmr import jobs
from fastmr.jobs import joined_rows, key_index, shuffle_join
from fastmr.task import batch_reducing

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


def random_table(chance, path, rows, keys):
    """With a column of each kind that the file's format can hold."""
    cells = {"text": ["", "a,b", "é", None], "n": [1, -(2**40), None]}
    if path.suffix != ".csv":
        cells |= chance.choice([{"x": [0.5, None]}, {"flag": [True, False]}, {"tags": [[1], [], None]}])
    if path.suffix == ".parquet":
        cells |= chance.choice([{}, {"day": [date(2004, 12, 6), None], "price": [Decimal("1.50")]}])
    table = [{"id": chance.choice(keys)} | {name: chance.choice(of) for name, of in cells.items()} for _ in range(rows)]
    return save(path, table)


def contents(result):
    return [Path(part).read_bytes() for part in result.files]


def typed_rows(result):
    stored = fastmr.Pairs(result.files)
    return sorted(repr(pair) for split in stored.splits(1 << 30) for pair in stored.read(split))


@pytest.mark.parametrize("seed", range(16))
def test_batches_and_lookups_give_what_single_rows_give(join, tmp_path, monkeypatch, seed):
    chance, how = random.Random(seed), list(SQL)[seed % 4]
    for module, name, value in (batch_reducing, "BATCH_BYTES", 2000), (joined_rows, "PIECE_ROWS", 50):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(joined_rows, "PIECE_BYTES", 1500)
    spell = chance.choice([int, int, "k{}".format, lambda n: n / 2])
    kinds, sizes = chance.choices(["csv", "parquet", "parquet", "jsonl"], k=2), chance.sample([60, 900], 2)
    tables = [
        random_table(chance, tmp_path / f"{side}.{kind}", size, [None, *map(spell, range(20 * side, 20 * side + 50))])
        for side, (kind, size) in enumerate(zip(kinds, sizes, strict=True))
    ]
    settings = {"on": "id", "how": how, "overwrite": True, "fsync": False}
    monkeypatch.setattr("fastmr.jobs.lookup_join.LARGE_FACTOR", 1)
    lookup = join(*tables, output_format="pairs", split_size=4000, **settings)
    assert not lookup.counters.get("shuffle.records")
    looked_up = typed_rows(lookup)
    written = {"output_format": None if kinds[0] == kinds[1] else chance.choice(["csv", "jsonl"]), "reducers": 2}
    batched = contents(join(*tables, **written, **settings))

    monkeypatch.setattr(shuffle_join.Match, "batch", lambda self, groups: NotImplemented)
    monkeypatch.setattr("fastmr.jobs.tables.COLUMNAR", ())
    assert contents(join(*tables, **written, **settings)) == batched
    plain = join(*tables, reducers=2, output_format="pairs", **settings)
    assert typed_rows(plain) == looked_up
    assert plain.counters["join.matched_keys"] == lookup.counters["join.matched_keys"] > 0


def test_a_lookup_keeps_the_order_of_the_large_table(write, tmp_path):
    large = write("large.csv", "id,n\n" + "".join(f"{n % 3},{n}\n" for n in range(3000)))
    small = write("small.csv", "id,x\n2,a\n9,b\n0,c\n2,d\n")
    result = jobs.join(large, small, tmp_path / "out", on="id", how="right", split_size=5000)
    wanted = [(str(n), x) for n in range(3000) for x in {0: "c", 1: "", 2: "ad"}[n % 3]]
    assert [(row["n"], row["x"]) for row in load(result)] == [*wanted, ("", "b")]
    assert result.counters["join.matched_keys"] == 2
    assert not result.counters.get("shuffle.records")


@pytest.mark.parametrize("crowded", [False, True])
def test_the_key_index_agrees_with_a_dict(crowded):
    chance = random.Random(crowded)
    texts = ["".join(chance.choices("a\0é", k=chance.randrange(30))) for _ in range(3000)]
    texts += [start + "x" * 70 for start in ("a", "b" if crowded else "bb")]
    short = [text for text in texts if len(text.encode()) <= 12]
    for pool in texts, short, [*range(-1000, 1000), 2**63 - 1, -(2**63)], [""], [None]:
        known = [None, *pool[::2], *pool[-2:]]
        index = key_index.KeyIndex(pa.array(known, pa.array(pool[:1]).type if pool[0] is not None else pa.string()))
        assert pool is not texts or (index.hashes is None) == crowded
        asked = pa.array([None, None, *pool, *(texts if pool is short else ())], index.keys.type)[1:]
        assert index.find(asked).tolist() == [index.numbers.get(key, -1) for key in asked.to_pylist()]
        assert set(index.numbers) == set(known) - {None}


@pytest.mark.parametrize("reducers", [None, 1])
def test_unusual_arrow_types_pass_through(join, tmp_path, reducers):
    times = pa.array(np.array([1, 1000, 2], "M8[ns]"))
    views = pa.array([["a"], None, []], pa.list_(pa.string_view()))
    small = pa.table({"t": times[:2], "views": views[:2], "kind": pa.array(["p", "q"]).dictionary_encode()})
    large = pa.table({"t": times.take([2, 1, 0] + [2] * 20_000), "n": np.arange(20_003, dtype=np.int32)})
    pq.write_table(small, tmp_path / "small.parquet")
    pq.write_table(large, tmp_path / "large.parquet")
    result = join(tmp_path / "large.parquet", tmp_path / "small.parquet", on="t", reducers=reducers)
    assert bool(result.counters.get("shuffle.records")) == bool(reducers)
    joined = pq.read_table(result.files).sort_by("n")
    assert joined["t"].cast(pa.int64()).to_pylist() == [1000, 1]
    assert joined.drop_columns("t").to_pydict() == {"n": [1, 2], "views": [None, ["a"]], "kind": ["q", "p"]}


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("on", ["id", "year"])
@pytest.mark.parametrize("reducers", [None, 1])
def test_partition_folders_are_columns(join, write, tmp_path, kind, on, reducers):
    for year in 2023, 2024:
        (tmp_path / f"left/year={year}").mkdir(parents=True)
        save(tmp_path / f"left/year={year}/rows.{kind}", [{"id": str(year - 2022)}] * (1 if year == 2024 else 50))
    right = write("right.csv", f"{on},x\n{2024 if on == 'year' else 2},a\n")
    assert load(join(tmp_path / "left", right, on=on, reducers=reducers)) == [{"id": "2", "year": "2024", "x": "a"}]


@pytest.mark.parametrize("copies", [1, 200])
def test_typed_pairs_go_in_and_come_out(tmp_path, copies):
    def stored(name, rows):
        return fastmr.Job().run(fastmr.Items(rows), tmp_path / name, output_format="pairs", inline=True)

    left = stored("left", [{"id": (1, date.max), "at": (1, 2.5)}, {"id": 2, "at": {3}}] * copies)
    right = fastmr.Pairs(stored("right", [{"id": (1, date.max), "z": 1j}]).files)
    result = jobs.join(left, right, tmp_path / "out", on="id", output_format="pairs", inline=True)
    assert typed_rows(result) == [repr(((1, date.max), {"id": (1, date.max), "at": (1, 2.5), "z": 1j}))] * copies


def test_a_bad_row_is_skipped_once(join, write):
    large = write("large.csv", "id,n\n1,2,3\n" + "1,2\n" * 100)
    result = join(large, write("small.csv", "id,x\n1,a\n"), on="id", skip_bad_records=1)
    assert (result.counters["output.records"], result.counters["skipped.records"]) == (100, 1)


def test_the_command_leaves_the_spaces_after_commas_to_the_reader(write, tmp_path):
    tables = write("l.csv", "id, a\n1, x\n"), write("r.csv", "id, b\n1, y\n")
    command = [sys.executable, "-m", "fastmr", "join", *tables, "--on", "id", "-o", tmp_path / "out", "--inline"]
    subprocess.run(command, check=True)
    assert (tmp_path / "out/part-00000.csv").read_text() == "id,a,b\n1,x,y\n"
