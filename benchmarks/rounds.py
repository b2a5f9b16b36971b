"""The cost of a tiny round, and the rounds that connected components takes against the size of the graph."""

import argparse
import random
import statistics
import time
from itertools import pairwise
from pathlib import Path

from measuring import table, workspace

import fastmr
from fastmr import jobs


def tiny_round(rounds, folder, **options):
    job, times = fastmr.Job(lambda key, number: [(key, number + 1)], sum), []
    with fastmr.Pipeline(folder / "tiny", **options) as pipeline:
        result = pipeline.step(job, fastmr.Items([0, 0, 0]))
        for _ in range(rounds):
            start = time.perf_counter()
            result = pipeline.step(job, result)
            times.append(1000 * (time.perf_counter() - start))
        assert dict(pipeline.read(result)) == dict.fromkeys(range(3), rounds + 1)
        pipeline.finish(job, result)
    return [rounds, f"{statistics.median(times):.1f}", f"{max(times):.1f}"]


def path_components(vertices, folder, **options):
    """A path has the greatest diameter for its size. Its labels and its edges are both shuffled."""
    chance = random.Random(vertices)
    edges = list(pairwise(chance.sample(range(vertices), vertices)))
    chance.shuffle(edges)
    (folder / "path.txt").write_text("".join(f"{one} {other}\n" for one, other in edges))
    start = time.perf_counter()
    result = jobs.components(folder / "path.txt", folder / "components", overwrite=True, memory="256MB", **options)
    seconds = time.perf_counter() - start
    lines = [line for part in result.files for line in Path(part).read_text().splitlines()]
    assert sorted(lines) == sorted(f"{vertex}\t0" for vertex in range(vertices))
    return [f"{vertices:,}", result.report["rounds"][-1]["number"], f"{seconds:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vertices", type=int, default=1_000_000, help="of the longest path (default: a million)")
    parser.add_argument("--rounds", type=int, default=200, help="tiny rounds to time (default: 200)")
    parser.add_argument("--workers", type=int, help="slots on this machine (default: its cores)")
    parser.add_argument("--hosts", help="run on the hosts in this file")
    parser.add_argument("--folder", type=Path, help="where to put the data (default: the temporary folder)")
    args = parser.parse_args()
    options = {"workers": args.workers, "hosts": args.hosts, "progress": False}
    sizes = [args.vertices // 10**power for power in reversed(range(5)) if args.vertices >= 10 ** (power + 1)]
    with workspace(args.folder) as folder:
        print(table(["Tiny rounds", "Median ms", "Slowest ms"], [tiny_round(args.rounds, folder, **options)]))
        rows = [path_components(size, folder, **options) for size in sizes]
        print(table(["Vertices in a shuffled path", "Rounds", "Seconds"], rows))


if __name__ == "__main__":
    main()
