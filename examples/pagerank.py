"""PageRank in plain Python, one round for each step of the power method: python pagerank.py EDGES OUTPUT

Between rounds a vertex is (vertex, (rank, the vertices it links to)). Ranks are scaled to a mean of 1 until the last
round. The two sums over the whole graph that a step needs travel in counters, as whole multiples of 1 / UNIT.
`fastmr.jobs.pagerank` does the same on arrays.
"""

import sys
from functools import partial
from math import fsum

import fastmr

UNIT = 2**30


def link(offset, edge):
    source, target = edge
    return (source, target), (target, None)


def start(vertex, targets):
    links = [target for target in dict.fromkeys(targets) if target is not None]
    if not links:
        fastmr.counter("dangling").add(UNIT)
    yield vertex, (1.0, links)


def share_rank(vertex, node):
    yield vertex, node
    rank, links = node
    for target in links:
        yield target, rank / len(links)


def gather_rank(vertex, values, damping, base):
    shares = []
    for value in values:
        if isinstance(value, float):
            shares.append(value)
        else:
            old_rank, links = value
    rank = base + damping * fsum(shares)
    fastmr.counter("change").add(round(abs(rank - old_rank) * UNIT))
    if not links:
        fastmr.counter("dangling").add(round(rank * UNIT))
    yield vertex, (rank, links)


def pagerank(edges, output, *, damping=0.85, tolerance=1e-6, rounds=100, **options):
    with fastmr.Pipeline(output, **options) as pipeline:
        graph = pipeline.step(fastmr.Job(link, start), fastmr.jobs.EdgeList(edges))
        size = graph.counters["output.records"] or 1

        def next_step(last):
            base = 1 - damping + damping * last.counters.get("dangling", 0) / UNIT / size
            return fastmr.Job(share_rank, partial(gather_rank, damping=damping, base=base))

        def settled(last):
            return last.counters.get("change", 0) / UNIT / size <= tolerance

        graph = pipeline.iterate(next_step, graph, until=settled, rounds=rounds)
        return pipeline.finish(fastmr.Job(lambda vertex, node: [(vertex, node[0] / size)]), graph)


if __name__ == "__main__":
    pagerank(*sys.argv[1:], progress=False)
