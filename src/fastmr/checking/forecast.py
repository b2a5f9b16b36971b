"""Predicts a whole run from two timed trials with as many tasks, one on a quarter of the other's input.

A map's time is a line through the two trials. Counts that grow more slowly than the input (distinct keys, and what a
map sends after combining) or faster (the rows of a join) follow a power law through them. Reduce time follows the
counts. The tasks of the real run are then laid out on the slots. Disks and networks are taken not to be the limit.
"""

from bisect import bisect_left
from collections.abc import Sequence
from heapq import heapreplace
from math import log

from fastmr.checking.findings import Prediction
from fastmr.checking.trials import Trial

KEY_COST = 5
"""Calling the reducer, or writing a pair, takes about as long as merging this many values."""
NEARLY_BEST = 1.1


def predict(
    small: Trial, large: Trial, map_sizes: Sequence[float], reducers: int, slots: int, start_up: float
) -> Prediction:
    """`map_sizes` is the input of each map of the real run."""
    scale = sum(map_sizes) / large.size
    maps = _map_seconds(small, large, map_sizes)

    def shuffled(counter: str) -> float:
        small_task, large_task = small.size / small.tasks("map"), large.size / large.tasks("map")
        per_task = large.count(counter) / large.tasks("map")
        power = _power(small.count(counter) / small.tasks("map"), per_task, large_task / small_task, 1)
        return sum(per_task * (size / large_task) ** power for size in map_sizes)

    def grown(counter: str, most: float) -> float:
        power = _power(small.count(counter), large.count(counter), large.size / small.size, most)
        return float(large.count(counter) * scale**power)

    work = large.count("shuffle.records") + KEY_COST * (
        large.count("reduce.input_keys") + large.count("output.records")
    )
    whole_work = shuffled("shuffle.records") + KEY_COST * (grown("reduce.input_keys", 1) + grown("output.records", 2))
    reduces = _reduce_seconds(large, large.seconds("reduce") * whole_work / max(work, 1), reducers)
    fixed = start_up + large.seconds("sample")

    def seconds(slots: int) -> float:
        return fixed + _elapsed(maps, slots) + _elapsed(reduces, slots)

    most = max(len(maps), len(reduces), 1)
    good_enough = seconds(most) * NEARLY_BEST
    useful = bisect_left(range(most + 1), True, 1, key=lambda slots: seconds(slots) <= good_enough)
    shuffle = shuffled("shuffle.bytes")
    spills = shuffle * min(slots / len(maps), 1)  # A running map may hold its output twice, spilled and merged.
    return Prediction(
        slots=slots,
        seconds=round(seconds(slots), 3),
        scratch_bytes=round(shuffle + (spills if large.count("spill.files") else 0)),
        maps=len(maps),
        reducers=reducers,
        useful_slots=useful,
        seconds_on_useful_slots=round(seconds(useful), 3),
    )


def _map_seconds(small: Trial, large: Trial, sizes: Sequence[float]) -> list[float]:
    small_size, large_size = small.size / small.tasks("map"), large.size / large.tasks("map")
    small_time, large_time = small.seconds("map") / small.tasks("map"), large.seconds("map") / large.tasks("map")
    slope = large_time / large_size
    if large_size >= 2 * small_size:
        slope = min(max((large_time - small_time) / (large_size - small_size), slope / 10), slope)
    return [large_time + slope * (size - large_size) for size in sizes]


def _reduce_seconds(trial: Trial, total: float, reducers: int) -> list[float]:
    """The heaviest key cannot be divided, and the rest is spread evenly."""
    if not reducers:
        return []
    skew = trial.report.skew
    heaviest = total * skew.heavy_keys[0].share if skew and skew.heavy_keys else 0
    even = (total - heaviest) / reducers
    return [heaviest + even, *[even] * (reducers - 1)]


def _power(before: float, after: float, growth: float, most: float) -> float:
    """The exponent by which a count followed the input's `growth`. Without evidence it is 1."""
    if not before or not after or growth < 1.5:
        return 1
    return min(max(log(after / before, growth), 0), most)


def _elapsed(tasks: Sequence[float], slots: int) -> float:
    """The time for these tasks if each goes to the slot that is free first."""
    busy = [0.0] * max(min(slots, len(tasks)), 1)
    for seconds in tasks:
        heapreplace(busy, busy[0] + seconds)
    return max(busy)
