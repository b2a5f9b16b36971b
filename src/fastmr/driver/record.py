"""What a run has in its output folder: its claim, and its journal with what earlier runs into that folder finished."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from fastmr.code import fingerprint
from fastmr.driver.plan import Plan
from fastmr.errors import UsageError
from fastmr.options import Options
from fastmr.status import log
from fastmr.status.report import Round
from fastmr.storage import journal
from fastmr.storage.committer import OutputCommitter, trouble
from fastmr.storage.destination import TEMPORARY
from fastmr.storage.kept import KeptRounds

START_AGAIN = "Run it again without resume (--resume)."
_PARTS = {
    "code": "the job's code",
    "input": "the input",
    "layout": "the output format or options, reducers or split size",
}


@contextmanager
def refusing(committer: OutputCommitter) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(trouble(committer.destination, error)) from None


class RunRecord:
    def __init__(self, committer: OutputCommitter, kept: KeptRounds | None, options: Options) -> None:
        self.committer, self.kept, self._options = committer, kept, options
        self.log = journal.CommitLog([journal.Header(journal.VERSION, os.urandom(8).hex())])
        self.complete: dict[str, Any] | None = None
        """The output's report, for as long as `resume` finds each round to be the one that it lists."""
        self.read_parts: dict[str, str] = {}
        """The kept parts that the program has read, which go into the output: name -> staged name."""
        self.published = False
        self.series: int | None = None
        """How many rounds came before the current series, in a run that has those."""
        self._replaces: dict[str, Any] | None = None
        """The report of a run that release 0.1 finished, if this one has to repeat it."""

    @property
    def resumed(self) -> bool:
        return self.complete is not None or self.log.resumes > 0

    def open(self, inputs: Iterable[str], overwrite: bool) -> None:
        """Claim the output. Unless the run is to start afresh, nothing that an earlier one left is changed yet.

        `overwrite`: the first round is also the last, and asks for that itself.
        """
        self._options = self._options.updated({"overwrite": overwrite or None})
        committer, options = self.committer, self._options
        with refusing(committer):
            committer.refuse_own_input(inputs)
            records: list[journal.Record] = []
            if TEMPORARY in committer.destination.names() or os.path.exists(committer.journal_path):
                committer.lock()
                records = journal.read(committer.journal_path)
            earlier = journal.CommitLog(records[:1]).header
            stale = [*earlier.stale_tokens, earlier.token] if records else []
            records = records if records and committer.is_staging(earlier.token) else []
            if self.kept and os.path.exists(os.path.join(self.kept.folder, "journal")):
                from fastmr.driver import release_1

                stale += release_1.tokens(self.kept)
                if options.resume:
                    records = release_1.migrated(self.kept, records, committer, bool(options.overwrite))
            if records and options.resume:
                self.log = journal.CommitLog([*records, journal.Resumed()])
                self._claim()
                return
            self.log = journal.CommitLog([journal.Header(journal.VERSION, self.log.header.token, stale)])
            self.complete = committer.complete_report() if options.resume else None
            if self.complete is None:
                # A pipeline's last round may yet ask to replace some partitions, and so that round checks for room.
                self._start_afresh(options.overwrite, checked_later=bool(self.kept) and committer.has_partitions())
            elif self.complete.get("fastmr") != "0.1.0":
                rounds = msgspec.convert(self.complete.get("rounds", []), list[Round])
                self.log.rounds = [
                    # Release 0.1 had one digest where there are now two.
                    journal.Finished(round, v1="-" not in round.fingerprint)
                    for round in rounds
                    if round.fingerprint
                ]

    def uses_v1(self, number: int) -> bool:
        """Whether release 0.1 planned this round, so that it has to be split in the same way."""
        if self.complete:
            marked = self.complete.get("split_as_v1") or (self.complete.get("fastmr") == "0.1.0" and number == 1)
            return bool(marked) and len(self.complete["rounds"]) == number
        return bool(self.log.started and self.log.started.v1 and self.log.started.number == number)

    def finished_round(self, number: int, plan: Plan, last: bool) -> Round | None:
        """This round, if an earlier run finished it. Raises if that run had another in its place."""
        rounds, options = self.log.rounds, self._options
        if number == 1 and (self.uses_v1(1) or any(each.v1 for each in rounds) or (self.complete and not rounds)):
            self._meet_release_1(plan, last)
            rounds = self.log.rounds
        if self.complete is not None and last and self._is_complete(number, plan):
            return msgspec.convert(self.complete["rounds"][-1], Round)
        # A finished run's rounds are gone, so after a change that showed only later, there would be no way on.
        usable = number <= len(rounds) and not last and not (self.complete and options.overwrite)
        if usable and rounds[number - 1].round.fingerprint == plan.digest(rounds[number - 1].v1):
            return rounds[number - 1].round
        if self.complete is not None and options.overwrite:
            self._start_afresh(overwrite=True)
        elif self.complete is not None or (last and self._replaces and not self._is_same_job(self._replaces, plan)):
            raise UsageError(
                f"{self.committer.destination.location} is the complete output of a run with other code, input or "
                "options, so there is nothing to resume. Choose another folder, or add overwrite=True (--overwrite)."
            )
        elif number <= len(rounds):
            raise UsageError(
                f"The code or input of round {number} ({rounds[number - 1].round.name}) has changed. {START_AGAIN}"
            )
        return None

    def start_round(self, number: int, plan: Plan, *, again: bool) -> None:
        """Go on with an interrupted run's commits if they are this round's. A pipeline may correct a failed round."""
        started, v1 = self.log.started, self.uses_v1(number)
        identity = plan.identity(v1)
        if started and started.identity and started.number == number and not again:
            changed = [
                text for part, text in _PARTS.items() if getattr(started.identity, part) != getattr(identity, part)
            ]
            if not changed:
                return
            if not self.kept:
                raise UsageError(
                    f"The run into {self.committer.destination.location} cannot be resumed: {' and '.join(changed)} "
                    "changed since it was interrupted. Run without resume (--resume) to start afresh."
                )
        self.log.append(journal.Started(number, identity, v1))

    def side_files(self) -> dict[str, str]:
        """Of the finished rounds: name -> staged name."""
        return {name: staged for each in self.log.rounds for name, staged in each.side.items()}

    def hand_over(self, output: OutputCommitter) -> tuple[dict[str, str], str]:
        """Stage the side outputs of the current series in a further output. Returns them, and its skipped records."""
        rounds = [] if self.series is None else self.log.rounds[self.series :]
        side = {name: staged for each in rounds for name, staged in each.side.items()}
        for staged in side.values():
            path = os.path.join(self.committer.destination.location, staged)
            with open(path, "rb") as file, output.destination.create(staged) as copy:
                shutil.copyfileobj(file, copy)
        return side, "".join(each.skipped for each in rounds)

    def publish(
        self, files: dict[str, str], suffix: str, report: dict[str, Any], skipped: str, *, keeps_others: bool = False
    ) -> None:
        """Complete the run's own output: the last round's `files`, with what the rounds before it have for it."""
        rounds = self.log.rounds
        further = [each.round.output for each in rounds if each.round.output]
        self.committer.move_into_place(
            self.side_files() | self.read_parts | files, suffix, further, keeps_others=keeps_others
        )
        self.committer.complete(report, "".join(each.skipped for each in rounds) + skipped)
        self.log.close()
        self.committer.release(keep=False)
        self.published = True

    def _is_complete(self, number: int, plan: Plan) -> bool:
        assert self.complete is not None
        released = self.complete.get("fastmr") == "0.1.0"
        same_rounds = number == len(self.complete.get("rounds", ()))
        return same_rounds and self.complete.get("fingerprint") == joined(plan.identity(released))

    def _is_same_job(self, report: dict[str, Any], plan: Plan) -> bool:
        from fastmr.driver import release_1

        code = str(report.get("fingerprint")).partition("-")[0]
        return report["name"] == plan.name and (release_1.has_other_rounds(plan) or code == plan.identity(True).code)

    def _meet_release_1(self, plan: Plan, last: bool) -> None:
        """Start again where what release 0.1 left cannot be matched with this program's rounds."""
        from fastmr.driver import release_1

        report, rebuilt = self.complete, release_1.has_other_rounds(plan)
        if report is not None and (report.get("fastmr") != "0.1.0" or (last and not rebuilt)):
            return
        if report is not None or rebuilt:
            log.warning("fastmr 0.1 kept too little of this run to go on from, so it starts from the beginning.")
            self._replaces = None if self._options.overwrite else report
            self._start_afresh(overwrite=True)

    def _start_afresh(self, overwrite: bool | str, *, checked_later: bool = False) -> None:
        with refusing(self.committer):
            self.committer.check_room(overwrite or checked_later)
            self.log.close()
            self.log, self.complete = (
                journal.CommitLog([self.log.header, *[journal.Resumed()] * self.log.resumes]),
                None,
            )
            self._claim(may_displace=bool(overwrite or self.log.header.stale_tokens))
            if self.kept:
                self.kept.clear()

    def _claim(self, may_displace: bool = True) -> None:
        self.committer.lock()
        self.committer.stage(self.log.header.token, may_displace=may_displace)
        self.log.save(self.committer.journal_path)


def joined(identity: fingerprint.Identity) -> str:
    """As a report has it."""
    return "-".join(msgspec.structs.astuple(identity))
