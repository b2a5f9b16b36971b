"""The course of a check: draw a sample that is quick to run, then put the three conditions to it."""

import time
from math import ceil
from typing import Any

from fastmr import capacity
from fastmr.checking.findings import Conditions, Prediction, SampleSize, Speedup
from fastmr.checking.forecast import predict
from fastmr.checking.prose import Findings
from fastmr.checking.same_result import REDUCERS, same_result
from fastmr.checking.sample import PIECES, Sample, draw
from fastmr.checking.small_keys import small_keys
from fastmr.checking.trials import Trials
from fastmr.engine import Options, Plan, Run, sources_of, temporary_folder
from fastmr.errors import InputError, UsageError
from fastmr.job import Job
from fastmr.sizes import parse_size

OPTIONS = (
    "workers",
    "files",
    "env",
    "memory",
    "scratch",
    "reducers",
    "split_size",
    "output_format",
    "fsync",
    "skip_bad_records",
    "task_timeout",
)
DEFAULT_SAMPLE = 16 << 20
SERIAL_SECONDS = 3.0
"""The default sample is cut down to what the job gets through in about this time."""
MEASURING_SECONDS = 2.0
NOISE_SECONDS = 0.05
TIMINGS = 3
"""A busy machine can hold up any one task, so c.3 fails only if it does so this many times."""


def check(
    job: Job, input: Any, *, sample: int | str | None = None, slots: int | None = None, **options: Any
) -> Findings:
    """Run `job` on a sample of `input`, in several ways, and report the three conditions under which MapReduce pays.

    `sample` is the bytes to draw: by default 16 MB, or less if the job is slow. `slots` is the number of task slots
    to predict the whole run for, by default this machine's. `options` are those of the run that you plan.
    """
    if not isinstance(job, Job):
        raise UsageError(f"check takes a fastmr.Job, not {type(job).__name__}.")
    if slots is not None and (not isinstance(slots, int) or slots < 1):
        raise UsageError(f"slots must be a whole number of 1 or more, not {slots!r}.")
    settings = Options.parse({**options, "progress": False, "backup_tasks": False})
    for name in options:
        if name not in OPTIONS:
            raise UsageError(
                f"check runs on this machine and keeps no output. It takes {', '.join(OPTIONS)}, not {name}."
            )
    budget = None if sample is None else parse_size(sample, "sample")
    workers = settings.workers or capacity.cores()
    drawn = draw(sources_of(job, input), 1)
    if not drawn.size:
        raise InputError("The input is empty, so there is nothing to check.")

    began = time.perf_counter()
    with temporary_folder(settings) as folder, Run(settings, None, rounds=True, echo=False) as run:
        trials = Trials(run, folder, map_only=settings.reducers == 0)
        pilot = trials.run(job, drawn.part(1 / PIECES), 1, 1, settings.output_format)
        start_up = time.perf_counter() - began - pilot.critical_path
        drawn = draw(drawn.sources, budget or _affordable(trials, job, drawn, pilot.critical_path), MEASURING_SECONDS)
        serial_runs = [trials.run(job, each, 1, 1) for each in (drawn.part(1 / 16), drawn.part(1 / 4), drawn)]
        serial, c1 = serial_runs[-1], same_result(trials, job, drawn, trials.answer())
        trials.undivided = bool(c1.difference and c1.difference.error)
        prediction = _prediction(trials, job, drawn, settings, workers, slots or workers, start_up)
        for _ in range(TIMINGS):
            divided = trials.run(job, drawn.divided(), PIECES, min(settings.reducers or REDUCERS, 64))
            if pays := divided.critical_path <= 1.1 * serial.critical_path + NOISE_SECONDS:
                break

    c2 = small_keys(serial_runs, divided)
    c3 = Speedup(
        holds=pays,
        serial_seconds=round(serial.critical_path, 4),
        maps=divided.tasks("map"),
        reducers=divided.tasks("reduce"),
        slowest_map_seconds=divided.report.c3.slowest_map_seconds,
        slowest_reduce_seconds=divided.report.c3.slowest_reduce_seconds,
        prediction=prediction,
    )
    return Findings(
        job=job.name,
        holds=c1.holds and c2.holds and c3.holds,
        sample=SampleSize(
            bytes=round(drawn.size), records=serial.count("map.input_records"), input_bytes=round(drawn.input_size)
        ),
        conditions=Conditions(c1, c2, c3),
    )


def _affordable(trials: Trials, job: Job, sample: Sample, overhead: float) -> int:
    """Grow the sample, sixteenfold at a time, to find how many bytes the job gets through in `SERIAL_SECONDS`."""
    budget = 1
    while budget < min(DEFAULT_SAMPLE, sample.input_size):
        budget = max(budget, round(sample.size))
        growth = SERIAL_SECONDS / max(trials.run(job, sample, 1, 1).critical_path - overhead, 1e-3)
        if growth < 16 or budget * 16 >= DEFAULT_SAMPLE:
            return min(int(budget * growth) + 1, DEFAULT_SAMPLE)
        budget *= 16
        sample = draw(sample.sources, budget)
    return DEFAULT_SAMPLE


def _prediction(
    trials: Trials, job: Job, sample: Sample, settings: Options, workers: int, slots: int, start_up: float
) -> Prediction:
    """Time the job with every worker busy, on maps as near as can be to the size that they will really have."""
    plan = Plan(job, list(sample.sources), settings)
    weights = [sum(split.size for _, split in task) or 1 for task in plan.maps]
    unit = sample.input_size / sum(weights)
    map_sizes, reducers = [unit * weight for weight in weights], plan.reducers
    maps = workers * ceil(sample.size / max(map_sizes) / workers)
    small, large = (
        trials.run(job, each, maps, min(reducers, workers), settings.output_format)
        for each in (sample.part(1 / 4), sample)
    )
    return predict(small, large, map_sizes, reducers, slots, start_up)
