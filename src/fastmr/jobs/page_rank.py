"""PageRank, one round for each step of the power method, on the blocks of vertices that `link_blocks` makes.

The links are stored once. A round gives each block its links, its old ranks and the shares of rank that were sent to
it, and gets the new ranks and shares. Ranks are scaled to a mean of 1 until the last round. The two sums over the
whole graph that a step needs travel in counters, as whole multiples of 1 / UNIT.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from math import ceil, log
from typing import Any

import numpy as np

import fastmr
from fastmr.jobs.arrays import Numbers
from fastmr.jobs.link_blocks import BLOCK_BITS, DEGREES, NAMES, RANKS, SHARES, Piece, cut, link_blocks

UNIT = 2**30


def joined(pieces: Iterable[bytes]) -> Numbers:
    return np.frombuffer(b"".join(pieces))


def pack_shares(places: Numbers, amounts: Numbers) -> bytes:
    return amounts.tobytes() + places.astype(np.uint32).tobytes()


def unpack_shares(piece: bytes) -> tuple[Numbers, Numbers]:
    count = len(piece) // 12
    return np.frombuffer(piece, np.uint32, count, 8 * count).astype(np.intp), np.frombuffer(piece, float, count)


@dataclass
class Gather:
    """A reducer whose keys bring a block's degrees, then its shares, and then all else. It works out the ranks."""

    damping: float
    base: float
    vertices: int

    def setup(self) -> None:
        """With this, one object gets all the keys of a task."""
        self.degrees: Numbers = np.empty(0)

    def __call__(self, key: tuple[int, int], pieces: Iterator[Any]) -> Iterable[Any] | None:
        block, kind = key
        if kind == DEGREES:
            self.degrees = joined(pieces)
            self.received = np.zeros(len(self.degrees))
        elif kind == SHARES:
            for piece in pieces:
                np.add.at(self.received, *unpack_shares(piece))
        elif kind == RANKS:
            self.ranks = self.base + self.damping * self.received
            return self.update(block, pieces)
        else:
            return self.emit(kind, pieces)
        return None

    def update(self, block: int, old_ranks: Iterator[bytes]) -> Iterable[Piece]:
        return ()

    def emit(self, kind: int, names: Iterator[Any]) -> Iterator[Any]:
        """(vertex, rank)."""
        ranks = chain.from_iterable(piece.tolist() for piece in cut(self.ranks / self.vertices))
        return zip(chain.from_iterable(names), ranks, strict=True)


@dataclass
class Step(Gather):
    """Sends the new ranks along the links. With `dense`, enough of them meet that they are added up first."""

    dense: bool

    def update(self, block: int, old_ranks: Iterator[bytes]) -> Iterable[Piece]:
        change = np.abs(self.ranks - joined(old_ranks)).sum()
        fastmr.counter("pagerank.change").add(round(change * UNIT))
        fastmr.counter("pagerank.dangling").add(round(self.ranks[self.degrees == 0].sum() * UNIT))
        self.shares = self.ranks / np.maximum(self.degrees, 1)
        return (((block, RANKS), piece.tobytes()) for piece in cut(self.ranks))

    def emit(self, kind: int, links: Iterator[Any]) -> Iterator[Piece]:
        places = (np.frombuffer(piece, np.uint32).astype(np.intp).reshape(2, -1) for piece in links)
        sent = ((targets, self.shares.take(sources)) for sources, targets in places)
        if self.dense:
            sums = np.zeros(min(self.vertices, 1 << BLOCK_BITS))
            for targets, amounts in sent:
                np.add.at(sums, targets, amounts)
            sent = ((targets, sums.take(targets)) for targets in cut(np.flatnonzero(sums != 0)))
        return (((kind, SHARES), pack_shares(*shares)) for shares in sent)


def for_steps(key: tuple[int, int], piece: Any) -> list[Piece]:
    return [(key, piece)] if key[1] == DEGREES or key[1] >= 0 else []


def for_output(key: tuple[int, int], piece: Any) -> list[Piece]:
    return [(key, piece)] if key[1] in (DEGREES, NAMES) else []


def of_block(key: tuple[int, int], reducers: int) -> int:
    return key[0] % reducers


def pagerank(
    edges: Any,
    output: Any,
    *,
    vertices: Any = None,
    undirected: bool = False,
    damping: float = 0.85,
    tolerance: float = 1e-6,
    iterations: int | None = None,
    **options: Any,
) -> fastmr.Result:
    """Write (vertex, rank). The ranks sum to 1, and a vertex without links spreads its rank over all.

    `edges` names edge lists, or is a `Result` or `Pairs` of (source, target). A repeated edge counts once.
    It stops once a step changes the ranks by at most `tolerance` in all. `iterations` fixes the steps instead.
    `vertices` names files with one vertex a line, or has vertices as its keys, for those that have no edge.
    """
    for name, value in ("damping", damping), ("tolerance", tolerance):
        if not 0 < value < 1:
            raise fastmr.UsageError(f"{name} must lie between 0 and 1, not {value}.")
    if iterations is not None and iterations < 1:
        raise fastmr.UsageError(f"iterations must be 1 or more, not {iterations}.")
    enough = 1 + ceil(log(tolerance / 2, damping))  # Each step shrinks the change by the damping factor at least.

    with fastmr.Pipeline(output, **options) as pipeline:
        graph, parts = link_blocks(pipeline, edges, vertices, undirected)
        size = graph.counters.get("pagerank.vertices") or 1
        blocks = max(parts, size >> BLOCK_BITS)
        dense = 4 * graph.counters.get("pagerank.links", 0) > size * blocks

        def step(damping: float, base: float, inputs: list[Any]) -> fastmr.Result:
            job = fastmr.Job(None, Step(damping, base, size, dense), partitioner=of_block, name="step")
            return pipeline.step(job, inputs, reducers=parts)

        def base(last: fastmr.Result) -> float:
            return 1 - damping + damping * last.counters.get("pagerank.dangling", 0) / UNIT / size

        sent = step(0, 1, [fastmr.Mapped(graph, lambda key, piece: [(key, piece)] * (key[1] != NAMES))])
        for _ in range((iterations or enough) - 1):
            following = step(damping, base(sent), [fastmr.Mapped(graph, for_steps), sent])
            if not iterations and following.counters.get("pagerank.change", 0) / UNIT / size <= tolerance:
                break
            sent = following
        ranks = fastmr.Job(None, Gather(damping, base(sent), size), partitioner=of_block, name="pagerank")
        return pipeline.finish(ranks, [fastmr.Mapped(graph, for_output), sent], reducers=parts)
