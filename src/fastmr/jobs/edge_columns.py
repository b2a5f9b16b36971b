"""The input of a graph job, a column at a time where that is possible.

A batch of an edge list is split as a whole if all its lines are plain numbers, or all plain names. Any other is parsed
line by line, with the same result.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import fastmr
from fastmr.jobs.arrays import string_bounds, take, to_arrow, to_numpy
from fastmr.jobs.edge_lists import Edge, Vertex, checked_edge, data_rows, edge_list, first_fields, numbered_lines
from fastmr.jobs.file_kinds import holds_pairs

PLAIN_TYPES = (pa.int64(), pa.string(), pa.binary())
"""Vertices that Arrow compares as Python does, and gives back unchanged."""
LETTER = r'[^\pZ\p{Cc}",;]'
NAME = r'(?:[-.0-9]+[^\pZ\p{Cc}",;0-9.-]|[^\pZ\p{Cc}",;0-9.#%{-])' + f"{LETTER}*"

Link = Callable[[Any, Any], Iterable[Edge]]


def graph_columns(edges: Any, vertices: Any, *, link: Link, lone: Callable[[Vertex], Edge]) -> list[fastmr.Mapped]:
    """`link(source, target)` gives the pairs for an edge, or the columns for two columns. `lone` gives a vertex's."""
    if holds_pairs(edges):
        inputs = [fastmr.Mapped(edges, partial(link_pair, link))]
    else:
        inputs = [fastmr.Mapped(edge_list(edges), batch_mapper=partial(link_lines, link))]
    if holds_pairs(vertices):
        inputs.append(fastmr.Mapped(vertices, lambda vertex, _: [lone(vertex)]))
    elif vertices is not None:
        inputs.append(fastmr.Mapped(edge_list(vertices), lambda _, row: [lone(row[0])]))
    return inputs


def link_pair(link: Link, source: Vertex, target: Vertex) -> Iterable[Edge]:
    if source is None or target is None:
        raise fastmr.InputError(f"An edge needs two vertices, but this pair is {repr((source, target))[:100]}.")
    return link(source, target)


def link_lines(link: Link, lines: pa.RecordBatch) -> Iterator[Edge]:
    delimiter = lines.schema.metadata[b"delimiter"].decode() or None
    if ends := split_numbers(lines["line"], delimiter or " ") or split_names(lines["line"], delimiter):
        yield from link(*ends)
    elif edges := [checked_edge(first_fields(row, delimiter)) for _, row in data_rows(numbered_lines(lines))]:
        yield from link([source for source, _ in edges], [target for _, target in edges])


def split_numbers(lines: pa.StringArray, mark: str) -> list[Any] | None:
    """None unless each line starts with two numbers that fit in 64 bits, and have no sign or leading zero."""
    bounds = string_bounds(lines)
    starts, ends = bounds[:-1] - bounds[0], bounds[1:] - bounds[0]
    text = np.append(np.frombuffer(lines.buffers()[2], np.uint8)[bounds[0] : bounds[-1]], np.zeros(2, np.uint8))
    breaks = np.flatnonzero(text - ord("0") > 9)
    first = np.arange(len(lines)) if len(breaks) == len(lines) + 2 else np.searchsorted(breaks, starts)
    middles, stops = breaks[first], np.minimum(breaks[first + 1], ends)
    if not ((starts < middles) & (middles + 1 < stops) & (text[middles] == ord(mark))).all():
        return None
    if not ((stops == ends) | (text[stops] == ord(mark))).all():
        return None
    numbers = []
    for start, stop in (starts, middles), (middles + 1, stops):
        if (stop - start)[text[start] == ord("0")].max(initial=1) > 1:
            return None
        # Every second string of this array is a number. The text between those counts as null.
        offsets = np.stack([start, stop], axis=1, dtype=np.int32)
        buffers = [pa.py_buffer(part) for part in (b"\x55" * (len(lines) // 4 + 1), offsets, text)]
        try:
            parsed = pa.Array.from_buffers(pa.string(), offsets.size - 1, buffers).cast(pa.int64())
        except pa.ArrowInvalid:
            return None
        numbers.append(to_arrow(np.frombuffer(parsed.buffers()[1], np.int64, len(parsed))[::2]))
    return numbers


def split_names(lines: pa.StringArray, delimiter: str | None) -> list[Any] | None:
    """None unless each line starts with two names that have no quote, and no white space but spaces between words."""
    mark = delimiter or " "
    name, further = (f"{NAME}(?: +{LETTER}+)*", '[^"]*') if delimiter else (NAME, r'[^"\t]*')
    if not pc.all(pc.match_substring_regex(lines, f"^{name}{mark}{name}(?:{mark}{further})?$")).as_py():
        return None
    fields = pc.split_pattern(lines, mark, max_splits=2)
    return [take(fields.values, to_numpy(fields.offsets)[:-1] + place) for place in (0, 1)]


def distinct(vertices: Any) -> Any:
    """An array without its repeats. Anything else stays as it is."""
    return vertices.unique() if isinstance(vertices, pa.Array) else vertices
