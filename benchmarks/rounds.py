"""The cost of a tiny round, and the rounds that connected components takes against the size of the graph.

As root it also measures what passes through the driver, with three hosts in network namespaces that share no scratch.
"""

import argparse
import random
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path

import answers
from measuring import FASTMR, show_size, table, workspace

import fastmr
from fastmr import jobs

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.cluster import Cluster, missing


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
    tenth = max(rounds // 10, 1)
    return [rounds, *(f"{statistics.median(some):.1f}" for some in (times, times[:tenth], times[-tenth:]))]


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


def through_the_driver(vertices, folder):
    """The input and the output are on the driver's own disk, so each has to pass once."""
    chance = random.Random(vertices)
    edges = "".join(f"{chance.randrange(vertices)} {chance.randrange(vertices)}\n" for _ in range(2 * vertices))
    with Cluster(folder / "cluster", hosts=3) as cluster:
        driver = cluster.driver
        (driver.files / "edges").write_text(edges)
        (driver.files / "hosts.txt").write_text("h1:1\nh2:1\nh3:1\n")
        driver.run(*FASTMR, "components", "edges", "-o", "out", "--hosts", "hosts.txt", cwd=cluster.disk)
        moved = driver.received() + driver.sent()
        driver.run(*FASTMR, "components", "edges", "-o", "alone", cwd=cluster.disk)
        assert answers.in_order(driver.files / "out") == answers.in_order(driver.files / "alone")
    return [show_size(len(edges)), show_size(moved), f"{moved / len(edges):.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vertices", type=int, default=1_000_000, help="of the longest path (default: a million)")
    parser.add_argument("--rounds", type=int, default=2500, help="tiny rounds to time (default: 2,500)")
    parser.add_argument("--workers", type=int, help="slots on this machine (default: its cores)")
    parser.add_argument("--hosts", help="run on the hosts in this file")
    parser.add_argument("--folder", type=Path, help="where to put the data (default: the temporary folder)")
    args = parser.parse_args()
    options = {"workers": args.workers, "hosts": args.hosts, "progress": False}
    sizes = [args.vertices // 10**power for power in reversed(range(5)) if args.vertices >= 10 ** (power + 1)]
    with workspace(args.folder) as folder:
        print(
            table(
                ["Tiny rounds", "Median ms", "In the first tenth", "In the last"],
                [tiny_round(args.rounds, folder, **options)],
            )
        )
        rows = [path_components(size, folder, **options) for size in sizes]
        print(table(["Vertices in a shuffled path", "Rounds", "Seconds"], rows))
        if not missing():
            row = through_the_driver(args.vertices // 2, folder)
            print(table(["Edges, for components on three hosts", "Through the driver", "Ratio"], [row]))


if __name__ == "__main__":
    main()
