"""Judges a failed attempt: whether its task is tried again, and when, or the round has to stop."""

import math

from msgspec.structs import replace

from fastmr.coordinator import events as ev
from fastmr.coordinator.inputs import InputLocations
from fastmr.coordinator.parts import retry_delay
from fastmr.coordinator.roster import Roster
from fastmr.coordinator.state import AttemptState, HostWork, Phase
from fastmr.spec import Failed
from fastmr.storage.names import TASK_FILE

MAX_FAILURES = 4
MAX_LOSSES = 16
UNTIL_A_HOST_COMES = math.inf

Verdict = Failed | float
"""The failure that ends the round, or the seconds after which the task may run again."""


class RetryPolicy:
    def __init__(
        self, settings: ev.Settings, roster: Roster, inputs: InputLocations, usable: dict[int, HostWork]
    ) -> None:
        self._settings, self._roster, self._inputs, self._usable = settings, roster, inputs, usable

    def failed(self, phase: Phase, attempt: AttemptState, failure: Failed, now: float) -> Verdict:
        """Give up on a task that has failed often enough on hosts known to work, or on every host."""
        task = phase.tasks[attempt.index]
        failed_on = task.failed_on = (*task.failed_on, attempt.host)
        if sum(host in phase.proven for host in failed_on) < MAX_FAILURES:
            if len(failed_on) < MAX_LOSSES and any(failed_on.count(host) < MAX_FAILURES for host in self._usable):
                # A disk that is full, or a store that is busy, gets time to recover.
                everywhere = all(host in failed_on for host in self._usable)
                passing = failure.cause == "output" or (failure.cause == "host" and everywhere)
                return retry_delay(self._settings, len(failed_on)) if passing else 0
            if self._roster.expecting:
                return UNTIL_A_HOST_COMES
            if phase.proven and phase.proven.isdisjoint(self._usable) and now < self._roster.may_return_until:
                return self._roster.may_return_until - now  # A host that worked may be about to restart.
        message = f"{failure.message}\nThe task failed {len(failed_on)} times, so the job was stopped."
        return replace(failure, message=message)

    def unreadable(self, phase: Phase, attempt: AttemptState, failure: Failed) -> Verdict:
        """Try each copy of the input, or where all hosts read the same one, each host."""
        task, holder = phase.tasks[attempt.index], self._roster.holder
        files = [] if phase.kind == "reduce" else self._inputs.files(attempt.index)
        task.unreadable_on += (holder(attempt.host), *attempt.sources.values())
        choices = [each for path in files for each in self._inputs.holders(path)] or map(holder, self._usable)
        if any(choice not in task.unreadable_on for choice in choices):
            task.failed_on += () if files else (attempt.host,)
            return self.lost(phase, attempt.index, failure.message)
        return UNTIL_A_HOST_COMES if self._roster.expecting else failure

    def unanswered(self, phase: Phase, index: int, message: str) -> Verdict:
        """The input's holder may be dead, which the driver learns only later. So the tries must last until then."""
        verdict, earlier = self.lost(phase, index, message), phase.tasks[index].losses - 1
        return verdict or (retry_delay(self._settings, earlier) if earlier else 0)

    def lost(self, phase: Phase, index: int, message: str) -> Verdict:
        """Count an end that was probably not the task's fault."""
        task = phase.tasks[index]
        task.losses += 1
        if task.losses < MAX_LOSSES:
            return 0
        return Failed(cause="host", message=f"{phase.kind} {index} was lost {task.losses} times. Last: {message}")


def misnamed(names: list[str]) -> Failed | None:
    """An attempt may add parts, also in partition folders, and side outputs to the output folder, and nothing else."""
    for name in names:
        if not TASK_FILE.fullmatch(name):
            return Failed(cause="user", message=f"A task named its output {name!r}, which is not allowed.")
    return None


def too_many_skipped(limit: int, last_error: str) -> Failed:
    cure = "Repair them, or raise skip_bad_records (--skip-bad-records)."
    return Failed(cause="input", message=f"More than {limit:,} records are bad. {cure} The last one: {last_error}")
