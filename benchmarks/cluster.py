"""Sorts gensort records on two hosts of one slot each: over a hosts file, on Ray, and with Ray Data's own sort.

The hosts are network namespaces with no route out, so this needs root, and what the tests in tests/cluster need.
`hosts` compares a hosts file with a local run of two workers. `ray` compares Ray with a hosts file, and `ray-data`
adds Ray Data. `encryption` compares a hosts file with and without it, and with no fsync to hide the difference.
Every output must equal that of a local run.
"""

import os
import statistics
import sys
import time
from pathlib import Path

import answers
import inputs
from measuring import FASTMR, argument_parser, remove, show_size, table, workspace

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.cluster import Cluster, missing
from support.raynodes import start_node

NAMES = ["hosts", "encryption", "ray", "ray-data"]
HOSTS = "fastmr, hosts file"
ENCRYPTED, PLAIN = f"{HOSTS}, --no-fsync", f"{HOSTS}, --no-fsync --no-encrypt"
MOST_FOR_ENCRYPTION = 1.3


def main():
    args = argument_parser(__doc__, NAMES).parse_args()
    names = args.names or NAMES
    if reason := missing():
        sys.exit(reason)
    with workspace(args.folder) as folder, Cluster(folder / "cluster") as cluster:
        records, output = inputs.records(cluster.shared / "records", args.size), cluster.shared / "sorted"
        (cluster.shared / "hosts.txt").write_text("h1:1\nh2:1\n")
        sort = ["sort", records, "-o", output, "--record-size", 100, "--key-size", 10, "--quiet"]
        cluster.driver.run(*FASTMR, *sort)
        expected = answers.in_order(output)
        seconds = {}

        def race(commands):
            """Run the commands in turns. One that prints a time has started its own clock."""
            for _ in range(args.runs):
                for name, command in commands.items():
                    remove(output)
                    os.sync()
                    start = time.perf_counter()
                    process = cluster.driver.start(*command)
                    printed, errors = process.communicate()
                    elapsed = time.perf_counter() - start
                    if process.returncode or answers.in_order(output) != expected:
                        sys.exit(f"{name} failed or gave another answer:\n{errors}")
                    seconds.setdefault(name, []).append(float(printed.split()[-1]) if printed else elapsed)

        local = {"fastmr, local, 2 workers": [*FASTMR, *sort, "--workers", 2]} if "hosts" in names else {}
        on_hosts = [*FASTMR, *sort, "--hosts", "hosts.txt"]
        if names != ["encryption"]:
            race(local | {HOSTS: on_hosts})
        if "encryption" in names:
            race({ENCRYPTED: [*on_hosts, "--no-fsync"], PLAIN: [*on_hosts, "--no-fsync", "--no-encrypt"]})
        if {"ray", "ray-data"} & set(names):
            start_node(cluster.driver, cpus=0)
            for host in cluster.hosts:  # Ray Data gets room to sort without spilling.
                start_node(host, store_bytes=max(2 * args.size, 80 << 20))
            connected = [sys.executable, Path(__file__).with_name("cluster_ray.py").resolve()]
            on_ray = {
                "fastmr, Ray, driver already connected": [*connected, *sort, "--ray", "auto"],
                "fastmr, Ray, whole command": [*FASTMR, *sort, "--ray", "auto"],
            }
            if "ray-data" in names:
                on_ray["Ray Data, driver already connected"] = [*connected, "ray-data", records, output]
            race(on_ray)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    base = medians.get(HOSTS) or medians[ENCRYPTED]
    rows = [
        [
            name,
            f"{median:.2f}",
            f"{min(seconds[name]):.2f} to {max(seconds[name]):.2f}",
            f"{median / base:.2f}",
        ]
        for name, median in medians.items()
    ]
    print(table([f"Sort of {show_size(args.size)}", "Median, s", "Range, s", "Times the hosts file"], rows), end="")
    if "encryption" in names:
        ratio = medians[ENCRYPTED] / medians[PLAIN]
        print(f"\nWith encryption it takes {ratio:.2f} times as long. The target is at most {MOST_FOR_ENCRYPTION}.")


if __name__ == "__main__":
    main()
