"""What a value of each type costs beside a plain tuple of its fields: `python benchmarks/values.py`.

The cost is the engine's CPU time from `emit` to the reducer's loop, in one process, and the least of several rounds.
Making the values is not counted.
"""

import argparse
import enum
import pickle
import tempfile
from collections import deque, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import partial
from time import thread_time
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from measuring import table

from fastmr._native.collector import Collector
from fastmr._native.guard import Guard
from fastmr._native.heavy import HeavyKeys
from fastmr._native.loops import Groups, reduce_groups
from fastmr._native.partition import Partitioner
from fastmr._native.runfile import SegmentReader, segment_range
from fastmr._native.sortbuffer import Arena
from fastmr._native.spiller import Spiller
from fastmr._native.streams import Sink, emit

Visit = namedtuple("Visit", "path ms size")
VISIT = "/shop/item/1742", 46.44, 61616
MOMENT = 2024, 3, 14, 15, 9, 26, 535897


@dataclass
class Plain:
    path: str
    ms: float
    size: int


@dataclass(slots=True)
class Slotted:
    path: str
    ms: float
    size: int


class Struct(msgspec.Struct):
    path: str
    ms: float
    size: int


class Status(enum.Enum):
    SERVED = 200


# name -> (what makes a value, its fields)
VALUES = {
    "date": (lambda: date(*MOMENT[:3]), MOMENT[:3]),
    "time": (lambda: time(*MOMENT[3:]), MOMENT[3:]),
    "datetime": (lambda: datetime(*MOMENT), MOMENT),
    "datetime in UTC": (lambda: datetime(*MOMENT, UTC), (*MOMENT, "UTC")),
    "datetime in a zone": (lambda: datetime(*MOMENT, ZoneInfo("Europe/Berlin")), (*MOMENT, "Europe/Berlin")),
    "datetime with an offset": (lambda: datetime(*MOMENT, timezone(timedelta(hours=2))), (*MOMENT, 7200)),
    "timedelta": (lambda: timedelta(3, 500, 1000), (3, 500, 1000)),
    "Decimal": (lambda: Decimal("1999.99"), (0, 199999, -2)),
    "UUID": (lambda: UUID(int=3**80), divmod(3**80, 2**63)),
    "large int": (lambda: 3**70, divmod(3**70, 2**63)),
    "set": (lambda: {"red", "green", "blue"}, ("red", "green", "blue")),
    "named tuple": (lambda: Visit(*VISIT), VISIT),
    "dataclass": (lambda: Plain(*VISIT), VISIT),
    "dataclass with slots": (lambda: Slotted(*VISIT), VISIT),
    "Struct": (lambda: Struct(*VISIT), VISIT),
    "enum": (lambda: Status.SERVED, ("SERVED",)),
    "NumPy float": (lambda: np.float32(0.5), (0.5,)),
    "NumPy datetime64": (lambda: np.datetime64(2**60, "ns"), (2**60, "ns")),
    "NumPy array of 3": (lambda: np.arange(3.0), (0.0, 1.0, 2.0)),
    "NumPy array of 100": (lambda: np.arange(100.0), tuple(map(float, range(100)))),
}


def drain(key, values):
    deque(values, 0)


def seconds(pairs, arena):
    with tempfile.TemporaryDirectory() as folder:
        started = thread_time()
        spiller = Spiller(arena, Partitioner(1), folder)
        emit(pairs, collector := Collector(spiller, None, pickle.dumps))
        collector.close()
        spiller.finish(None)
        (path,) = spiller.paths
        with open(path, "rb") as file:
            groups = Groups(SegmentReader(path, *segment_range(file.fileno(), 0)), HeavyKeys(), False)
        reduce_groups(groups, drain, Sink(), Guard(None, (), None))
        assert groups.values == len(pairs)
        return thread_time() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="pairs in a round, ten for each key")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    keys, arena, rows = [f"u{i * 7919 % (args.count // 10 + 1)}" for i in range(args.count)], Arena(512 << 20), []
    for name, (make, fields) in VALUES.items():
        sides = make, partial(tuple, list(fields))
        rounds = [[seconds([(key, side()) for key in keys], arena) for side in sides] for _ in range(args.rounds)]
        own, plain = (1e9 * min(times) / args.count for times in zip(*rounds, strict=True))
        rows.append([name, f"{own:.0f}", f"{plain:.0f}", f"{own / plain:.2f}"])
    print(table(["Value", "ns for a pair", "ns as a tuple", "Ratio"], rows))


if __name__ == "__main__":
    main()
