"""Runs variants of a job on samples. Every trial is a real round on real workers, into one scratch folder."""

import os
from typing import Any, NamedTuple

import msgspec

from fastmr._native.keys import encode_key
from fastmr.checking.sample import Sample
from fastmr.engine import Run
from fastmr.errors import Error
from fastmr.job import Job
from fastmr.result import Result
from fastmr.spec import Kind
from fastmr.status.report import Report

Answer = dict[bytes | str, list[Any]]
"""Each output key with its values. A key is encoded or, as a reducer may write any object, given by its repr."""


class Trial(NamedTuple):
    size: float
    """Of its input."""
    report: Report

    def count(self, counter: str) -> int:
        return self.report.counters.get(counter, 0)

    def tasks(self, kind: Kind) -> int:
        return self.report.phases[kind].total if kind in self.report.phases else 0

    def seconds(self, kind: Kind) -> float:
        """Of all the phase's tasks."""
        return self.report.phases[kind].task_seconds.sum if kind in self.report.phases else 0.0

    @property
    def critical_path(self) -> float:
        return self.report.c3.slowest_map_seconds + self.report.c3.slowest_reduce_seconds


class Trials:
    """With `map_only`, no trial has reducers."""

    def __init__(self, run: Run, folder: str, map_only: bool) -> None:
        self._run, self._output, self._map_only = run, os.path.join(folder, "trial"), map_only
        self._last: Result | None = None
        self.undivided = False
        """Run one map and one reducer whatever is asked: the job is known to raise otherwise."""

    def run(self, job: Job, sample: Sample, maps: float, reducers: int, output_format: Any = "pairs") -> Trial:
        """Run about `maps` maps. A fraction makes them uneven: with 1.5, one has twice the input of the other."""
        if self.undivided:
            maps = reducers = 1
        pieces = [piece.size for each in sample.pieces for piece in each]
        split_size = sample.size / maps + (len(pieces) if maps == 1 else max(pieces, default=0) / 2)
        self._last = self._run.write(
            job,
            sample.inputs(),
            self._output,
            split_size=int(split_size) + 1,
            reducers=0 if self._map_only else reducers,
            output_format=output_format,
            overwrite=True,
        )
        return Trial(sample.size, msgspec.convert(self._last.report, Report))

    def answer(self) -> Answer:
        """The output of the last trial, which wrote pairs."""
        assert self._last is not None
        answer: Answer = {}
        pairs = self._last._input()
        for split in pairs.splits(1 << 62):
            for key, value in pairs.read(split):
                try:
                    answer.setdefault(encode_key(key), []).append(value)
                except Error:
                    answer.setdefault(repr(key), []).append(value)
        return answer


def variant(job: Job, **changes: Any) -> Job:
    functions = ("mapper", "batch_mapper", "reducer", "batch_reducer", "combiner", "partitioner")
    parts = (*functions, "total_order", "sort_values", "name")
    return Job(**{**{part: getattr(job, part) for part in parts}, **changes})
