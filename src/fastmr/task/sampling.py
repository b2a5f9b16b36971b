"""Total order: which maps to sample, the sampling itself, and the boundaries between partitions.

All of it is seeded, so the same input gives the same parts on every run.
"""

from collections import defaultdict
from collections.abc import Iterable
from random import Random
from typing import Any

from fastmr._native.sampler import Sampler
from fastmr.formats.base import Split
from fastmr.formats.windows import Windows
from fastmr.spec import Done, MappedInput, TaskMapper
from fastmr.task.mapping import Reading

_KEYS_PER_PARTITION = 400
_KEYS_PER_WINDOW = 8
_LEAST_WINDOWS = 4
_LARGEST_WINDOW = 4 << 10
_ONE_IN = 32
_EVERYTHING = 1 << 60
_SHORTFALL = 4
"""A sample may have this many times fewer records than the keys that are wanted before more is read."""
_LEAST_KEYS, _MOST_KEYS = 16, 400_000
_AMPLE_KEYS = 100_000  # from here on, a quarter as many do for each partition


def plan(map_count: int, reducers: int) -> dict[int, int]:
    """Map index -> keys to draw from it. The maps are spread evenly, in case the input is sorted."""
    if reducers < 2 or map_count == 0:
        return {}
    tasks = min(map_count, max(16, min(4 * reducers, 512), reducers // 2))
    wanted = _KEYS_PER_PARTITION * reducers
    keys = max(_LEAST_KEYS, min(wanted, max(_AMPLE_KEYS, wanted // 4), _MOST_KEYS) // tasks)
    return {(2 * task + 1) * map_count // (2 * tasks): keys for task in range(tasks)}


class Sample(Reading):
    """Maps a few percent of the splits, in windows, if their formats can start anywhere, and all of them otherwise."""

    _windows: Windows

    def run(self) -> Done:
        keys, sources = self.task.sample_records, [self.program.sources[index] for index, _ in self.splits]
        count = max(keys // _KEYS_PER_WINDOW, _LEAST_WINDOWS)
        out_of = max(_ONE_IN, self._size // (count * _LARGEST_WINDOW))
        if not all(map(_has_windows, sources)):
            out_of = 1
        while True:
            size = max(self._size // (count * out_of), 1) if out_of > 1 else _EVERYTHING
            self._windows = Windows(size, out_of, Random(self.task.index))
            sampler = self.sink = Sampler(keys, self.task.index, self.program.sort_values)
            self.input_records = self._passed = 0
            self.read(self.splits)
            records = max(self.input_records, sampler.records)
            if out_of == 1 or records >= keys // _SHORTFALL:
                return Done(sample=[(key, out_of * sampler.records / len(sampler.keys)) for key in sampler.keys])
            out_of = max(out_of * max(records, 1) * _SHORTFALL // (2 * keys), 1)  # The records are few, or long.

    def _read_split(self, source: MappedInput, split: Split) -> None:
        input: Any = source.input
        for window in input._windows(split, self._windows) if _has_windows(source) else [split]:
            super()._read_split(source, window)

    def counters(self) -> dict[str, int]:
        return {}


def _has_windows(source: MappedInput) -> bool:
    """A task mapper may rely on its records being all there, and in a row."""
    return getattr(source.input, "_starts_anywhere", False) and not isinstance(source.mapper, TaskMapper)


def boundaries(samples: Iterable[Iterable[tuple[bytes, float]]], reducers: int) -> list[bytes]:
    """The first key of each partition but the first. A heavy key is never divided, and the rest share what is left."""
    weights: defaultdict[bytes, float] = defaultdict(float)
    for sample in samples:
        for key, weight in sample:
            weights[key] += weight
    cuts: list[bytes] = []
    left, held = sum(weights.values()), 0.0
    for key in sorted(weights):
        if held and len(cuts) < reducers - 1 and held + weights[key] / 2 > left / (reducers - len(cuts)):
            cuts.append(key)
            left, held = left - held, 0.0
        held += weights[key]
    return cuts
