"""The effects of one round on the driver: planning it, recording its commits, and publishing what they made."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.driver.listing import DriverListing, on_disk
from fastmr.driver.outline import outline
from fastmr.driver.plan import JobParts, Plan
from fastmr.driver.record import START_AGAIN, RunRecord, joined, refusing
from fastmr.errors import UsageError
from fastmr.formats.divided import Divided
from fastmr.formats.files import FileInput
from fastmr.formats.kept import KeptPairs
from fastmr.formats.resolve import as_output
from fastmr.formats.stores import is_url
from fastmr.options import Options
from fastmr.spec import Done, Failed, Kind, MappedInput, Task
from fastmr.status.monitor import Monitor
from fastmr.status.report import Round
from fastmr.storage import journal, names
from fastmr.storage.committer import OutputCommitter, trouble
from fastmr.storage.destination import staged_name
from fastmr.storage.kept import is_whole
from fastmr.task import sampling
from fastmr.wire.messages import HeldFile


class DriverRound:
    """It writes to `output`: the run's own for the last round, or a further one. With none, its parts are kept."""

    plan: Plan

    def __init__(
        self,
        number: int,
        job: JobParts,
        sources: list[MappedInput],
        options: Options,
        listing: DriverListing,
        output: OutputCommitter | None,
        record: RunRecord,
        monitor: Monitor,
    ) -> None:
        self.number, self.name, self.options, self.listing, self.output = number, job.name, options, listing, output
        self._partition_by = options.partition_by if output else ()
        self._keeps_others = bool(output) and options.overwrite == "partitions"
        if output and (options.partition_by or options.part_size or self._keeps_others):
            divided = Divided(
                as_output(options.output_format), options.partition_by, options.part_size, self._keeps_others
            )
            self.options = options.updated({"output_format": divided})
        self._job, self._sources, self._record, self._monitor = job, sources, record, monitor
        self.last = output is record.committer
        self.staging = output or record.committer
        """Where its attempts stage their files."""
        self.keep = os.fsencode(record.kept.place(number)) if record.kept and not output else b""
        self.planned = False
        self.entry: Round | None = None
        """Once it has finished."""
        self.report: dict[str, Any] = {}
        """Once it has been published to an output."""
        self._samples: dict[int, list[tuple[bytes, float]]] = {}

    @property
    def _log(self) -> journal.CommitLog:
        return self._record.log

    @property
    def has_parts(self) -> bool:
        """Whether a task that writes a part has committed."""
        return self.planned and any(kind == self.plan.final_kind for kind, _ in self._log.commits)

    # Planning.

    def make_plan(self, more: Sequence[Sequence[HeldFile]]) -> ev.Planned | ev.RoundClosed:
        record, options = self._record, self.options
        self.listing.extend(more)
        for source in self._sources if record.uses_v1(self.number) else ():
            if isinstance(source.input, FileInput):
                source.input._split_as_v1()
        plan = self.plan = Plan(self._job, self._sources, options)
        if entry := record.finished_round(self.number, plan, self.last):
            self._reuse(entry)
            return ev.RoundClosed()
        self._claim_further_output()
        self._check_kept_input()
        record.start_round(self.number, plan, again=self.planned)
        if not self._log.publishing:
            self._check_partitions()
        self.planned, self._samples = True, {}
        if not self._log.publishing:
            self._forget_damaged()
        samples = list(plan.samples) if self._log.boundaries is None else []
        maps = options.map_tasks or range(len(plan.maps))[options.only_maps]
        shape = outline(plan, options, maps, len(samples))
        self._monitor.round_started(self.number, plan.name, shape)
        return ev.Planned(
            maps=maps,
            reducers=shape.reducers,
            samples=samples,
            inputs=[self._files_of(splits) for splits in plan.maps] if options.distributed else (),
            keep=self.keep,
            skip_limit=options.skip_bad_records,
            restored=[ev.Restored(c.kind, c.index, c.serial, c.done, self._on_driver(c)) for c in self._log.in_order()],
        )

    def _reuse(self, entry: Round) -> None:
        if self.output:
            self.report = self.output.complete_report() or {}
            if not self.last and (not self.report or entry.output != self.output.destination.location):
                raise UsageError(
                    f"{self.output.destination.location} lacks what round {self.number} wrote. {START_AGAIN}"
                )
        self.entry = entry
        self._monitor.round_resumed(entry)

    def _claim_further_output(self) -> None:
        if (output := self.output) and not self.last:
            with refusing(output):
                output.refuse_own_input(self.listing.paths())
                if not output.is_staging(self._log.header.token):
                    output.check_room(self.options.overwrite)
                output.lock()
                output.stage(self._log.header.token, may_displace=bool(self.options.overwrite))

    def _check_partitions(self) -> None:
        """Partitions may be the work of many runs, so even a resumed run must ask to replace them."""
        if output := self.output:
            with refusing(output):
                if self._keeps_others:
                    output.check_partitions(self._partition_by)
                elif not self.options.overwrite and output.has_partitions():
                    output.check_room(overwrite=False)

    def _check_kept_input(self) -> None:
        """Where there are other hosts, the coordinator looks for the parts."""
        for input, *_ in () if self.options.distributed else self._sources:
            if isinstance(input, KeptPairs) and not all(is_whole(file.path, file.size) for file in input._list()):
                raise damaged_round(input._identity(), os.path.dirname(input._patterns[0]))

    def _forget_damaged(self) -> None:
        """Forget the commits whose staged files did not survive the interruption."""
        commits = self._log.in_order()
        damaged = [commit for commit in commits if self._sizes(commit.serial, commit.done) != commit.sizes]
        # Without a map's digest, nothing could show that the reduces had read the same output.
        lost_map = any(commit.kind != self.plan.final_kind for commit in damaged)
        for commit in [commit for commit in commits if commit.kind == "reduce" and lost_map] + damaged:
            self._log.append(journal.Undone(commit.index, commit.kind))

    def _files_of(self, splits: list[tuple[int, Any]]) -> list[tuple[bytes, int]]:
        sizes = Counter(dict.fromkeys(map(os.fsencode, self.plan.packed.looked_up), 0))
        for number, split in splits:
            input = self._sources[number].input
            if isinstance(input, KeptPairs) or (on_disk(input) and not is_url(split.path)):
                sizes[os.fsencode(split.path)] += split.size
        return list(sizes.items())

    def _on_driver(self, commit: journal.Commit) -> bool:
        size = commit.done.counters.get("output.bytes", 0)
        return not self.keep or is_whole(names.kept_part(self.keep, commit.index, commit.serial), size)

    # Tasks.

    def task(self, start: do.Start, *, with_boundaries: bool) -> Task:
        task = self.plan.task(start.attempt.kind, start.attempt.index, start.attempt.number)
        task.crashed, task.share_above, task.pieces = start.crashed, start.share_above, start.pieces
        if with_boundaries:
            if self._log.boundaries is None:
                samples = [self._samples.pop(index) for index in sorted(self._samples)]
                self._log.append(
                    journal.Boundaries(sampling.boundaries(samples, self.plan.reducers) if samples else [])
                )
            task.boundaries = self._log.boundaries or []
        return task

    def note_printed(self, heading: str, stdout: str, stderr: str) -> None:
        self._record.committer.note_printed(
            f"round {self.number}, {heading}" if self._record.kept else heading, stdout, stderr
        )

    def number_skipped(self, result: Done | Failed) -> None:
        """A record of a file has its offset, whichever round reads it. Any other is found by its round."""
        for record in result.skipped if self._record.kept else ():
            if record.offset is None:
                record.round = self.number

    def measure(self, ended: ev.Ended) -> None:
        """Add the sizes of the files that the attempt says it has staged."""
        try:
            sizes = self._sizes(ended.serial, ended.result) if isinstance(ended.result, Done) else []
            ended.sizes = [size for size in sizes if size is not None]
            ended.problem = "A task's output is not in the output folder." if None in sizes else ""
        except OSError as error:
            ended.problem = trouble(self.staging.destination, error)

    def commit(self, finish: do.Finish) -> None:
        attempt, ended = finish.attempt, finish.ended
        assert ended and isinstance(ended.result, Done)
        if attempt.kind == "sample":
            self._samples[attempt.index] = ended.result.sample
        else:
            done = msgspec.structs.replace(ended.result, profile=b"")
            self._log.append(
                journal.Commit(attempt.kind, attempt.index, attempt.serial, attempt.local, done, ended.sizes)
            )

    def reuse(self, kind: Kind, index: int) -> None:
        self._monitor.task_resumed(kind, index, self._log.commits[kind, index].done)

    def undo(self, kind: Kind, index: int) -> None:
        self._monitor.task_lost(kind, index)
        if kind == self.plan.final_kind:  # A map's commit stays, for its digest.
            self._log.append(journal.Undone(index, kind))

    def _staged(self, serial: int, done: Done) -> dict[str, str]:
        """Each of the attempt's files in the output: its name -> the name under which it is staged."""
        staged = (name for name in done.files if not (self.keep and name.startswith("part-")))
        return {name: staged_name(self._log.header.token, serial, name) for name in staged}

    def _sizes(self, serial: int, done: Done) -> list[int | None]:
        return [self.staging.destination.size(name) for name in self._staged(serial, done).values()]

    # Publishing.

    def publish(self, unasked: dict[str, str], late: list[str]) -> ev.Published:
        """It can be called again after an error."""
        for host, reason in sorted(unasked.items()):
            self._monitor.warn(
                f"{host} could not be asked for input ({reason}). If it has further files, they were not read."
            )
        for host in late if self.last else ():
            self._monitor.warn(f"{host} had not joined when the run ended.", aloud=False)
        try:
            commits = self._log.in_order()
            files = {
                name: staged for commit in commits for name, staged in self._staged(commit.serial, commit.done).items()
            }
            skipped = msgspec.json.Encoder().encode_lines(each for commit in commits for each in commit.done.skipped)
            if self.output:
                self._publish_to(self.output, files, skipped.decode())
            else:
                self._keep(commits, files, skipped.decode())
        except OSError as error:
            return ev.Published(trouble(self.staging.destination, error))
        return ev.Published()

    def _keep(self, commits: list[journal.Commit], side: dict[str, str], skipped: str) -> None:
        parts = {
            os.fsdecode(names.kept_part(b"", commit.index, commit.serial)): commit.done.counters.get("output.bytes", 0)
            for commit in commits
            if commit.kind == self.plan.final_kind
        }
        self.entry = self._monitor.round_ended(self._log.counters(), fingerprint=self.plan.digest(), parts=parts)
        side = {names.in_round(name, self.number): staged for name, staged in side.items()}
        self._log.append(journal.Finished(self.entry, side, skipped))

    def _publish_to(self, output: OutputCommitter, files: dict[str, str], skipped: str) -> None:
        log, format, keeps_others = self._log, self.plan.program.output, self._keeps_others
        parts = list(filter(names.is_part, files))
        parts = sorted(parts) if self._partition_by else parts
        earlier = self._record.side_files().values() if self.last else ()
        if not log.publishing:
            if isinstance(format, Divided):
                format.check_counts(log.counters())
            output.check_replacing(parts, keeps_others=keeps_others)
            format._reconcile(output.destination, [files[name] for name in parts])
        output.check_staged(() if log.publishing else [*files.values(), *earlier])
        log.append(journal.Publishing())
        log.flush(sync=self.options.fsync)
        location = output.destination.location
        further = {} if self.last else {"fingerprint": self.plan.digest(), "output": location}
        self.entry = self.entry or self._monitor.round_ended(log.counters(), **further)
        self.report = self._monitor.report(self.entry) | {
            "files": parts,
            "fingerprint": joined(self.plan.identity()),
        }
        if self._record.uses_v1(self.number):
            self.report["split_as_v1"] = True
        if self._partition_by:
            self.report["partition_by"] = list(self._partition_by)
        if self.last:
            self._record.publish(files, format.suffix, self.report, skipped, keeps_others=keeps_others)
        else:
            side, skipped_before = self._record.hand_over(output)
            output.move_into_place(side | files, format.suffix, keeps_others=keeps_others)
            output.complete(self.report, skipped_before + skipped)
            log.append(journal.Finished(self.entry, {}, skipped))
            output.release(keep=False)


def damaged_round(number: int, folder: str) -> UsageError:
    return UsageError(f"The output of round {number} in {folder} is missing or cut short. {START_AGAIN}")
