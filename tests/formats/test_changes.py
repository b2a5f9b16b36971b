"""An input that changes, vanishes or is a copy, between planning and the end of a task."""

import io
import os
import time
from contextvars import copy_context

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from support.reading import saved

import fastmr
from fastmr.errors import UnreadableInput
from fastmr.formats import hooks
from fastmr.formats.listing import list_files

OLD = b"old 00000\n" * 20_000
MIDDLE = OLD[:100_000] + b"new" + OLD[100_003:]


def lines(input, splits):
    return [line for split in splits for part in input._parts(split) for _, line in input.read(part)]


def replace(path, content):
    time.sleep(0.02)  # File times move in ticks.
    os.rename(saved(path.parent, "next", content), path)


def rewrite(path, content):
    time.sleep(0.02)
    path.write_bytes(content)


@pytest.mark.parametrize("filesystem", [None, fs.LocalFileSystem()], ids=["disk", "store"])
@pytest.mark.parametrize("change", [replace, rewrite])
@pytest.mark.parametrize("content", [MIDDLE, OLD[:-10], b"new 00000\n" * 30_000], ids=["same size", "less", "more"])
def test_a_file_that_changes_between_its_splits(tmp_path, change, content, filesystem):
    path = saved(tmp_path, "in", OLD)
    text = fastmr.Text(path, filesystem=filesystem)
    first, *rest = text.splits(50_000)
    assert len(lines(text, [first])) == 5000
    change(path, content)
    with pytest.raises(fastmr.InputError, match=r"in has \w+ since the job started"):
        lines(text, rest)


@pytest.mark.parametrize("split_size", [150_000, 1 << 20])
def test_a_file_that_is_rewritten_while_it_is_read(tmp_path, split_size):
    text = fastmr.Text(path := saved(tmp_path, "in", OLD))
    parts = text._parts(next(text.splits(split_size)))
    next(parts)
    rewrite(path, MIDDLE)
    with pytest.raises(fastmr.InputError, match="has changed"):
        next(parts)


def test_parquet_that_is_replaced(tmp_path):
    pq.write_table(pa.table({"n": range(1000)}), path := tmp_path / "in", row_group_size=100)
    table = fastmr.Parquet(path)
    splits = list(table.splits(1000))
    pq.write_table(pa.table({"n": range(2000)}), path, row_group_size=100)
    with pytest.raises(fastmr.InputError, match="has changed"):
        lines(table, splits[1:])


def test_a_file_of_one_split_is_read_whole_as_it_is_now(tmp_path):
    text = fastmr.Text(path := saved(tmp_path, "in", "old\n"))
    splits = list(text.splits(100))
    replace(path, "new\nand longer\n")
    assert lines(text, splits) == ["new", "and longer"]


def test_a_log_that_grows_is_read_as_far_as_it_was_listed(tmp_path):
    text = fastmr.Text(path := saved(tmp_path, "in", OLD))
    splits = list(text.splits(50_000))
    with path.open("ab") as log:
        log.write(b"more\n")
    assert lines(text, splits) == ["old 00000"] * 20_000


def test_a_copy_with_another_time_is_the_same_file(tmp_path):
    text = fastmr.Text(saved(tmp_path, "in", OLD))
    text._use(file._replace(modified=1) for file in list_files([str(tmp_path)]))
    assert len(lines(text, text.splits(50_000))) == 20_000


def test_a_file_that_is_streamed_from_another_host(tmp_path):
    text = fastmr.Text(path := saved(tmp_path, "in", OLD))
    splits, context = list(text.splits(50_000)), copy_context()
    path.unlink()
    context.run(hooks.open_input.set, lambda path: io.BufferedReader(io.BytesIO(OLD)))
    assert len(context.run(lines, text, splits)) == 20_000
    context.run(hooks.open_input.set, lambda path: io.BufferedReader(io.BytesIO(OLD.replace(b"old", b"new"))))
    with pytest.raises(fastmr.InputError, match="has changed"):
        context.run(lines, text, splits)


@pytest.mark.parametrize("kind", ["Text", "Csv", "JsonLines", "Parquet", "Pairs", "Records", "WholeFiles"])
@pytest.mark.parametrize("name", ["in", "in.gz", "in.zip"])
def test_a_file_that_this_host_lacks_may_be_tried_elsewhere(tmp_path, kind, name):
    input = getattr(fastmr, kind)(path := saved(tmp_path, name, bytes(1000)))
    input._list()
    path.unlink()
    splits = list(input.splits(500))
    with pytest.raises(UnreadableInput, match="cannot be opened"):
        lines(input, splits)
