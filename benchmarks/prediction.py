"""How near fastmr's predictions come to what then happens.

    python benchmarks/prediction.py [NAME ...] [--size 240MB] [--runs 3]

`wordcount` and `index` set `fastmr check`, on a tenth of the input, against the real run.

The others are jobs of steady pace, whose `/status.json` is read ten times a second. Each phase that is a fifth of the
run has its fraction set against the share of its time that had passed. From a fifth of the run on, its time left is set
against its real end, but for its last second. `gz` counts the words of one gzip file.

`sort` sorts short lines, 4 times `--size`, and is bound by the processor. `sort-records` sorts 100-byte records, 16
times `--size`, and is only as steady as the machine's writes.
"""

import gzip
import json
import os
import socket
import statistics
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from random import Random

import inputs
from measuring import FASTMR, argument_parser, measure, remove, show_size, table, workspace

JOBS = Path(__file__).with_name("python_jobs.py")
CHECKED = ["wordcount", "index"]
STEADY = ["slow-mapper", "slow-reducer", "gz", "sort", "sort-records"]
SLOW_JOBS = """
import time, fastmr

def slow(key, value):
    time.sleep(0.01)
    yield key, 1

slow_mapper, slow_reducer = fastmr.Job(slow), fastmr.Job(reducer=slow)
"""


def compare(name, text, size, args):
    job = [f"{JOBS}:{name}", text, "--workers", str(args.workers), "--no-fsync"]
    output, predicted, real = text.with_name("output"), [], []
    for _ in range(args.runs):
        check = subprocess.run([*FASTMR, "check", *job, "--json", "--sample", str(size // 10)], capture_output=True)
        conditions = json.loads(check.stdout)["conditions"]
        assert conditions["c1"]["holds"]
        predicted.append(conditions["c3"]["prediction"]["seconds"])
        real.append(measure([*FASTMR, "run", *job, "-o", output, "--quiet"]).seconds)
        assert (
            json.loads((output / "_report.json").read_text())["counters"]["output.records"] >= conditions["c1"]["keys"]
        )
        remove(output)
    truth = statistics.median(real)
    errors = sorted(seconds / truth - 1 for seconds in predicted)
    spread = f"{errors[0]:+.0%} to {errors[-1]:+.0%}"
    return [name, show_size(size), f"{statistics.median(predicted):.2f}", f"{truth:.2f}", spread]


def steady_job(name, folder, args):
    """Make the job's input, and return the command's arguments."""
    if name == "sort":
        with open(folder / "short.txt", "w") as file:
            file.writelines(Random(seed).randbytes(args.size // 60).hex("\n", 7) + "\n" for seed in range(112))
        return ["sort", folder / "short.txt"]
    if name == "sort-records":
        return ["sort", inputs.records(folder / "records", 16 * args.size)]
    if name == "gz":
        with gzip.open(folder / "text.gz", "wb", 1) as packed:
            packed.writelines(
                path.read_bytes() for path in inputs.prose(folder / "plain", args.size, args.text).iterdir()
            )
        return ["run", f"{JOBS}:wordcount", folder / "text.gz"]
    (folder / "slow.py").write_text(SLOW_JOBS)
    (folder / "lines.txt").write_text("".join(f"line {number}\n" for number in range(1200)))
    return ["run", f"{folder / 'slow.py'}:{name.replace('-', '_')}", folder / "lines.txt"]


def watch(job, output, workers):
    """Run the job. Returns the statuses that it gave, and its report."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*FASTMR, *job, "-o", output, "--workers", workers, "--no-fsync", "--quiet", "--status", port]
    statuses = []
    os.sync()
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/status.json")
                statuses.append(connection.getresponse().read())
            time.sleep(0.1)
        assert process.returncode == 0, process.stderr.read()
    report = json.loads((output / "_report.json").read_text())
    remove(output)
    return map(json.loads, dict.fromkeys(statuses)), report


def follow(name, folder, args):
    job, seconds, fractions, lefts = steady_job(name, folder, args), [], [], []
    for _ in range(args.runs):
        statuses, report = watch(job, folder / "output", args.workers)
        seconds.append(report["seconds"])
        for status in statuses:
            for kind, whole in report["phases"].items():
                now, start, end = status["seconds"], whole["start"], whole["end"]
                if start < now < end and end - start >= report["seconds"] / 5:
                    phase = status["phases"][kind]
                    fractions.append(abs(phase["fraction"] - (now - start) / (end - start)))
                    if report["seconds"] / 5 <= now <= end - 1:
                        lefts.append(phase["seconds_left"] and phase["seconds_left"] / (end - now) - 1)
    errors = sorted(error for error in lefts if error is not None)
    given = f"{len(errors)} of {len(lefts)}"
    within = f"{sum(abs(error) <= 0.3 for error in errors)}"
    spread = f"{errors[0]:+.0%} to {errors[-1]:+.0%}" if errors else "too short"
    return [name, f"{statistics.median(seconds):.1f}", f"{max(fractions, default=0):.2f}", given, within, spread]


def main():
    args = argument_parser(__doc__, CHECKED + STEADY, size="240MB").parse_args()
    names = args.names or CHECKED + STEADY
    with workspace(args.folder) as folder:
        if checked := [name for name in names if name in CHECKED]:
            text = inputs.prose(folder / "text", args.size, args.text)
            rows = [compare(name, text, args.size, args) for name in checked]
            print(table(["Job", "Input", "Predicted s", "Real s", "Error of each prediction"], rows))
        if rows := [follow(name, folder, args) for name in names if name in STEADY]:
            print(table(["Job", "Real s", "Worst fraction error", "Time left given", "Within 30%", "Its error"], rows))


if __name__ == "__main__":
    main()
