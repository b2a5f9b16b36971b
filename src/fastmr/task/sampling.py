"""Total order: which maps to sample, the sampling itself, and the boundaries between partitions.

All of it is seeded, so the same input gives the same parts on every run.
"""

from collections import defaultdict
from collections.abc import Iterable

from fastmr._native.sampler import Sampler
from fastmr.task.mapping import Reading
from fastmr.task.spec import Done, TaskMapper

_KEYS_PER_PARTITION = 400
_KEYS_PER_WINDOW = 16
_MOST_KEYS = 400_000
_AMPLE_KEYS = 100_000  # from here on, a quarter as many do for each partition


def plan(map_count: int, reducers: int) -> dict[int, int]:
    """Map index -> keys to draw from it. The maps are spread evenly, in case the input is sorted."""
    if reducers < 2 or map_count == 0:
        return {}
    tasks = min(map_count, max(16, min(4 * reducers, 512), reducers // 2))
    wanted = _KEYS_PER_PARTITION * reducers
    keys = max(_KEYS_PER_WINDOW, min(wanted, max(_AMPLE_KEYS, wanted // 4), _MOST_KEYS) // tasks)
    return {(2 * task + 1) * map_count // (2 * tasks): keys for task in range(tasks)}


class Sample(Reading):
    """Maps a few windows of each split where the input can seek, and all of it otherwise."""

    def run(self) -> Done:
        keys = self.task.sample_records
        sampler = self.sink = Sampler(keys, self.task.index, self.program.sort_values)
        total = self._size
        chosen = []
        for index, split in self.splits:
            input, mapper, _ = self.program.sources[index]
            count = max(4, keys * split.size // max(1, total) // _KEYS_PER_WINDOW)
            # A task mapper may rely on its records being all there, and in a row.
            seeks = hasattr(input, "_windows") and not isinstance(mapper, TaskMapper)
            windows = input._windows(split, count) if seeks else None  # type: ignore[attr-defined]
            chosen += [(index, window) for window in windows or [split]]
        self.read(chosen)
        scale = max(1, total) / max(1, sum(split.size for _, split in chosen))
        return Done(sample=[(key, scale * sampler.records / len(sampler.keys)) for key in sampler.keys])

    def counters(self) -> dict[str, int]:
        return {}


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
