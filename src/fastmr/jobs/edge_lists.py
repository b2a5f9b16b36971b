"""Reads graphs from edge lists as they are published, for the graph jobs.

A vertex is an int if it is spelled as a plain whole number, and otherwise its text, so `7` and `007` stay apart.
Numbers come before names, as they do among keys.
"""

import csv
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import fastmr

if TYPE_CHECKING:
    import pyarrow as pa

Vertex = Any  # from an edge list, an int or a str
Line = tuple[int, str]
Edge = tuple[Vertex, Vertex]

NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,99})(?:\.0)?")
NUMBERED_EDGE = re.compile(rf" *{NUMBER.pattern}(?: *[,;\t] *| +){NUMBER.pattern}(?:[\s,;]|$)")
NOUN = "[ _-]?(node|vertex|url|page)?[ _-]?(id)?"
SOURCE = re.compile(f"(source|src|from|start){NOUN}|(node|vertex|id)[ _-]?[1a]", re.IGNORECASE)
TARGET = re.compile(f"(target|dst|dest|destination|to|end){NOUN}|(node|vertex|id)[ _-]?[2b]", re.IGNORECASE)
REMARK = re.compile(r"\s(#|\{.*:|\{\}).*")  # A trailing comment, or the attributes that NetworkX writes.
NO_DATA = re.compile(r"\s*[#%][^\r]*\r*$|[\s,;]*$|sep=[,;\t]\r*$")  # The last is Excel's hint at the delimiter.
HEAD_ROWS = 100
HEAD_BYTES = 1 << 16


class EdgeList(fastmr.Text):
    """Lines of `source target`, split by spaces, tabs, commas or semicolons. Further columns are ignored.

    Lines that start with `#` or `%` are comments. `header` says whether each file's first row names the columns; by
    default it does if it has usual names, such as `source,target`. The other settings are those of `Text`.
    A record is (byte offset, the row's first two fields).
    """

    def __init__(self, paths: Any, *, header: bool | None = None, **settings: Any) -> None:
        super().__init__(paths, **settings)
        self.header = header

    def splits(self, split_size: int) -> Iterator[fastmr.Split]:
        return super().splits(max(split_size, HEAD_BYTES))  # Opening comments and header stay in the first split.

    def read(self, split: fastmr.Split) -> Iterator[tuple[int, list[Vertex]]]:
        lines = iter(super().read(split))
        opening = list(islice(lines, 1))
        rows = data_rows(chain(opening, lines))
        head = list(islice(rows, HEAD_ROWS))
        delimiter, start = self._layout(split, opening, head)
        for offset, row in chain(head, rows):
            if offset >= start:
                yield offset, first_fields(row, delimiter)

    def batches(self, split: fastmr.Split) -> Iterator["pa.RecordBatch"]:
        """The columns `offset` and `line`, from the first edge on. The schema's metadata has the `delimiter`."""
        blocks = super().batches(split)
        held, head, opening = [], list[Line](), list[Line]()
        while len(head) < HEAD_ROWS and (lines := next(blocks, None)) is not None:
            opening = opening or list(islice(numbered_lines(lines), 1))
            if rows := list(islice(data_rows(numbered_lines(lines)), HEAD_ROWS - len(head))):
                head += rows
                held.append(lines)
        delimiter, start = self._layout(split, opening, head)
        for lines in chain(held, blocks):
            first = bisect_left(lines["offset"], start, key=lambda offset: offset.as_py())
            if first < lines.num_rows:
                yield lines[first:].replace_schema_metadata({"delimiter": delimiter or ""})

    def _layout(self, split: fastmr.Split, opening: list[Line], head: list[Line]) -> tuple[str | None, int]:
        """From the split's first line and first rows of data: the delimiter, and the offset where edges start."""
        if any("\r" in row.strip() for _, row in head):
            raise fastmr.InputError(f"{split.path} ends its lines with CR alone. Save it with LF or CRLF.")
        delimiter = next((mark for mark in "\t;," if all(mark in REMARK.sub("", row) for _, row in head)), None)
        if not head:
            return delimiter, 0
        if split.start == 0:
            sizes_first = opening[0][1].startswith("%%MatrixMarket")
            if sizes_first or self._has_header(split.path, [fields(row, delimiter) for _, row in head]):
                return delimiter, head[0][0] + 1
        return delimiter, head[0][0]

    def _has_header(self, path: str, rows: list[list[Vertex]]) -> bool:
        if self.header is not None:
            return self.header
        roles = [
            "source" if SOURCE.fullmatch(str(x)) else "target" if TARGET.fullmatch(str(x)) else "" for x in rows[0]
        ]
        header = "source" in roles and "target" in roles
        if header and roles[:2] != ["source", "target"]:
            raise fastmr.InputError(
                f"{path} has the columns {rows[0]}, but an edge list starts with source and target. Reorder them, "
                "or take the first two as they are with --header (EdgeList(..., header=True))."
            )
        named = [all(isinstance(field, str) for field in row[:2]) for row in rows[header:]]
        if named and named[0] and not any(named[3:] or named[-1:]):
            raise fastmr.InputError(
                f"{path} starts with the names {repr(rows[header])[:100]} but goes on with numbers. Put # before a "
                "title. For a header, use --header (EdgeList(..., header=True)); for an edge, use --no-header."
            )
        return header


def numbered_lines(lines: "pa.RecordBatch") -> Iterator[Line]:
    for start in range(0, lines.num_rows, 1024):
        yield from zip(*(column.to_pylist() for column in lines.slice(start, 1024).columns), strict=True)


def data_rows(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if not NO_DATA.match(line[1]))


def first_fields(row: str, delimiter: str | None) -> list[Vertex]:
    edge = NUMBERED_EDGE.match(row)
    return [int(edge[1]), int(edge[2])] if edge else fields(row, delimiter)[:2]


def fields(row: str, delimiter: str | None) -> list[Vertex]:
    """Split a row by the file's delimiter. In a file without one, try tabs, then spaces, then the others."""
    row = row if delimiter else REMARK.sub("", row).strip()
    for mark in delimiter or "\t ;,":
        if '"' in row and "\r" not in row and len(row) < csv.field_size_limit():
            parts = next(csv.reader([row], delimiter=mark, skipinitialspace=True))
        else:
            parts = row.split(None if mark == " " else mark)
        if len(parts) > 1:
            break
    return [int(number[1]) if (number := NUMBER.fullmatch(part)) else part for part in map(str.strip, parts)]


def checked_edge(row: list[Vertex]) -> list[Vertex]:
    if len(row) < 2 or "" in row:
        raise fastmr.InputError(
            f"An edge needs two vertices, but this row starts with {repr(row)[:100]}. Put # before a comment or "
            "title. A list of lone vertices goes in --vertices (vertices=)."
        )
    return row


def graph_inputs(edges: Any, *, edge: Callable[[Vertex, Vertex], Any]) -> list[fastmr.Mapped]:
    """A job's input, with `edge(source, target)` as the mapper of each edge."""
    return [fastmr.Mapped(edge_list(edges), lambda offset, row: edge(*checked_edge(row)))]


def edge_list(paths: Any) -> EdgeList:
    return paths if isinstance(paths, EdgeList) else EdgeList(paths)
