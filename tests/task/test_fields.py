"""A reader leaves out only the fields that a mapper cannot read, and nothing shows that it did."""

import functools

import pytest
from support.reading import saved

import fastmr
from fastmr.task.fields import fields_read


class Counting:
    def __call__(self, offset, row):
        yield row["a"], 1

    def method(self, offset, row):
        yield row["b"], 1


class Static:
    __call__ = staticmethod(lambda offset, row, other=None: [(row, 1)])


def changing(offset, row):
    row["a"] = 1
    yield row["b"], 1


def rebinding(offset, row):
    row = row["a"]
    yield row["b"], 1


def branching(offset, row):
    total = 0
    for _ in range(2):
        if "c" not in row:
            total += row["a"]["inner"]
    yield row.get("b", total), row.get("d")


@pytest.mark.parametrize(
    ("mapper", "fields"),
    [
        (lambda offset, row: [(row["a"], row["b"])], "ab"),
        (lambda offset, row: [(offset, 1)], ""),
        (lambda offset, row: [(row.get("a", 0), row.get("b", []))], "ab"),
        (lambda offset, row: [((offset or row)["a"], 1)], "a"),
        (branching, "abcd"),
        (Counting(), "a"),
        (Counting().method, "b"),
    ],
)
def test_fields_that_are_read(mapper, fields):
    assert fields_read(mapper) == frozenset(fields)


@pytest.mark.parametrize(
    "mapper",
    [
        None,
        changing,
        rebinding,
        Static(),
        functools.partial(lambda extra, offset, row: [(row["a"], 1)], 1),
        lambda *pair: [pair],
        lambda offset, row: [(row["a"], row)],
        lambda offset, row: [(len(row), 1)],
        lambda offset, row: [(row[offset], 1)],
        lambda offset, row: [(row["a" if offset else "b"], 1)],
        lambda offset, row: [(row.get("a" + offset), 1)],
        lambda offset, row: [(row.get("a".upper()), 1)],
        lambda offset, row: [(row.get("a", row), 1)],
        lambda offset, row: [(max(row.get, "a"), 1)],
        lambda offset, row: [((offset or "a") in row, 1)],
        lambda offset, row: [(row in "a", 1)],
        lambda offset, row: [((row or offset)["a"], 1)],
        lambda offset, row: [(f"{row}", 1)],
        lambda offset, row: ((name, row[name]) for name in "ab"),
        lambda offset, row: [(str(locals()), 1)],
        lambda offset, row: [(eval("row"), 1)],
    ],
)
def test_any_other_use_needs_every_field(mapper):
    assert fields_read(mapper) is None


def tips(offset, row):
    yield row["name"], 1 / row["n"]


@pytest.mark.parametrize(
    ("source", "content"),
    [
        (fastmr.JsonLines, '{"name":"a","n":1,"x":0}\n{"name":"b","n":0,"x":77}\n{"name":"c","n":1,"x":tru}\n'),
        (functools.partial(fastmr.Csv, types={"n": int, "x": int}), "name,n,x\na,1,0\nb,0,77\nc,1,tru\n"),
    ],
)
def test_errors_and_skipped_records_are_those_of_whole_rows(tmp_path, source, content):
    path = saved(tmp_path, "in", content)
    fastmr.Job(tips).run(source(path), tmp_path / "out", skip_bad_records=2, inline=True)
    assert "'x': 77" in (tmp_path / "out" / "_skipped.jsonl").read_text()
    with pytest.raises(fastmr.InputError, match="tru"):
        list(fastmr.Job(lambda offset, row: [(row["name"], 1)]).collect(source(path), inline=True))


def test_a_subclass_that_reads_for_itself_gets_whole_rows(tmp_path):
    class Renaming(fastmr.JsonLines):
        def read(self, split):
            return ((offset, {"name": row["old"], "n": 1}) for offset, row in super().read(split))

    assert dict(fastmr.Job(tips).collect(Renaming(saved(tmp_path, "in", '{"old":"a"}')), inline=True)) == {"a": 1}
