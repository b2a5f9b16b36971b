"""The pieces of one reduce attempt that a host's slots share. To the driver it stays one attempt."""

import os
from collections import Counter
from itertools import count, pairwise

from msgspec.structs import replace

from fastmr.spec import PIECE, Done, Progress, Task
from fastmr.wire import messages as wire

_FROM_THE_JOIN = ("reduce.input_bytes", "output.records", "output.bytes")
_serials = count(-2, -1)
"""No attempt of the driver's has one of these."""


class SharedReduce:
    def __init__(self, task: Task, cut: Done) -> None:
        self._size = max(cut.counters.get("reduce.input_bytes", 0), 1)
        whole = self.whole = replace(task, share_above=0)
        """To run instead, if a piece fails."""
        ranges = pairwise([b"", *cut.cuts, b""])
        self.pieces = [wire.Run(next(_serials), replace(whole, key_range=keys)) for keys in ranges]
        self.folders: list[str] = []
        self.progress: dict[int, Progress] = {}
        self.ended: dict[int, wire.Ended] = {}

    def join(self) -> Task:
        return replace(self.whole, piece_files=[os.path.join(folder, PIECE) for folder in self.folders])

    def overall(self, own: Progress) -> Progress:
        results = {serial: each.result for serial, each in self.ended.items() if isinstance(each.result, Done)}
        counters: Counter[str] = Counter()
        for piece in (self.progress | results).values():
            counters.update(piece.counters)
        keys = [key for each in self.progress.values() for key in each.slow_keys]
        steps = sum(each.steps for each in self.progress.values()) + len(self.ended) + own.steps
        return Progress(min(counters["reduce.input_bytes"] / self._size, 1.0), steps, dict(counters), "", keys)

    def complete(self, join: wire.Ended) -> None:
        """Add what the pieces counted and printed to the result of joining them."""
        ended = [self.ended[piece.serial] for piece in self.pieces]
        join.stdout = "".join(each.stdout for each in (*ended, join))
        join.stderr = "".join(each.stderr for each in (*ended, join))
        join.unseen = ["".join(texts) for texts in zip(*(each.unseen for each in (*ended, join)), strict=True)]
        if not isinstance(done := join.result, Done):
            return
        counters, seconds = Counter(done.counters), Counter(done.seconds)
        for piece in (each.result for each in ended if isinstance(each.result, Done)):
            counters.update({name: total for name, total in piece.counters.items() if name not in _FROM_THE_JOIN})
            seconds.update(piece.seconds)
            done.heavy_keys += piece.heavy_keys
        done.counters, done.seconds = dict(counters), dict(seconds)
