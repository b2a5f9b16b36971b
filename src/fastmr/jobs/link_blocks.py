"""Turns a graph into blocks of numbered vertices, in two rounds, so that PageRank can work on whole arrays.

Each reducer numbers its vertices in key order, and cuts them into blocks. A pair's key is then (block, kind), and its
value is one piece of what the block has of that kind. No piece grows with the graph, or with a vertex's links.

    DEGREES, RANKS      for each vertex in turn, as the bytes of 64-bit floats
    NAMES               a list of the vertices themselves
    a block's number    links into that block: the places of their sources, then of their targets, as 32-bit ints
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

import fastmr
from fastmr.jobs.arrays import Numbers, owners, take, to_numpy
from fastmr.jobs.edge_columns import PLAIN_TYPES, distinct, graph_columns
from fastmr.jobs.edge_lists import Edge, Vertex

DEGREES, SHARES, RANKS, NAMES = range(-4, 0)
BLOCK_BITS = 20
PLACE_MASK = (1 << BLOCK_BITS) - 1
TASK_SHIFT = 40
"""A vertex's number is its reducer's, shifted by this, plus its place among that reducer's vertices."""
PIECE = 1 << 15
NO_LINK = -1

Piece = tuple[tuple[int, int], Any]


def link(source: Any, target: Any) -> Iterable[Edge]:
    return (target, source), (distinct(source), None)


def link_both_ways(one: Any, other: Any) -> Iterable[Edge]:
    return (one, other), (other, one)


class Number:
    """Takes a vertex with the sources of its links, and tells each of them its number."""

    def setup(self) -> None:
        self.number = fastmr.context().task << TASK_SHIFT
        fastmr.counter("pagerank.parts").add()

    def __call__(self, vertex: Vertex, sources: Iterable[Vertex]) -> Iterator[Edge]:
        yield vertex, NO_LINK
        yield from ((source, self.number) for source in sources if source is not None)
        self.number += 1

    def batch(self, groups: pa.RecordBatch) -> Any:
        vertices, sources = groups["key"], groups["values"].values
        if vertices.type not in PLAIN_TYPES or sources.type not in (*PLAIN_TYPES, pa.null()):
            return NotImplemented
        links = np.flatnonzero(to_numpy(sources.is_valid()))
        numbers = self.number + owners(groups["values"])[links]
        self.number += len(vertices)
        return iter([(vertices, NO_LINK), (take(sources, links), numbers)])


@dataclass
class Pack:
    """Takes a vertex with the numbers of its targets, in order. Its keys are those that `Number` had in this task."""

    parts: int

    def setup(self) -> None:
        self.first = fastmr.context().task << TASK_SHIFT
        self.names: list[Vertex] = []
        self.degrees: list[int] = []
        self.links: list[tuple[int, int]] = []

    def __call__(self, vertex: Vertex, targets: Iterable[int]) -> Iterator[Piece]:
        degree, number = 0, self.first + len(self.names)
        for target, _ in groupby(target for target in targets if target != NO_LINK):
            degree += 1
            self.links.append((number, target))
            if len(self.links) == 4 * PIECE:
                yield from self.teardown()
        self.names.append(vertex)
        self.degrees.append(degree)
        if len(self.names) == PIECE:
            yield from self.teardown()

    def teardown(self) -> Iterator[Piece]:
        names, degrees, links = self.names, self.degrees, self.links
        self.names, self.degrees, self.links = [], [], []
        yield from self.pieces(names, np.array(degrees), *np.array(links, np.int64).reshape(-1, 2).T)

    def batch(self, groups: pa.RecordBatch) -> Any:
        if groups["key"].type not in PLAIN_TYPES:
            return NotImplemented
        pieces = list(self.teardown())
        sources, targets = owners(groups["values"]), to_numpy(groups["values"].values)
        wanted = targets != NO_LINK
        wanted[1:] &= (targets[1:] != targets[:-1]) | (sources[1:] != sources[:-1])
        links = np.flatnonzero(wanted)
        sources, targets = sources.take(links), targets.take(links)
        degrees = np.bincount(sources, minlength=groups.num_rows)
        pieces += self.pieces(groups["key"].to_pylist(), degrees, self.first + sources, targets)
        return [key for key, _ in pieces], [piece for _, piece in pieces]

    def pieces(self, names: list[Vertex], degrees: Numbers, sources: Numbers, targets: Numbers) -> Iterator[Piece]:
        """For the next vertices, and for any links."""
        fastmr.counter("pagerank.vertices").add(len(names))
        fastmr.counter("pagerank.links").add(len(sources))
        for block, rows in self.stretches(self.first + np.arange(len(names))):
            yield from (((block, DEGREES), piece.tobytes()) for piece in cut(degrees[rows].astype(float)))
            yield from (((block, RANKS), piece.tobytes()) for piece in cut(np.ones(len(degrees[rows]))))
            yield from (((block, NAMES), piece) for piece in cut(names[rows]))
        self.first += len(names)
        for block, rows in self.stretches(sources):
            places = np.array([sources[rows], targets[rows]], np.uint32) & PLACE_MASK
            blocks = self.block_of(targets[rows])
            order = np.argsort(blocks.astype(np.min_scalar_type(blocks.max())), kind="stable")
            for target_block, into in enumerate(np.split(order, np.bincount(blocks).cumsum())):
                yield from (((block, target_block), places.take(piece, axis=1).tobytes()) for piece in cut(into))

    def block_of(self, numbers: Any) -> Any:
        """A block's number modulo `parts` is its reducer's."""
        return ((numbers & (1 << TASK_SHIFT) - 1) >> BLOCK_BITS) * self.parts + (numbers >> TASK_SHIFT)

    def stretches(self, numbers: Numbers) -> Iterator[tuple[int, slice]]:
        """For ascending numbers: each block, with the rows that are in it."""
        start = 0
        while start < len(numbers):
            end = int(np.searchsorted(numbers, numbers[start] | PLACE_MASK, "right"))
            yield self.block_of(int(numbers[start])), slice(start, end)
            start = end


def cut(items: Any) -> Iterator[Any]:
    return (items[start : start + PIECE] for start in range(0, len(items), PIECE))


def link_blocks(pipeline: fastmr.Pipeline, edges: Any, vertices: Any, undirected: bool) -> tuple[fastmr.Result, int]:
    """The blocks, and the number of reducers that made them."""
    inputs = graph_columns(edges, vertices, link=link_both_ways if undirected else link, lone=lambda v: (v, None))
    number = Number()
    numbered = pipeline.step(fastmr.Job(None, number, batch_reducer=number.batch, name="number"), inputs)
    pack = Pack(numbered.counters.get("pagerank.parts", 1))
    blocks = pipeline.step(
        fastmr.Job(None, pack, batch_reducer=pack.batch, name="links"), numbered, reducers=pack.parts
    )
    return blocks, pack.parts
