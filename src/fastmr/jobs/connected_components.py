"""Connected components by large-star and small-star (Kiveris and others, 2014).

Each round moves edges towards early vertices and keeps every component connected, until each is a star around its
first vertex. The rounds grow with the logarithm of the graph's size, whatever its diameter. Neighbours arrive sorted,
so the first is the smallest and repeats are adjacent: no reducer holds a component, or a large neighbourhood.

Each operation is written twice: for a batch of vertices, and for one. The second takes hubs, and any type of vertex.
For large-star a vertex is among its own neighbours, and its place there tells the earlier ones from the later.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import fastmr
from fastmr.jobs.arrays import Numbers, owners, take, to_numpy
from fastmr.jobs.edge_columns import PLAIN_TYPES, distinct, graph_columns
from fastmr.jobs.edge_lists import Edge, Vertex


def link(one: Any, other: Any) -> Iterable[Edge]:
    return (one, other), (other, one), (distinct(one),) * 2, (distinct(other),) * 2


def large_star(vertex: Vertex, neighbours: Iterator[Vertex]) -> Iterator[Edge]:
    """Link each later neighbour to the first vertex of the neighbourhood, and that to itself if it is the vertex."""
    own_place = None
    for place, (neighbour, _) in enumerate(groupby(neighbours)):
        if place == 0:
            first = neighbour
        if neighbour == vertex:
            own_place = place
        if own_place is not None and (place > own_place or place == 0):
            yield neighbour, first
    if own_place is None:
        raise fastmr.InputError(f"A vertex must be equal to itself, unlike {repr(vertex)[:100]}.")
    if own_place > 0 and place > 1:  # Neither the centre of a star nor one of its points.
        fastmr.counter("components.unsettled").add()


def small_star(vertex: Vertex, earlier: Iterator[Vertex]) -> Iterator[Edge]:
    """Link the vertex, and each earlier neighbour, to the first of them."""
    neighbours = (neighbour for neighbour, _ in groupby(earlier))
    first = next(neighbours)
    yield from ((vertex, vertex), (vertex, first), (first, vertex))
    for neighbour in neighbours:
        yield from ((neighbour, first), (first, neighbour))


class Neighbourhoods:
    """A batch's neighbours without repeats. For each: the row of its vertex, and its place in the neighbourhood."""

    def __init__(self, groups: pa.RecordBatch) -> None:
        self.vertices, values, rows = groups["key"], groups["values"].values, owners(groups["values"])
        new = np.append(True, (rows[1:] != rows[:-1]) | to_numpy(pc.not_equal(values[1:], values[:-1])))
        self.neighbours, self.rows = take(values, np.flatnonzero(new)), rows[new]
        self.sizes = np.bincount(self.rows)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.places = np.arange(len(self.rows)) - self.starts[self.rows]

    def linked_to_first(self, chosen: Numbers) -> Edge:
        return take(self.neighbours, np.flatnonzero(chosen)), take(self.neighbours, self.starts[self.rows[chosen]])


def is_plain(groups: pa.RecordBatch) -> bool:
    return groups["key"].type in PLAIN_TYPES and groups["values"].type.value_type == groups["key"].type


def large_stars(groups: pa.RecordBatch) -> Any:
    if not is_plain(groups):
        return NotImplemented
    around = Neighbourhoods(groups)
    own_places = around.places[to_numpy(pc.equal(around.neighbours, take(around.vertices, around.rows)))]
    fastmr.counter("components.unsettled").add(int(np.sum((own_places > 0) & (around.sizes > 2))))
    own_places = own_places[around.rows]
    return around.linked_to_first((around.places > own_places) | (own_places == 0))


def small_stars(groups: pa.RecordBatch) -> Any:
    if not is_plain(groups):
        return NotImplemented
    around = Neighbourhoods(groups)
    own = around.vertices, take(around.neighbours, around.starts)
    others = around.linked_to_first(around.places > 0)
    return iter([(around.vertices,) * 2, own, own[::-1], others, others[::-1]])


LARGE_STAR = fastmr.Job(None, large_star, batch_reducer=large_stars, sort_values=True, name="large-star")
SMALL_STAR = fastmr.Job(None, small_star, batch_reducer=small_stars, sort_values=True, name="small-star")


def stars(pipeline: fastmr.Pipeline, graph: Any) -> fastmr.Result:
    """(vertex, smallest vertex of its component), from each edge in both directions and each vertex with itself."""
    while True:
        graph = pipeline.step(LARGE_STAR, graph)
        if not graph.counters.get("components.unsettled"):
            return graph  # type: ignore[no-any-return]
        graph = pipeline.step(SMALL_STAR, graph)


def components(edges: Any, output: Any, *, vertices: Any = None, **options: Any) -> fastmr.Result:
    """Write (vertex, smallest vertex of its component). The direction of an edge does not matter.

    `edges` names edge lists, or is a `Result` or `Pairs` of (source, target).
    `vertices` names files with one vertex a line, or has vertices as its keys, for those that have no edge.
    """
    with fastmr.Pipeline(output, **options) as pipeline:
        graph = stars(pipeline, graph_columns(edges, vertices, link=link, lone=lambda v: (v, v)))
        return pipeline.finish(fastmr.Job(name="components"), graph)
