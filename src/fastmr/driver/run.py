"""A run: one set of workers, one output folder with one journal and one report, and any number of rounds.

To resume, the program runs again from its first line, and each round that the journal holds returns at once with its
recorded counters, so the program takes the same turns. A round's parts are dropped only after the program has let go
of its `Result`, and so a resumed program finds all that it can still name.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from fastmr.code import bundle, loading
from fastmr.coordinator import events as ev
from fastmr.driver.failure import error_for
from fastmr.driver.files import DriverFiles
from fastmr.driver.fleet import Fleet
from fastmr.driver.inline import InlineFleet
from fastmr.driver.listing import DriverListing
from fastmr.driver.plan import JobParts, sources_of
from fastmr.driver.record import RunRecord
from fastmr.driver.round import DriverRound, damaged_round
from fastmr.errors import InputError, JobError, Terminated, UsageError
from fastmr.formats.base import Input
from fastmr.formats.kept import KeptPairs
from fastmr.options import Options
from fastmr.result import Result
from fastmr.status import log
from fastmr.status.monitor import Monitor
from fastmr.status.report import Round
from fastmr.storage import journal, names
from fastmr.storage.committer import OutputCommitter, destination_of, trouble
from fastmr.storage.destination import staged_name
from fastmr.storage.kept import KeptRounds, is_whole
from fastmr.wire import messages as wire
from fastmr.worker import scratch

if TYPE_CHECKING:
    from fastmr.driver.loop import Driver

MAX_READ_BYTES = 64 << 20
"""Of the pairs that a program has read, which its output keeps so that the finished run can be resumed."""


@contextmanager
def temporary_folder(options: Options) -> Iterator[str]:
    try:
        folder = TemporaryDirectory(prefix="fastmr-", dir=scratch.prepare_here(options.scratch)[0])
    except OSError as error:
        raise UsageError(scratch.trouble("this machine", error)) from None
    with folder as path:
        yield path


class KeptResult(Result):
    """A round whose pairs stay on the hosts. Asking for its `files` brings them to the driver."""

    def __init__(self, run: "Run", entry: Round, parts: dict[str, int]) -> None:
        self.counters = dict(entry.counters)
        self._run, self._entry, self._parts = run, entry, parts
        self._format, self._filesystem = "pairs", None

    @cached_property
    def files(self) -> list[str]:  # type: ignore[override]
        return self._run.fetch(self)

    @cached_property
    def report(self) -> dict[str, Any]:  # type: ignore[override]
        return self._run.monitor.report(self._entry) | {"files": list(self._entry.parts)}

    def _part_count(self) -> int:
        return len(self._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return Result, (self.counters, list(self._parts), {})


class Run:
    """With no `output`, nothing outlasts it. Only with `rounds` can it have rounds before the last."""

    def __init__(
        self, options: Options, output: Any, *, rounds: bool = False, resumable: bool = True, echo: bool = True
    ) -> None:
        """With `echo`, what tasks print goes to stderr if the run leaves no folder to keep it in."""
        self.options, self.monitor = options, Monitor(options)
        self._output, self._has_rounds = output, rounds
        self._resumable = resumable and output is not None
        self._echo = echo and not self._resumable
        self._number = 0
        self._named: WeakValueDictionary[int, KeptResult] = WeakValueDictionary()
        self._stored: set[int] = set()
        self._read: list[KeptResult] = []
        self._read_bytes = self._skipped = 0
        self._driver: Driver | None = None
        self._keeps_round = self._keeps_maps = self._keeps = self._closed = self._worked = False
        bundle.side_files(options.files)

    def __enter__(self) -> Self:
        options = self.options
        with ExitStack() as stack:
            stack.callback(loading.forget)
            stack.enter_context(self.monitor)
            output = self._output
            if output is None:
                output = os.path.join(stack.enter_context(temporary_folder(options)), "out")
            committer, kept = self._committer(output, fsync=options.fsync and self._resumable), None
            if self._has_rounds:
                kept = KeptRounds(scratch.prepare_here(options.scratch)[0], committer.destination.location)
                stack.callback(lambda: kept.close(keep=self._keeps and not kept.empty))
            self._record = RunRecord(committer, kept, options)
            files = DriverFiles(os.fsencode(kept.folder) if kept else b"")
            self._fleet = (InlineFleet if options.inline else Fleet)(options, self.monitor, files)
            stack.push(self._close)
            self._fleet.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    @property
    def location(self) -> str:
        return self._record.committer.destination.location

    def step(self, job: JobParts, input: Any, *, pairs: Any = "pairs", **overrides: Any) -> Result:
        """Run a round whose pairs are kept for later rounds, for as long as the program holds its result.

        `pairs` may be a subclass's instance of that output format.
        """
        assert self._record.kept
        entry = self._round(job, input, None, overrides | {"output_format": pairs}).entry
        assert entry
        result = self._named[entry.number] = KeptResult(self, entry, self._record.kept.parts(entry))
        self._stored.add(entry.number)
        return result

    def write(self, job: JobParts, input: Any, output: Any, **overrides: Any) -> Result:
        """Run a round into a further output, which is complete when this returns."""
        committer = self._committer(output, fsync=self.options.updated(overrides).fsync)
        if committer.destination.location == self.location:
            raise UsageError(f"{self.location} is the pipeline's own output, which finish writes.")
        try:
            return _result(self._round(job, input, committer, overrides))
        finally:
            committer.release(keep=self._keeps_round and self._resumable)

    def finish(self, job: JobParts, input: Any, **overrides: Any) -> Result:
        """Run the last round, into the run's own output."""
        return _result(self._round(job, input, self._record.committer, overrides))

    def finish_without_parts(self) -> None:
        """Complete the run's own output with its report and side outputs alone."""
        if self._record.complete is None:
            with self._explained():
                if self._record.committer.has_partitions():
                    self._record.committer.check_room(self.options.overwrite is True)
                self._record.committer.check_staged(self._record.side_files().values())
                self._record.publish({}, "", self.monitor.report(self._record.log.rounds[-1].round) | {"files": []}, "")

    def start_series(self) -> None:
        """In a run with no output: the side outputs and skipped records of the rounds from here go to their `write`."""
        self._record.series = len(self._record.log.rounds)

    def owns(self, result: object) -> bool:
        return isinstance(result, KeptResult) and result._run is self

    def fetch(self, result: Result, *, hold: bool = True) -> list[str]:
        """Bring a kept round's parts to the driver. Held, they stay to the end: a resumed program reads them too."""
        assert isinstance(result, KeptResult)
        record, number = self._record, result._entry.number
        if self._closed:
            return list(result._parts)
        assert self._driver
        if hold:
            self._read.append(result)
        if record.complete is not None:
            with self._explained():
                self._recover_read_parts(result)
        elif self.options.distributed:
            try:
                self._driver.fetch([os.fsencode(path) for path in result._parts])
                self._raise_if_aborted(self.options)
            finally:
                self._driver.tell(ev.RoundClosed())
        if not all(is_whole(path, size) for path, size in result._parts.items()):
            raise damaged_round(number, os.path.dirname(next(iter(result._parts))))
        self._read_bytes += sum(result._parts.values())
        if self._resumable and record.complete is None and self._read_bytes <= MAX_READ_BYTES:
            with self._explained():
                self._store_read_parts(result)
        return list(result._parts)

    # One round.

    def _round(
        self, job: JobParts, input: Any, output: OutputCommitter | None, overrides: dict[str, Any]
    ) -> DriverRound:
        record, allowed = self._record, max(self.options.skip_bad_records - self._skipped, 0)
        options = self.options.updated({"skip_bad_records": allowed} | overrides)
        sources = sources_of(job, input, self._as_input)
        listing = DriverListing(sources, distributed=options.distributed, named_hosts=bool(self._fleet.named))
        driver = self._driver = self._driver or self._open(
            listing, output is record.committer and bool(options.overwrite)
        )
        if record.kept:
            for number in sorted(self._stored.difference(self._named)):
                self._stored.remove(number)
                driver.tell(ev.PartsDropped(os.fsencode(record.kept.place(number))))
        round = DriverRound(self._number + 1, job, sources, options, listing, output, record, self.monitor)
        self._keeps_round = self._keeps_maps = False
        try:
            driver.run_round(round, patient=record.resumed and round.number <= len(record.log.rounds) + 1)
            self._raise_if_aborted(options)
        except BaseException as error:
            self._give_up(driver, round, error)
            raise
        finally:
            self._worked |= round.planned
        assert round.entry
        self._number = round.number
        self._skipped += round.entry.skipped
        return round

    def _open(self, listing: DriverListing, overwrite: bool) -> "Driver":
        """Claim the output, and tell the coordinator what an earlier run left."""
        from fastmr.driver.loop import Driver  # Only now, while the agents start.

        record, options, fleet = self._record, self.options, self._fleet
        record.open(listing.paths(), overwrite)
        header = record.log.header
        settings = ev.Settings(
            expected=fleet.expected,
            named=fleet.named,
            require_hosts=options.require_hosts,
            retries=not options.inline,
            backups=options.backup_tasks,
            task_timeout=options.task_timeout,
            host_timeout=options.host_timeout,
            first_serial=record.log.resumes << 32,
            leftovers=bool(header.stale_tokens or record.log.resumes),
        )
        kept = os.fsencode(record.kept.folder) if record.kept else b""
        opening = wire.Open(header.token, header.stale_tokens, self._resumable, kept)
        driver = Driver(settings, opening, fleet, self.monitor, options.event_log, echo=self._echo)
        if record.kept:
            parts = (part for each in record.log.rounds for part in record.kept.parts(each.round).items())
            driver.tell(ev.PartsRestored([(os.fsencode(path), size, is_whole(path, size)) for path, size in parts]))
        return driver

    def _as_input(self, item: Any) -> Input | None:
        return KeptPairs(item._entry.number, item._parts) if self.owns(item) else None

    def _raise_if_aborted(self, options: Options) -> None:
        if self._driver and (abort := self._driver.abort):
            error = error_for(abort, options, in_pipeline=self._has_rounds)
            cause = self._fleet.error if isinstance(self._fleet, InlineFleet) and abort.task else None
            # With the traceback of the cause, a post-mortem debugger opens in the user's function.
            raise error.with_traceback(getattr(cause, "__traceback__", None)) from cause

    def _give_up(self, driver: "Driver", round: DriverRound, error: BaseException) -> None:
        """Finished work is kept unless the code or the input is at fault. Map output, being large, is kept only where
        a resumed run is likely to follow: when a scheduler ends the run, or the hosts that it needs have gone."""
        commits, cause = self._record.log, driver.abort and driver.abort.failure.cause
        at_fault = cause in ("user", "crash") or isinstance(error, InputError | UsageError)
        if self._resumable and round.planned and (commits.resumes or commits.publishing or not at_fault):
            self._keeps_maps = bool(commits.commits) and (isinstance(error, Terminated) or cause == "lost")
            self._keeps_round = self._keeps_maps or round.has_parts or commits.publishing
        elif not round.planned and commits.resumes:  # The interrupted run's work has not been touched.
            self._keeps_round = self._keeps_maps = True
        if round.planned and not self._keeps_round:
            commits.append(journal.Started(round.number))
        driver.tell(ev.RoundClosed(self._keeps_maps))
        if round.planned or (driver.abort and self._record.complete is None):
            self.monitor.round_failed(round.number, round.name, error)

    def _close(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        """However the run ends, its report is in its output."""
        record, rounds = self._record, len(self._record.log.rounds)
        self._closed = True
        unfinished = not record.published and record.complete is None
        if self._driver is None:  # The output was never claimed.
            self._keeps = bool(record.kept and not record.kept.empty)
        elif unfinished and self._resumable:
            self._keeps = self._keeps_round or rounds > 0
        if error and self._keeps and self._driver and (rounds or record.log.commits):
            kept = (
                f"The work up to round {rounds} is kept in {self.location}." if rounds else "The finished work is kept."
            )
            error.add_note(f"{kept} To continue from it, run again with resume=True (--resume).")
        if self._output is None and record.series is None and any(each.side for each in record.log.rounds):
            log.warning("Side outputs were dropped, as the pipeline has no output folder.")
        refused = isinstance(error, UsageError) and record.log.resumes and not self._worked
        try:
            failed = self.monitor.run_ended(error if unfinished else None) and unfinished and error and not refused
            record.log.close()
            record.committer.release(
                keep=self._keeps and bool(self._driver), failure=self.monitor.report(None) if failed else None
            )
        finally:
            self._fleet.stop(keep=self._keeps)

    # What the program has read.

    def _store_read_parts(self, result: KeptResult) -> None:
        record, destination = self._record, self._record.committer.destination
        if record.published:
            destination.make_folder(names.READ_ROUNDS)
        for index, path in enumerate(result._parts):
            name = staged = names.read_part(result._entry.number, index)
            if not record.published:
                staged = record.read_parts[name] = staged_name(record.committer.token, -1, name)
            with open(path, "rb") as part, destination.create(staged) as copy:
                shutil.copyfileobj(part, copy)

    def _recover_read_parts(self, result: KeptResult) -> None:
        destination, number = self._record.committer.destination, result._entry.number
        for index, (path, size) in enumerate(result._parts.items()):
            if destination.size(name := names.read_part(number, index)) != size:
                raise UsageError(
                    f"{self.location} is complete, but does not keep the pairs of round {number}, which the program "
                    "reads. To run it again, add overwrite=True (--overwrite)."
                )
            with suppress(FileExistsError):
                os.mkdir(os.path.dirname(path))
            with open(path, "wb") as part:
                part.write(destination.read(name))

    def _committer(self, output: Any, *, fsync: bool) -> OutputCommitter:
        return OutputCommitter(destination_of(output, fsync), scratch.first(self.options.scratch))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise JobError(trouble(self._record.committer.destination, error)) from None


def _result(round: DriverRound) -> Result:
    destination, report = round.staging.destination, round.report
    files = [f"{destination.location}/{name}" for name in report["files"]]
    return Result(
        report["counters"], files, report, round.plan.program.output, getattr(destination, "filesystem", None)
    )
