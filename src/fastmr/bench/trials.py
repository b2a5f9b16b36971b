"""The paper's grep and sort, timed. A trial is returned only if its output was right."""

import os
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory, gettempdir
from typing import Any

import msgspec
from msgspec import Struct

import fastmr
from fastmr._native.gensort import RECORD_SIZE
from fastmr.bench.records import Survey, generate, validate
from fastmr.options import Options
from fastmr.status import wording
from fastmr.status.report import Rates, Report

PATTERN = b"xyz"
PLACE_OPTIONS = ("workers", "hosts", "ray", "encrypt", "memory", "scratch", "progress")
"""The options that also apply to generating and validating. The rest shape only the timed jobs."""


class Stage(Struct):
    """When one phase ran, and the bytes that went through it."""

    name: str
    start: float
    end: float
    size: int


class Trial(Struct, kw_only=True):
    name: str
    seconds: float
    """The whole call: starting the workers, the job, and its commit."""
    output_records: int
    checksum: str
    maps: int
    reducers: int
    stages: list[Stage]
    rates: Rates
    slots: list[int]
    """Of each host that took part."""
    backups: int
    redone: int
    """Finished maps whose output was lost."""
    deaths: list[float]
    """When a host was lost or an attempt failed."""


class Bench:
    """Generated records in `folder`, and the jobs that can be timed on them."""

    def __init__(self, folder: str, records: int, options: dict[str, Any]) -> None:
        self.folder, self.records, self.size, self.options = folder, records, records * RECORD_SIZE, options
        self.input, self._output = os.path.join(folder, "input"), os.path.join(folder, "output")
        self._place = {name: options[name] for name in PLACE_OPTIONS if name in options}
        # Synced, so that the input is not still being written to disk while a trial is timed.
        generate(records, self.input, **self._place)
        self.survey = validate(self.input, **self._place)
        if self.survey.records != records:
            raise fastmr.JobError(f"{self.survey.records:,} records were generated instead of {records:,}.")

    def grep(self, **options: Any) -> Trial:
        job = fastmr.Job(fastmr.Grep(PATTERN, fixed=True), name="grep")
        options.update(reducers=0, output_format=fastmr.RawOutput())
        return self._time(job, fastmr.Text(self.input, binary=True), PATTERN, options)

    def sort(self, name: str = "sort", input: fastmr.Input | None = None, **options: Any) -> Trial:
        job = fastmr.Job(total_order=True, name=name)
        options.setdefault("output_format", fastmr.RawOutput(b""))
        return self._time(job, input or fastmr.Records(self.input), None, options)

    def _time(self, job: fastmr.Job, input: fastmr.Input, pattern: bytes | None, options: dict[str, Any]) -> Trial:
        """Run a job that should give the records that hold `pattern`, or with None all records in order."""
        start = time.perf_counter()
        result = job.run(input, self._output, **(self.options | options))
        seconds = time.perf_counter() - start
        found = validate(self._output, **self._place)
        shutil.rmtree(self._output)
        expected = validate(self.input, pattern, **self._place) if pattern else self.survey._replace(disorder=None)
        for field in ("records", "checksum", "disorder"):
            if getattr(found, field) != getattr(expected, field):
                raise fastmr.JobError(
                    f"The output of {job.name} is wrong: {field} is {getattr(found, field)}, not "
                    f"{getattr(expected, field)}. That is a fault in fastmr, or in this machine's memory or disk."
                )
        return _trial(job.name, seconds, found, msgspec.convert(result.report, Report))


def _trial(name: str, seconds: float, output: Survey, report: Report) -> Trial:
    totals, phases = report.rounds[-1], report.phases
    sizes = {"sample": 0, "map": totals.input_bytes, "reduce": totals.output_bytes}
    stages = [Stage(kind, phase.start or 0, phase.end or 0, sizes[kind]) for kind, phase in phases.items()]
    if busy := [interval for interval, rate in enumerate(report.rates.shuffle) if rate]:
        step = report.rates.step
        stages.insert(-1, Stage("shuffle", busy[0] * step, (busy[-1] + 1) * step, totals.shuffle_bytes))
    hosts = [host for host in report.hosts if host.slots]
    deaths = [host.lost for host in hosts if host.lost is not None]
    deaths += [span.end for lane in report.timeline for span in lane.spans if span.outcome == "failed"]
    return Trial(
        name=name,
        seconds=seconds,
        output_records=output.records,
        checksum=f"{output.checksum:x}",
        maps=phases["map"].total,
        reducers=phases["reduce"].total if "reduce" in phases else 0,
        stages=stages,
        rates=report.rates,
        slots=list({host.name: host.slots for host in hosts}.values()),
        backups=sum(phase.backups for phase in phases.values()),
        redone=phases["map"].redone,
        deaths=sorted(deaths),
    )


@contextmanager
def prepared(size: int, parent: str | None, options: dict[str, Any], shuffles: int = 1) -> Iterator[Bench]:
    """A `Bench` of `size` bytes in a temporary folder under `parent`, if the disks have room for it.

    `shuffles` is how many copies of the shuffle this machine may hold: 0 if nothing is sorted, 2 if it goes over TCP.
    """
    if size < RECORD_SIZE:
        raise fastmr.UsageError(f"--size is less than one record of {RECORD_SIZE} bytes. Give a unit, as in 1GB.")
    checked = Options.parse(options)
    if checked.reducers == 0:
        raise fastmr.UsageError("Sorting needs at least one reducer.")
    scratch = checked.scratch or (gettempdir(),)
    parent = parent or scratch[0]
    needs = [(parent, 2.0 * size if shuffles else size)]
    # Map output is a little larger than the input, and a map that spills holds its share twice for a moment.
    needs += [(folder, 1.2 * shuffles * size / len(scratch)) for folder in scratch]
    check_room(needs, "Lower --size, or choose another disk with --folder and --scratch.")
    with TemporaryDirectory(prefix="fastmr-bench-", dir=parent) as folder:
        yield Bench(os.path.abspath(folder), size // RECORD_SIZE, options)


def check_room(needs: list[tuple[str, float]], cure: str) -> None:
    """Refuse unless each folder's disk can take its bytes, with those of the other folders on that disk."""
    by_device: Counter[int] = Counter()
    for folder, size in needs:
        os.makedirs(folder, exist_ok=True)
        by_device[os.stat(folder).st_dev] += int(size)
    for folder, _ in needs:
        needed, free = by_device[os.stat(folder).st_dev], shutil.disk_usage(folder).free
        if needed > free:
            raise fastmr.UsageError(
                f"This needs {wording.size(needed)} in {folder}, which has {wording.size(free)} free. {cure}"
            )
