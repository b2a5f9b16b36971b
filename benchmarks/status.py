"""What watching a job costs, and how large the page gets.

    python benchmarks/status.py [sort] [tasks] [--size 1GB] [--runs 3]

`sort` sorts records with no page, with a page that nobody opens, and with a client that follows it as a browser does.
`tasks` does the same for one map task to every 50 kB of input, where the bookkeeping weighs most.
"""

import json
import socket
import statistics
import threading
from http.client import HTTPConnection, HTTPException

from inputs import records
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace

CASES = {"sort": [], "tasks": ["--split-size", "50000"]}
MODES = ["no page", "page, unopened", "page, followed"]


def follow(port, ended, answers):
    while not ended.is_set():
        connection = HTTPConnection("127.0.0.1", port)
        try:
            connection.request("GET", "/events")
            answers += [line.removeprefix(b"data: ") for line in connection.getresponse() if line.strip()]
        except (OSError, HTTPException):
            ended.wait(0.05)
        finally:
            connection.close()


def run_once(command, output, mode, size):
    """The seconds taken, and the size of the largest answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ended, answers = threading.Event(), []
    client = threading.Thread(target=follow, args=(port, ended, answers))
    if mode == "page, followed":
        client.start()
    try:
        seconds = measure([*command, "-o", output, *([] if mode == "no page" else ["--status", port])]).seconds
    finally:
        ended.set()
    report = json.loads((output / "_report.json").read_bytes())
    assert (report["state"], report["counters"]["output.bytes"]) == ("succeeded", size)
    if mode == "page, followed":
        client.join()
        assert json.loads(answers[-1])["state"]["text"] == "Finished"
    remove(output)
    return seconds, max(map(len, answers), default=0), sum(phase["total"] for phase in report["phases"].values())


def main():
    args = argument_parser(__doc__, CASES).parse_args()
    rows = []
    with workspace(args.folder) as folder:
        records(folder / "in", args.size)
        size = sum(path.stat().st_size for path in (folder / "in").iterdir())
        for name in args.names or CASES:
            command = [*FASTMR, "sort", folder / "in", "--workers", args.workers, "--no-fsync", "--quiet", *CASES[name]]
            runs = {mode: [] for mode in MODES}
            for turn in range(args.runs):
                # The order rotates, so that no mode always follows the same other.
                for mode in MODES[turn % 3 :] + MODES[: turn % 3]:
                    runs[mode].append(run_once(command, folder / "out", mode, size))
            medians = {mode: statistics.median(run[0] for run in runs[mode]) for mode in MODES}
            for mode in MODES:
                seconds, answers, tasks = zip(*runs[mode], strict=True)
                cost = f"{medians[mode] / medians['no page'] - 1:+.1%}"
                spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
                answer = f"{max(answers) / 1000:.0f} kB" if any(answers) else ""
                rows.append(
                    [f"{show_size(size)}, {tasks[0]:,} tasks", mode, f"{medians[mode]:.2f}", spread, cost, answer]
                )
    print(table(["Sort of", "Watched by", "Median s", "Range s", "Cost", "Largest update"], rows))


if __name__ == "__main__":
    main()
