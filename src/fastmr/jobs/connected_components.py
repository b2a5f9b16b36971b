"""Connected components by large-star and small-star (Kiveris and others, 2014).

Between rounds the graph is a set of edges (later vertex, earlier vertex); a lone vertex is an edge to itself.
Each round moves edges towards early vertices and keeps every component connected, until each is a star around its
first vertex. The rounds grow with the logarithm of the graph's size, whatever its diameter. Neighbours arrive sorted,
so the first is the smallest and repeats are adjacent: no reducer holds a neighbourhood, let alone a component.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import fastmr
from fastmr.jobs.edge_lists import Edge, Vertex, graph_inputs, precedes


def both_ways(one: Vertex, other: Vertex) -> tuple[Edge, Edge]:
    return (one, other), (other, one)


def large_star(vertex: Vertex, neighbours: Iterator[Vertex]) -> Iterator[Edge]:
    """Link each later neighbour to the first vertex of the neighbourhood."""
    first = previous = next(neighbours)
    if precedes(vertex, first):
        yield first, vertex
        first = vertex
    for neighbour in neighbours:
        if neighbour != previous and precedes(vertex, neighbour):
            yield neighbour, first
        previous = neighbour
    if previous == first == vertex:
        yield vertex, vertex
    elif first not in (vertex, previous):  # Neither the centre of a star nor one of its points.
        fastmr.counter("components.unsettled").add()


def small_star(vertex: Vertex, earlier: Iterator[Vertex]) -> Iterator[Edge]:
    """Link the vertex, and each earlier neighbour, to the first of them."""
    first = previous = next(earlier)
    yield vertex, first
    for neighbour in earlier:
        if neighbour != previous:
            yield neighbour, first
        previous = neighbour


def with_centre(point: Vertex, centre: Vertex) -> Iterable[Edge]:
    return (point, centre), (centre, centre)


def components(edges: Any, output: Any, *, vertices: Any = None, **options: Any) -> fastmr.Result:
    """Write (vertex, smallest vertex of its component). The direction of an edge does not matter.

    `vertices` names files with one vertex a line, for those that have no edge.
    """
    large = fastmr.Job(both_ways, large_star, sort_values=True, name="large-star")
    small = fastmr.Job(None, small_star, sort_values=True, name="small-star")
    with fastmr.Pipeline(output, **options) as pipeline:
        graph = pipeline.step(large, graph_inputs(edges, vertices, edge=both_ways, vertex=lambda v: [(v, v)]))
        while graph.counters.get("components.unsettled"):
            graph = pipeline.step(small, graph)
            graph = pipeline.step(large, graph)
        return pipeline.finish(fastmr.Job(with_centre, min, name="components"), graph)
