"""A daily job that mostly parses logs: a full run, against a run with 30 files cached and one added."""

import argparse
import random
import shutil
import statistics
import sys
from pathlib import Path

from measuring import measure, table, workspace

DAYS = 30
TARGET = 0.2
JOB = r"""
import operator, re, sys
from datetime import datetime
from urllib.parse import urlsplit
import fastmr

LINE = re.compile(r'(\S+) - - \[(.*?)\] "GET (\S+) HTTP/1.1" (\d+) (\d+)')

def parse(line):
    _, time, url, _, size = LINE.match(line).groups()
    return (datetime.strptime(time, "%d/%b/%Y:%H:%M:%S %z").hour, urlsplit(url).path), int(size)

logs, output, workers, *cache = sys.argv[1:]
hits = fastmr.read(logs, workers=int(workers), progress=False).map(parse)
hits = hits.cache(*cache) if cache else hits
hits.reduce_by_key(operator.add).write(output, overwrite=True)
"""


def write_day(folder, day, lines):
    chance = random.Random(day)
    with open(folder / f"{day:02}.log", "w") as log:
        for line in range(lines):
            hour, second = divmod(line * 86400 // lines, 3600)
            time = f"{day:02}/Mar/2024:{hour:02}:{second // 60:02}:{second % 60:02} +0000"
            url = f"/page/{chance.randrange(200)}?visit={chance.getrandbits(32)}"
            log.write(f'10.0.0.{line % 256} - - [{time}] "GET {url} HTTP/1.1" 200 {chance.randrange(50_000)}\n')


def answer(folder):
    return b"".join(part.read_bytes() for part in sorted(folder.glob("part-*")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=20_000, help="in each file (default: 20,000)")
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many runs (default: 3)")
    parser.add_argument("--workers", type=int, default=2, help="slots (default: 2)")
    parser.add_argument("--folder", type=Path, help="where to put the data (default: the temporary folder)")
    args = parser.parse_args()
    with workspace(args.folder) as folder:
        (logs := folder / "logs").mkdir()
        (folder / "job.py").write_text(JOB)

        def run(output, *cache):
            return measure([sys.executable, folder / "job.py", logs, folder / output, args.workers, *cache])

        for day in range(1, DAYS + 1):
            write_day(logs, day, args.lines)
        first = run("daily", folder / "month")
        write_day(logs, DAYS + 1, args.lines)
        full, daily = [], []
        for turn in range(args.runs):
            full.append(run("full"))
            daily.append(run("daily", shutil.copytree(folder / "month", folder / f"cache-{turn}")))
            assert answer(folder / "daily") == answer(folder / "full") != b""
    runs = {f"{DAYS + 1} files, no cache": full, f"{DAYS} files, empty cache": [first], f"{DAYS} cached, 1 new": daily}
    wall = {name: statistics.median(each.seconds for each in usages) for name, usages in runs.items()}
    cpu = {name: statistics.median(each.cpu_seconds for each in usages) for name, usages in runs.items()}
    print(table(["Run", "Seconds", "CPU seconds"], [[name, f"{wall[name]:.2f}", f"{cpu[name]:.2f}"] for name in runs]))
    whole, _, rest = wall.values()
    print(f"The daily run takes {rest / whole:.0%} of a full one. The target is at most {TARGET:.0%}.")


if __name__ == "__main__":
    main()
