"""A slot's memory over many tasks of a job whose mapper refers to a large table, and what a task costs it."""

import argparse
import os
import time

import psutil
from measuring import show_size, table

import fastmr
from fastmr.sizes import parse_size

ENTRY_BYTES = 160  # in memory: the key, the value and their place in the dict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="100MB", help="of the table in memory (default: 100MB)")
    parser.add_argument("--tasks", type=int, default=1000, help="map tasks, all in one slot (default: 1000)")
    args = parser.parse_args()
    lookup = {f"key-{number:012}": number + 0.5 for number in range(parse_size(args.size) // ENTRY_BYTES)}

    def measure(task, _item):
        assert lookup["key-000000000007"] == 7.5
        yield task, (psutil.Process().memory_info().rss, time.process_time(), os.getpid(), id(lookup))

    options = {"workers": 1, "reducers": 0, "backup_tasks": False, "progress": False}
    found = dict(fastmr.Job(measure).collect(fastmr.Items(range(args.tasks), per_task=1), **options))
    marks = sorted({0, args.tasks // 100, args.tasks // 10, args.tasks // 2, args.tasks - 1})
    rows = [[task + 1, show_size(found[task][0]), f"{found[task][1]:.2f}"] for task in marks]
    print(table(["Task", "The slot's resident memory", "Its CPU seconds so far"], rows))
    print(f"Copies of the table: {len({facts[2:] for facts in found.values()})}")


if __name__ == "__main__":
    main()
