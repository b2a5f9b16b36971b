"""A session starts its workers once, and runs any number of rounds on them."""

import os
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Self

import msgspec

from fastmr.code import fingerprint, loading
from fastmr.code.bundle import side_files
from fastmr.errors import JobError, UsageError
from fastmr.options import Options
from fastmr.result import Result
from fastmr.runner import inline
from fastmr.runner.books import Books
from fastmr.runner.dispatch import Dispatcher
from fastmr.runner.failure import HostsLost
from fastmr.runner.fleet import Fleet
from fastmr.runner.output import SIDE, Claim, destination_of, output_trouble, temporary_folder
from fastmr.runner.plan import Plan, disk_inputs, sources_of
from fastmr.runner.whereabouts import MoreInput, Whereabouts
from fastmr.status import log
from fastmr.status.monitor import Monitor
from fastmr.storage.destination import Destination, staged_name
from fastmr.task.spec import Source

if TYPE_CHECKING:
    from fastmr.job import Job


class Session:
    def __init__(self, options: Options) -> None:
        self.options = options
        self._monitor = Monitor(options)
        self._fleet = Fleet(options, self._monitor)
        self._side_files = side_files(options.files)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(loading.forget)
            stack.enter_context(self._monitor)
            if self.options.inline:
                self._monitor.host_joined(inline.HOST, 1, inline.memory_of(self.options))
            else:
                stack.callback(self._fleet.stop)
                self._fleet.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def round(self, job: "Job", input: Any, output: Any, **overrides: Any) -> Result:
        """Run one job. `overrides` are options for this round alone; those that shape the workers have no effect."""
        options = self.options.updated(overrides)
        sources = sources_of(job, input)
        whereabouts = Whereabouts(disk_inputs(sources), self._fleet)
        if options.map_tasks is not None:
            return self._rehearse(job, sources, options, whereabouts)
        destination = destination_of(output, options)
        if whereabouts.incomplete or options.resume:
            whereabouts.gather()
        while True:
            try:  # Work starts on what is known, before all hosts have answered.
                return self._run(job, sources, destination, options, whereabouts)
            except MoreInput:
                whereabouts.gather()

    def _rehearse(self, job: "Job", sources: list[Source], options: Options, whereabouts: Whereabouts) -> Result:
        """Run the chosen map tasks. Their output is a fraction of the job's, so it must never stand in its place."""
        options = options.updated({"resume": False, "fsync": False})
        with temporary_folder(options) as folder:
            result = self._run(job, sources, destination_of(os.path.join(folder, "out"), options), options, whereabouts)
        log.warning("The chosen map tasks ran without an error. No output was written.")
        return Result(result.counters, [], result.report, options.output_format)

    def _run(
        self, job: "Job", sources: list[Source], destination: Destination, options: Options, whereabouts: Whereabouts
    ) -> Result:
        plan = Plan(job, sources, options)
        if options.map_tasks is not None and max(options.map_tasks, default=len(plan.maps)) >= len(plan.maps):
            raise UsageError(f"map_tasks must name some of the job's {len(plan.maps)} map tasks, counted from 0.")
        identity = fingerprint.identity(plan.packed, plan.split_size)
        claim = Claim(destination, options, identity, plan.input_paths())
        report = claim.finished or self._work(plan, claim, options, whereabouts)
        files = [f"{destination.location}/{name}" for name in report["files"]]
        return Result(report["counters"], files, report, plan.program.output, getattr(destination, "filesystem", None))

    def _work(self, plan: Plan, claim: Claim, options: Options, whereabouts: Whereabouts) -> dict[str, Any]:
        """Run what the claim's journal lacks, publish, and return the report."""
        monitor, books = self._monitor, None
        try:
            books = Books(plan, claim, options)
            monitor.round_started(plan.name, len(plan.maps), plan.reducers, plan.input_bytes, len(books.samples))
            parts = plan, claim, books, options, monitor, self._side_files
            (inline.Inline(*parts) if options.inline else Dispatcher(*parts, self._fleet, whereabouts)).run()
            files = books.files()
            names = [name for name in files if not name.startswith(f"{SIDE}/")]
            if not books.history.publishing:
                staged = [staged_name(claim.token, files[name], name) for name in names]
                plan.program.output._reconcile(claim.destination, staged)
            claim.move_into_place(files)
            report = monitor.round_ended(books.counters())
            report.update(options.report_extra, files=names, fingerprint=claim.fingerprint)
            skipped = msgspec.json.Encoder().encode_lines(books.skipped())
            claim.finish(report, options.skipped_before + skipped)
        except MoreInput:
            monitor.round_ended({}, "A host has more input, so the round starts again with it.")
            claim.abandon(None, keep=False)
            raise
        except BaseException as cause:
            error = JobError(output_trouble(claim.destination, cause)) if isinstance(cause, OSError) else cause
            interrupted = isinstance(error, HostsLost) or not isinstance(error, Exception)
            keep = bool(books and books.has_output and (interrupted or books.history.resumes))
            if keep:
                error.add_note("The finished parts are kept. To continue from them, run again with resume (--resume).")
            claim.abandon(monitor.round_ended({}, error), keep=keep)
            if error is cause:
                raise
            raise error from cause
        return report
