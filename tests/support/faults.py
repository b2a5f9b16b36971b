"""A small job whose tasks can be made to misbehave, and ways to watch the processes that run it.

Workers import this module, so closures in tests may use all that is in it.
"""

import os
import time
from collections import Counter
from pathlib import Path

import psutil

import fastmr

LINES = [f"w{number % 37} w{number % 11} w{number}" for number in range(240)]
COUNTS = Counter(" ".join(LINES).split())
MAPS, REDUCERS = 4, 3


def write_input(folder):
    """Files that make `MAPS` map tasks with `settings`."""
    folder.mkdir()
    for index in range(MAPS):
        (folder / f"{index}.txt").write_text("".join(f"{line}\n" for line in LINES[index * 60 : index * 60 + 60]))
    return folder


def settings(tmp_path, **more):
    return {
        "workers": 2,
        "reducers": REDUCERS,
        "split_size": 900,
        "scratch": tmp_path / "scratch",
        "fsync": False,
    } | more


class Hooked:
    """A mapper or reducer that calls `hook(index, attempt)` before, and `after(index, attempt)` after, its task."""

    def __init__(self, function, hook=None, after=None):
        self.function, self.hook, self.after = function, hook, after

    def setup(self):
        if self.hook:
            self.hook(*position())

    def teardown(self):
        if self.after:
            self.after(*position())

    def __call__(self, key, value):
        return self.function(key, value)


def position():
    context = fastmr.context()
    return context.task, context.attempt


def words(_, line):
    fastmr.counter("lines").add()
    return [(word, 1) for word in line.split()]


def total(word, ones):
    fastmr.counter("words").add()
    yield word, sum(ones)


def counting(on_map=None, on_reduce=None, after_reduce=None):
    return fastmr.Job(Hooked(words, on_map), Hooked(total, on_reduce, after_reduce))


def read_counts(out):
    rows = [line.split("\t") for part in sorted(Path(out).glob("part-*")) for line in part.read_text().splitlines()]
    assert len(rows) == len(dict(rows)), "a key was written twice"
    return {word: int(count) for word, count in rows}


def assert_exact(result, out):
    """The sequential answer, exact counters, and nothing else in the folder."""
    assert read_counts(out) == COUNTS
    counters = result if isinstance(result, dict) else result.counters
    assert (counters["lines"], counters["map.input_records"]) == (len(LINES), len(LINES))
    assert (counters["words"], counters["output.records"]) == (len(COUNTS), len(COUNTS))
    assert counters["map.local_tasks"] + counters["map.remote_tasks"] == MAPS
    names = {name for name in os.listdir(out) if not name.startswith("part-")}
    assert names - {"_log.txt"} == {"_SUCCESS", "_report.json"}


def first_time(marker):
    """True for exactly one caller, in any process."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def note(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def notes(path):
    return Path(path).read_text().splitlines() if os.path.exists(path) else []


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def all_gone(processes):
    def gone(process):
        try:
            return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(gone, processes))


def map_outputs(scratch):
    return sorted(Path(scratch).glob("fastmr-*/*/map-output"))
