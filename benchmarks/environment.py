"""What it costs to send an ssh host its environment: a job of one task, which imports NumPy, timed as a whole command.

The hosts are network namespaces with no route out, so this needs root, and what the tests in tests/cluster need.
One host has everything installed, one has only the system's Python, and one has no Python. Traffic is all that passes
the host's interface, in both directions.
"""

import argparse
import shutil
import statistics
import sys
import time
from pathlib import Path

from measuring import table, workspace

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.cluster import Cluster, missing

JOB = """
import sys
import fastmr

def determinant(_, side):
    import numpy
    yield side, round(numpy.linalg.det(numpy.diag([side, side])))

assert list(fastmr.Job(determinant).collect(fastmr.Items([3]), hosts=sys.argv[1])) == [(3, 9)]
"""
INSTALLED = "Everything installed"
LATER_RUNS = 3
"""For each first run."""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many first runs (default: 3)")
    parser.add_argument("--rate", default="1gbit", help="of the link to each host, as for tc (default: 1gbit)")
    parser.add_argument("--folder", type=Path, help="where to put the hosts' disks (default: the temporary folder)")
    args = parser.parse_args()
    if reason := missing():
        sys.exit(reason)
    with workspace(args.folder) as folder, Cluster(folder / "cluster", hosts=3) as cluster:
        hosts = dict(zip([INSTALLED, "Only the system's Python", "No Python"], cluster.hosts, strict=True))
        cluster.hosts[1].strip("python3")
        cluster.hosts[2].strip()
        (cluster.shared / "job.py").write_text(JOB)
        for number, host in enumerate(cluster.hosts, 1):
            (cluster.shared / host.name).write_text(f"{host.name} slots=1\n")
            limit = ["tbf", "rate", args.rate, "burst", "256kb", "latency", "100ms"]
            cluster.driver.run("tc", "qdisc", "add", "dev", f"port{number}", "root", *limit)
        first, later = ({name: [] for name in hosts} for _ in range(2))
        for _ in range(args.runs):
            for name, host in hosts.items():
                shutil.rmtree(host.files / "home/.cache", ignore_errors=True)
                first[name].append(run(cluster, host))
            for _ in range(LATER_RUNS):
                for name, host in hosts.items():
                    later[name].append(run(cluster, host))
    rows, (base_seconds, _) = [], medians(later[INSTALLED])
    for name in hosts:
        (first_seconds, first_mb), (seconds, mb) = medians(first[name]), medians(later[name])
        figures = first_seconds, first_mb, seconds, seconds - base_seconds, mb
        rows.append([name, *(f"{figure:.2f}" for figure in figures)])
    header = [f"Host, over {args.rate}/s", "First job, s", "Its traffic, MB", "Later job, s", "Added, s", "Traffic, MB"]
    print(table(header, rows), end="")
    print("\nThe targets: under 30 s the first time, and after that under 1 s added and under 1 MB.")


def run(cluster, host):
    """The job's seconds, and its megabytes of traffic."""
    before, start = host.received() + host.sent(), time.perf_counter()
    cluster.driver.run(sys.executable, "job.py", host.name)
    return time.perf_counter() - start, (host.received() + host.sent() - before) / 1e6


def medians(runs):
    return [statistics.median(figures) for figures in zip(*runs, strict=True)]


if __name__ == "__main__":
    main()
