"""Condition c.1: the job gives the serial result however it is divided.

The runs are ordered so that each adds one thing to those that already agreed. The first to differ names the cause.
"""

import math
import pickle
from collections.abc import Iterator
from reprlib import Repr
from typing import Any

from fastmr._native.keys import decode_key
from fastmr.checking.findings import Difference, SameResult
from fastmr.checking.sample import PIECES, Sample
from fastmr.checking.trials import Answer, Trials, variant
from fastmr.errors import JobError
from fastmr.job import Job
from fastmr.status.wording import count

REDUCERS = 4
ROUNDING = 1e-9
SINGLE_PRECISION_ROUNDING = 1e-4

UNSTEADY = (
    "the functions are not deterministic. Look for random numbers, the time, the order of a set, "
    "or a global variable that outlives a task."
)
COMBINER = (
    "the combiner. It may run any number of times, on any part of a key's values and on its own output, and none of "
    "that may change the result. A mean of means is not the mean: combine (sum, count), and divide in the reducer."
)
MAPPER = (
    "the mapper carries something from one record to the next, such as a count, a header or the previous line. "
    "Each map starts afresh and sees only its own part of the input."
)
REDUCER = (
    "the reducer carries something from one key to the next, or the partitioner sends one key to several reducers. "
    "Each reducer starts afresh and sees only its own keys."
)


def same_result(trials: Trials, job: Job, sample: Sample, serial: Answer) -> SameResult:
    agreeing = []
    for candidate, maps, reducers, remark, cause in _plan(job):
        try:
            trial = trials.run(candidate, sample.divided() if maps > 1 else sample, maps, reducers)
        except JobError as error:
            run = f"{count(math.ceil(maps), 'map')}, {count(reducers, 'reducer')}{remark}"
            difference: Difference | None = Difference(run=run, cause=cause, error=str(error))
        else:
            run = f"{count(trial.tasks('map'), 'map')}, {count(trial.tasks('reduce'), 'reducer')}{remark}"
            difference = _compare(serial, trials.answer(), run, cause)
        if difference:
            break
        agreeing.append(run)
    return SameResult(holds=difference is None, keys=len(serial), agreeing_runs=agreeing, difference=difference)


def _plan(job: Job) -> Iterator[tuple[Job, float, int, str, str]]:
    plain = _without_combiner(job)
    off = "" if plain is job else ", combiner off"
    yield job, 1, 1, " (a rerun)", UNSTEADY
    if plain is not job:
        yield plain, 1, 1, off, COMBINER
    yield plain, PIECES, 1, off, MAPPER
    yield plain, 1.5, REDUCERS, off, REDUCER
    if plain is not job:
        yield job, PIECES, REDUCERS, ", combiner on", COMBINER
        yield job, 1.5, 1, ", combiner on", COMBINER


def _without_combiner(job: Job) -> Job:
    fold: Any = job.reducer
    if any(fold is builtin for builtin in (sum, min, max)):  # These combine by themselves.
        return variant(job, combiner=None, reducer=lambda key, values: [(key, fold(values))])
    return job if job.combiner is None else variant(job, combiner=None)


def _compare(serial: Answer, other: Answer, run: str, cause: str) -> Difference | None:
    keys = [key for key in serial | other if not _same_values(serial.get(key, []), other.get(key, []))]
    if not keys:
        return None
    key = min(keys, key=lambda key: (key not in serial or key not in other, repr(key)))
    return Difference(
        run=run,
        cause=cause,
        keys=len(keys),
        key=_show(decode_key(key)) if isinstance(key, bytes) else key[:300],
        serial=_show_values(serial.get(key)),
        other=_show_values(other.get(key)),
    )


def _same_values(one: list[Any], other: list[Any]) -> bool:
    """One key may come from several reducers, so the order of its values means nothing."""
    return alike(one, other) or alike(sorted(one, key=repr), sorted(other, key=repr))


def alike(one: Any, other: Any, rounding: float = ROUNDING) -> bool:
    """Whether two values are equal but for floating-point rounding, at any depth."""
    try:
        if (one == other) is True:
            return True
    except (ValueError, TypeError):  # An array has no single truth value.
        pass
    if hasattr(one, "tolist") and hasattr(other, "tolist"):
        single = str(getattr(one, "dtype", "")) in ("float16", "float32")
        return alike(one.tolist(), other.tolist(), SINGLE_PRECISION_ROUNDING if single else rounding)
    if isinstance(one, int | float) and isinstance(other, int | float):
        if isinstance(one, int) and isinstance(other, int):
            return False
        return math.isclose(one, other, rel_tol=rounding, abs_tol=rounding) or (one != one and other != other)
    if type(one) is not type(other):
        return False
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(alike(one[name], other[name], rounding) for name in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(alike(a, b, rounding) for a, b in zip(one, other, strict=True))
    if getattr(one, "__dict__", None):
        return alike(vars(one), vars(other), rounding)
    return pickle.dumps(one) == pickle.dumps(other)


def _show(value: Any) -> str:
    shortener = Repr()
    shortener.maxstring = shortener.maxother = shortener.maxlong = 80
    return shortener.repr(value)[:300]


def _show_values(values: list[Any] | None) -> str:
    if values is None:
        return "(absent)"
    return _show(values[0]) if len(values) == 1 else f"{len(values):,} values: {_show(values)}"
