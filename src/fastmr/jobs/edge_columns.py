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
from fastmr.jobs.arrays import Numbers, last_words, padded_text, take, to_arrow, to_numpy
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
    bounds, text = padded_text(lines, 24)
    starts, ends = bounds[:-1], bounds[1:]
    breaks = np.flatnonzero(text[bounds[0] : bounds[-1] + 2] - ord("0") > 9) + bounds[0]
    if len(breaks) == len(lines) + 2:  # one in each line, or the test below fails
        middles, stops = breaks[:-2], ends
    else:
        first = np.searchsorted(breaks, starts)
        middles, stops = breaks.take(first), np.minimum(breaks.take(first + 1), ends)
    if not ((starts < middles) & (middles + 1 < stops) & (text.take(middles) == ord(mark))).all():
        return None
    if not ((stops == ends) | (text.take(stops) == ord(mark))).all():
        return None
    numbers = [whole_numbers(text, starts, middles), whole_numbers(text, middles + 1, stops)]
    return None if any(each is None for each in numbers) else numbers


def whole_numbers(text: Numbers, starts: Numbers, stops: Numbers) -> pa.Array | None:
    """From stretches of digits. It adds up eight digits at a time, in pairs, then fours, then eights."""
    sizes = stops - starts
    if sizes.max() > 19 or ((sizes > 1) & (text.take(starts) == ord("0"))).any():
        return None
    numbers = np.zeros(len(sizes), np.uint64)
    for place, digits in enumerate(last_words(text, stops, sizes, 19)):
        digits = (digits & 0x0F0F0F0F0F0F0F0F) * (10 << 8 | 1) >> 8
        digits = (digits & 0x00FF00FF00FF00FF) * (100 << 16 | 1) >> 16
        numbers += ((digits & 0x0000FFFF0000FFFF) * (10_000 << 32 | 1) >> 32) * 10 ** (8 * place)
    return None if numbers.max() >> 63 else to_arrow(numbers.view(np.int64))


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
