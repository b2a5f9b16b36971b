"""Reads graphs from edge lists as they are published, for the graph jobs.

A vertex is an int if it is spelled as one, and otherwise its text, so every vertex is written back as it was read.
Numbers come before names, as they do among keys.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

import fastmr

Vertex = Any  # int or str
Edge = tuple[Vertex, Vertex]

NUMBER = re.compile(r"0|-?[1-9][0-9]{0,99}")
NUMBERED_EDGE = re.compile(rf" *({NUMBER.pattern})(?: *[,;\t] *| +)({NUMBER.pattern})(?:[\s,;]|$)")
COLUMN_NAME = re.compile(
    r"((source|target|src|dst|dest|destination|from|to|start|end)[ _-]?(node|vertex|url|page)?[ _-]?(id)?"
    r"|(node|vertex|id)[ _-]?[12ab])",
    re.IGNORECASE,
)
REMARK = re.compile(r"\s[#{].*")  # A trailing comment, or the attributes that NetworkX writes.
NO_DATA = re.compile(r'"?\s*[#%]|[\s,;]*$')
DELIMITERS = "\t;,"
HEAD_ROWS = 100
HEAD_BYTES = 1 << 16


class EdgeList(fastmr.Text):
    """Lines of `source target`, split by spaces, tabs, commas or semicolons. Further columns are ignored.

    Lines that start with `#` or `%` are comments. `header` says whether each file's first row names the columns; by
    default it does if it has usual names, such as `source,target`. The other settings are those of `Text`.
    A record is (byte offset, the row's fields).
    """

    def __init__(self, paths: Any, *, header: bool | None = None, **settings: Any) -> None:
        super().__init__(paths, **settings)
        self.header = header

    def splits(self, split_size: int) -> Iterable[fastmr.Split]:
        return super().splits(max(split_size, HEAD_BYTES))  # Opening comments and header stay in the first split.

    def read(self, split: fastmr.Split) -> Iterator[tuple[int, list[Vertex]]]:
        lines = iter(super().read(split))
        opening = list(islice(lines, 1))
        rows = (row for row in chain(opening, lines) if not NO_DATA.match(row[1]))
        head = list(islice(rows, HEAD_ROWS))
        delimiter = next((mark for mark in DELIMITERS if all(mark in REMARK.sub("", row) for _, row in head)), None)
        if head and split.start == 0:
            sizes_first = opening[0][1].startswith("%%MatrixMarket")
            if sizes_first or self._has_header(split.path, [fields(row, delimiter)[:2] for _, row in head]):
                del head[0]
        for offset, row in chain(head, rows):
            edge = NUMBERED_EDGE.match(row)
            yield offset, [int(edge[1]), int(edge[2])] if edge else fields(row, delimiter)

    def _has_header(self, path: str, rows: list[list[Vertex]]) -> bool:
        if self.header is not None:
            return self.header
        named = [all(isinstance(field, str) for field in row) for row in rows]
        if named[0] and all(COLUMN_NAME.fullmatch(field) for field in rows[0]):
            return True
        if named[0] and not any(named[3:] or named[-1:]):
            raise fastmr.InputError(
                f"{path} starts with the names {rows[0]} but goes on with numbers. If that row is a header, use "
                "--header (EdgeList(..., header=True)); if it is an edge, use --no-header; put # before a title."
            )
        return False


def fields(row: str, delimiter: str | None) -> list[Vertex]:
    """Split a row by the file's delimiter. In a file without one, split by tabs, then spaces, then any other."""
    row = REMARK.sub("", row) if delimiter is None else row
    for mark in delimiter or "\t ;,":
        text = row.strip() if mark == " " else row
        parts = next(csv.reader([text], delimiter=mark, skipinitialspace=True))
        if len(parts) > 1:
            break
    return [int(part) if NUMBER.fullmatch(part) else part for part in map(str.strip, parts)]


def precedes(one: Vertex, other: Vertex) -> Any:
    return one < other if type(one) is type(other) else type(one) is int


def graph_inputs(
    edges: Any, vertices: Any = None, *, edge: Callable[[Vertex, Vertex], Any], vertex: Any = None
) -> list[fastmr.Mapped]:
    """A job's input, with `edge(source, target)` as the mapper of each edge and `vertex(name)` of each vertex."""

    def on_edge(offset: int, row: list[Vertex]) -> Any:
        if len(row) < 2 or row[0] == "" or row[1] == "":
            raise fastmr.InputError(
                f"An edge needs two vertices, but this row has {repr(row)[:100]}. Put # before a comment or title. "
                "A list of lone vertices goes in --vertices (vertices=)."
            )
        return edge(row[0], row[1])

    inputs = [fastmr.Mapped(edge_list(edges), on_edge)]
    if vertices is not None:
        inputs.append(fastmr.Mapped(edge_list(vertices), lambda offset, row: vertex(row[0])))
    return inputs


def edge_list(paths: Any) -> EdgeList:
    return paths if isinstance(paths, EdgeList) else EdgeList(paths)
