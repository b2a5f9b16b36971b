"""PageRank, one round for each step of the power method.

Between rounds a vertex is (vertex, (rank, the vertices it links to)). Ranks are scaled to a mean of 1 until the last
round. The two sums over the whole graph that a step needs travel in counters, as whole multiples of 1 / UNIT.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from math import ceil, fsum, log
from typing import Any

import fastmr
from fastmr.jobs.edge_lists import Vertex, graph_inputs

Node = tuple[float, list[Vertex]]
UNIT = 2**30


def link(source: Vertex, target: Vertex) -> Iterable[tuple[Vertex, Vertex | None]]:
    return (source, target), (target, None)


def link_both_ways(one: Vertex, other: Vertex) -> Iterable[tuple[Vertex, Vertex]]:
    return (one, other), (other, one)


def start(vertex: Vertex, targets: Iterable[Vertex | None]) -> Iterator[tuple[Vertex, Node]]:
    links = [target for target in dict.fromkeys(targets) if target is not None]
    if not links:
        fastmr.counter("pagerank.dangling").add(UNIT)
    yield vertex, (1.0, links)


def share_rank(vertex: Vertex, node: Node) -> Iterator[tuple[Vertex, Node | float]]:
    yield vertex, node
    rank, links = node
    for target in links:
        yield target, rank / len(links)


def gather_rank(vertex: Vertex, values: Iterable[Any], damping: float, base: float) -> Iterator[tuple[Vertex, Node]]:
    shares = []
    for value in values:
        if isinstance(value, float):
            shares.append(value)
        else:
            old_rank, links = value
    rank = base + damping * fsum(shares)
    fastmr.counter("pagerank.change").add(round(abs(rank - old_rank) * UNIT))
    if not links:
        fastmr.counter("pagerank.dangling").add(round(rank * UNIT))
    yield vertex, (rank, links)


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

    It stops once a step changes the ranks by at most `tolerance` in all. `iterations` fixes the steps instead.
    `vertices` names files with one vertex a line, for those that have no edge. A repeated edge counts once.
    """
    for name, value in ("damping", damping), ("tolerance", tolerance):
        if not 0 < value < 1:
            raise fastmr.UsageError(f"{name} must lie between 0 and 1, not {value}.")
    if iterations is not None and iterations < 1:
        raise fastmr.UsageError(f"iterations must be 1 or more, not {iterations}.")
    enough = 1 + ceil(log(tolerance / 2, damping))  # Each step shrinks the change by the damping factor at least.
    inputs = graph_inputs(edges, vertices, edge=link_both_ways if undirected else link, vertex=lambda v: [(v, None)])

    with fastmr.Pipeline(output, **options) as pipeline:
        graph = pipeline.step(fastmr.Job(None, start, name="links"), inputs)
        size = graph.counters.get("output.records") or 1

        def next_step(last: fastmr.Result) -> fastmr.Job:
            base = 1 - damping + damping * last.counters.get("pagerank.dangling", 0) / UNIT / size
            return fastmr.Job(share_rank, partial(gather_rank, damping=damping, base=base), name="step")

        def settled(last: fastmr.Result) -> bool:
            return last.counters.get("pagerank.change", 0) / UNIT / size <= tolerance

        graph = pipeline.iterate(next_step, graph, until=None if iterations else settled, rounds=iterations or enough)
        ranks = fastmr.Job(lambda vertex, node: [(vertex, node[0] / size)], name="pagerank")
        return pipeline.finish(ranks, graph)
