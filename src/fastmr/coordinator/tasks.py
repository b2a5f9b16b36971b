"""Schedules the tasks of one planned round. Every transition of a task is in this file.

Invariants, which the simulator checks after every event:

- A task has at most one commit at a time, and only a running attempt can commit.
- Each committed map's output is on a usable host, and each committed part has a holder.
- All committed and running reduces read the same version of every map. When a map comes back with another
  digest, they are all done again.
- A map never waits for a reduce: a reduce that lacks input gives way in its host's slots.
- The state is O(maps + reduces + hosts), besides each host's list of the maps whose input it holds.
"""

import math
import os
from collections.abc import Iterator

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator import failures
from fastmr.coordinator.backups import stragglers
from fastmr.coordinator.inputs import InputLocations
from fastmr.coordinator.links import LinkRates
from fastmr.coordinator.parts import KeptParts
from fastmr.coordinator.placement import Reservations, choose, queue_depth, sharing_for
from fastmr.coordinator.roster import Roster, listed
from fastmr.coordinator.state import AttemptState, HostState, HostWork, Phase
from fastmr.spec import Done, Failed
from fastmr.storage.names import kept_part

MAX_BLAMED_FAILURES = 3
LOCALITY_SECONDS = 0.25
"""How long, at the start, a map waits for a host on its way that may hold its input."""


class Scheduler:
    def __init__(
        self,
        plan: ev.Planned,
        settings: ev.Settings,
        roster: Roster,
        inputs: InputLocations,
        parts: KeptParts,
        serials: Iterator[int],
        commands: list[do.Command],
    ) -> None:
        self.samples = Phase("sample", plan.samples)
        self.maps = Phase("map", plan.maps)
        self.reduces = Phase("reduce", range(plan.reducers))
        self.phases = {phase.kind: phase for phase in (self.samples, self.maps, self.reduces)}
        self.final = self.reduces if plan.reducers else self.maps
        """The tasks that write the parts."""
        self.usable: dict[int, HostWork] = {}
        self.excluded: dict[int, HostWork] = {}
        self.attempts: dict[int, AttemptState] = {}
        self.links = LinkRates()
        self.abort: do.Abort | None = None
        self._plan, self._settings, self._roster, self._inputs, self._parts = plan, settings, roster, inputs, parts
        self._serials, self._commands = serials, commands
        self._policy = failures.RetryPolicy(settings, roster, inputs, self.usable)
        self._free: dict[int, HostWork] = {}
        self._free_for_maps: dict[int, HostWork] = {}
        self._reservations = Reservations(self.reduces)
        self._restored: dict[int, tuple[Phase, int]] = {}
        """By serial, the commits of an interrupted run whose output has yet to be found."""
        self._lacking: dict[bytes, float] = {}
        """The input files that no host holds, each with the time since when."""
        self._first_admitted = math.inf
        self._depth = 1
        self._slots = 0
        """Of the usable hosts."""
        self._skipped = self._shuffled = 0
        inputs.planned(plan.inputs)
        for commit in plan.restored:
            self._restore(commit)

    @property
    def finished(self) -> bool:
        return not self.final.open

    def forget_parts(self) -> None:
        if self._plan.keep:
            self._parts.remove(map(self._part, self.final.tasks))

    # Attempts.

    def dispatch(self, now: float) -> None:
        phase = self._current()
        steal = not self._roster.expecting or phase is self.reduces or now >= self._first_admitted + LOCALITY_SECONDS
        if self._depth != (depth := queue_depth(phase, self._slots)):
            self._depth = depth
            for host in self.usable.values():
                self._refile(host)
        for free in (self._free, self._free_for_maps) if phase is self.maps else (self._free,):
            while phase.waiting and (choice := choose(phase, free.values(), self.usable, steal=steal)):
                self._start(phase, *choice, now)

    def progressed(self, event: ev.Progressed, now: float) -> None:
        if attempt := self.attempts.get(event.serial):
            if attempt.began is None or event.steps != attempt.steps:
                attempt.moved = self.usable[attempt.host].state.moved = now
            attempt.began = now - event.age if attempt.began is None else attempt.began
            attempt.steps, attempt.fraction = event.steps, event.fraction

    def ended(self, event: ev.Ended, now: float) -> None:
        if (attempt := self.attempts.get(event.serial)) is None:
            return
        self.usable[attempt.host].state.moved = now
        if isinstance(done := event.result, Failed):
            self.failed(attempt, done, now, event)
        elif failure := failures.misnamed(done.files) or (
            event.problem and Failed(cause="output", message=event.problem)
        ):
            self.failed(attempt, failure, now, event)
        else:
            self._succeeded(attempt, done, now, event)

    def failed(self, attempt: AttemptState, failure: Failed, now: float, ended: ev.Ended | None = None) -> None:
        phase, policy, limit = self.phases[attempt.kind], self._policy, self._plan.skip_limit
        task, cause = phase.tasks[attempt.index], failure.cause
        reads_parts = phase is not self.reduces and any(
            path in self._parts for path in self._inputs.files(attempt.index)
        )
        verdict: failures.Verdict = 0
        self._end(do.Finish(attempt, "failed", failure, ended))
        if not self._settings.retries or (cause == "input" and not reads_parts):
            verdict = failure
        elif cause in ("input", "unreadable"):
            verdict = policy.unreadable(phase, attempt, failure)
        elif cause == "lost":
            verdict = policy.unanswered(phase, attempt.index, failure.message)
        elif cause == "corrupt" and phase is self.reduces and failure.source in self.maps.tasks:
            # An older reduce may have read output that has been replaced since. If not, its retry will tell.
            if attempt.serial > (serial := self.maps.tasks[failure.source].serial):
                self.output_missing(ev.OutputMissing(failure.source, serial, failure.message), now)
        elif cause == "crash" and limit and failure.ordinal not in (task.crashed or {}):
            task.crashed = (task.crashed or {}) | {failure.ordinal: failure.signal}
            # In a batch it takes two crashes to find the record. The exact count comes with the commit.
            if self._skipped - task.skipped + len(task.crashed) // 2 > limit:
                verdict = failures.too_many_skipped(limit, failure.message)
        else:
            verdict = policy.failed(phase, attempt, failure, now)
        self._follow(phase, attempt.index, verdict, now)

    def tick(self, now: float) -> None:
        self._review_deferred(now)
        self._review_attempts(now)
        if (slow := self.links.slow_host(self.usable.values())) and not self._inputs.only_holder(slow[0].id):
            slow[0].state.slow = True
            self._exclude(slow[0], f"its link to the other hosts moves only {slow[1] * 8 / 1e6:.1f} Mbit/s")
        if self._reservations.stale and self.maps.durations and self.usable:
            self._commands += self._reservations.rebalance(self.usable.values())
        phase = self._current()
        if self._settings.backups and self._free and not (phase.waiting or self.abort or self.finished):
            for late in stragglers(phase, self.attempts.values(), now):
                failed_on = phase.tasks[late.index].failed_on
                hosts = (h for h in self._free.values() if h.id != late.host or len(self.usable) == 1)
                if host := next((h for h in hosts if h.id not in failed_on), None):
                    self._start(phase, late.index, host, now)

    def _review_attempts(self, now: float) -> None:
        """An attempt has a deadline from the moment it is sent. One that waits for its turn moves with its host."""
        limit = self._settings.task_timeout
        for attempt in list(self.attempts.values()):
            if attempt.began is None and attempt.kind == "reduce" and self.maps.open:
                attempt.moved = now
            if attempt.serial not in self.attempts or now - attempt.moved <= limit:
                continue
            host = self.usable[attempt.host]
            what = f"{attempt.kind} {attempt.index} on {host.name} made no progress for {limit:g} s."
            if attempt.began is not None:
                cure = "If one record can take that long, raise task_timeout (--task-timeout)."
                self.failed(attempt, Failed(cause="user", message=f"{what} {cure}"), now)
                host.state.moved = now
            elif now - host.state.moved > max(limit, self._roster.patience):
                self.failed(attempt, Failed(cause="host", message=f"{what} It never started."), now)
                self._exclude(host, "it starts none of the tasks that it is sent")

    def _review_deferred(self, now: float) -> None:
        expecting = self._roster.expecting
        if any(map(self._inputs.holders, self._lacking)):  # A copy that was under way has arrived.
            self._end_deferrals()
        for path, since in self._lacking.items():
            if not expecting and now - since > self._roster.patience:
                message = f"Every host that has the input {os.fsdecode(path)} is gone.{listed(self._roster.absent)}"
                self.abort = self.abort or do.Abort(Failed(cause="lost", message=message))
        for phase in self.phases.values():
            for index, until in list(phase.deferred.items()):
                if now >= until or (until == failures.UNTIL_A_HOST_COMES and not (expecting or self._lacking)):
                    phase.enqueue(index)

    def _follow(self, phase: Phase, index: int, verdict: failures.Verdict, now: float) -> None:
        if isinstance(verdict, Failed):
            self.abort = self.abort or do.Abort(verdict, (phase.kind, index))
        elif verdict:
            phase.defer(index, now + verdict)
        elif index in phase.fresh and phase.tasks[index].failed_on:
            phase.dequeue(index)
            phase.enqueue(index)

    def _current(self) -> Phase:
        return self.samples if self.samples.open else self.maps if self.maps.open else self.reduces

    def _start(self, phase: Phase, index: int, host: HostWork, now: float) -> None:
        task, serial, reduces = phase.tasks[index], next(self._serials), phase is self.reduces
        sources = {} if reduces else self._inputs.sources(host.id, index, task.unreadable_on, index + task.losses)
        if isinstance(sources, bytes):
            if not task.running:
                self._lacking.setdefault(sources, now)
                phase.defer(index, failures.UNTIL_A_HOST_COMES)
            return
        local = not reduces and (not sources or (host.has_input(index) and not task.unreadable_on))
        attempt = AttemptState(
            serial, phase.kind, index, task.attempts, host.id, bool(task.running), local, sources, now
        )
        task.attempts += 1
        task.running += (attempt,)
        phase.dequeue(index)
        self.attempts[serial] = host.attempts[serial] = attempt
        host.reducing += reduces
        self._refile(host)
        sharing = sharing_for(host, self._shuffled, self._plan.reducers, self.usable.values()) if reduces else ()
        self._commands.append(do.Start(attempt, task.crashed or {}, *sharing))
        if reduces:
            self._commands += self._reservations.release(index)

    def _end(self, command: do.Finish) -> None:
        attempt = command.attempt
        phase, host = self.phases[attempt.kind], self.usable[attempt.host]
        task = phase.tasks[attempt.index]
        del self.attempts[attempt.serial], host.attempts[attempt.serial]
        host.reducing -= phase is self.reduces
        self._refile(host)
        task.running = tuple(other for other in task.running if other is not attempt)
        if not task.running and not task.committed:
            phase.enqueue(attempt.index)
        self._commands.append(command)

    # Committed work.

    def _succeeded(self, attempt: AttemptState, done: Done, now: float, ended: ev.Ended) -> None:
        phase, host = self.phases[attempt.kind], self.usable[attempt.host]
        task = phase.tasks[attempt.index]
        skipped = 0 if phase is self.samples else len(done.skipped)
        if skipped and self._skipped + skipped - task.skipped > self._plan.skip_limit:
            failure = failures.too_many_skipped(self._plan.skip_limit, done.skipped[-1].error)
            self._end(do.Finish(attempt, "failed", failure, ended))
            self._follow(phase, attempt.index, failure, now)
            return
        if attempt.began is not None:
            phase.durations.append(max(now - ended.age - attempt.began, 0.0))
            host.map_seconds += phase.durations[-1] * (phase is self.maps)
        host.output_bytes += done.counters.get("shuffle.bytes", 0)
        phase.proven.add(host.id)
        host.blamed_failures = 0
        if phase is self.maps and self._plan.reducers and task.digest not in (None, done.digest):
            self._redo_reduces()
        self._forget_commit(phase, attempt.index)
        self._record(phase, attempt.index, attempt.serial, done, [self._roster.holder(host.id)])
        self._mark_committed(phase, attempt.index)
        self._end(do.Finish(attempt, "committed", None, ended))
        self._settle(phase, attempt.index, host)
        blamed, task.failed_on = set(task.failed_on) - {host.id}, ()
        for other in sorted(blamed):
            if suspect := self.usable.get(other):
                suspect.blamed_failures += 1
                if suspect.blamed_failures >= MAX_BLAMED_FAILURES and not self.finished:
                    self._exclude(suspect, f"{MAX_BLAMED_FAILURES} tasks in a row failed there and succeeded elsewhere")

    def _restore(self, commit: ev.Restored) -> None:
        """Map output, and a part that the driver lacks, count only once a host is found to have them."""
        phase = self.phases[commit.kind]
        self._record(phase, commit.index, commit.serial, commit.done, [ev.DRIVER] * commit.on_driver)
        self._restored[commit.serial] = phase, commit.index
        if phase is self.final and commit.on_driver:
            self._reuse(commit.serial, None)

    def _reuse(self, serial: int, host: HostWork | None) -> None:
        phase, index = self._restored.pop(serial)
        self._mark_committed(phase, index)
        self._commands.append(do.Reuse(phase.kind, index))
        self._settle(phase, index, host)

    def _record(self, phase: Phase, index: int, serial: int, done: Done, holders: list[int]) -> None:
        task = phase.tasks[index]
        task.serial, task.digest, task.skipped = serial, done.digest, len(done.skipped) * (phase is not self.samples)
        self._skipped += task.skipped
        self._shuffled += done.counters.get("shuffle.bytes", 0) - task.shuffled
        task.shuffled = done.counters.get("shuffle.bytes", 0)
        if phase is self.final and self._plan.keep:
            self._parts.add(self._part(index), done.counters.get("output.bytes", 0), holders)

    def _forget_commit(self, phase: Phase, index: int) -> None:
        task = phase.tasks[index]
        self._restored.pop(task.serial, None)
        self._skipped, task.skipped = self._skipped - task.skipped, 0
        if phase is self.final and self._plan.keep:
            self._parts.remove([self._part(index)])

    def _part(self, index: int) -> bytes:
        return kept_part(self._plan.keep, index, self.final.tasks[index].serial)

    def _mark_committed(self, phase: Phase, index: int) -> None:
        phase.tasks[index].committed = True
        phase.open -= 1
        phase.dequeue(index)

    def _settle(self, phase: Phase, index: int, host: HostWork | None) -> None:
        """The task has just committed: stop its twins, and tell the reducers where a map's output is."""
        task = phase.tasks[index]
        for twin in task.running:
            self._end(do.Finish(twin, "killed"))
        if phase is self.reduces:
            self._commands += self._reservations.release(index)
        elif host and phase is self.maps and self._plan.reducers:
            task.host = host.id
            host.outputs.add(index)
            self._commands.append(do.Locate(index, task.serial, host.id))
            if self._reservations.stale and (len(phase.durations) == 1 or not phase.open):
                self._commands += self._reservations.rebalance(self.usable.values())

    def output_missing(self, event: ev.OutputMissing, now: float) -> None:
        task = self.maps.tasks.get(event.map)
        if task and task.committed and task.serial == event.serial and not self.finished:
            self.usable[task.host].outputs.remove(event.map)
            self._undo(self.maps, event.map)
            self._follow(self.maps, event.map, self._policy.lost(self.maps, event.map, event.message), now)

    def _redo_reduces(self) -> None:
        for index, task in self.reduces.tasks.items():
            if task.committed or task.serial in self._restored:
                self._undo(self.reduces, index)
            for attempt in task.running:
                self._end(do.Finish(attempt, "killed"))

    def _undo(self, phase: Phase, index: int) -> None:
        task = phase.tasks[index]
        if phase is self.final:
            self._forget_commit(phase, index)
            self._reservations.stale = True
        if task.committed:
            task.committed = False
            phase.open += 1
            phase.enqueue(index)
        self._commands.append(do.Undo(phase.kind, index))

    # Hosts.

    def admit(self, state: HostState, now: float) -> None:
        """The host has opened, and it is known what it holds."""
        self._first_admitted = min(self._first_admitted, now)
        self._commands.append(do.Begin(state.id))
        self._include(host := HostWork(state, self._inputs.local_maps(state.id)))
        kept, state.kept = set(state.kept), ()
        for serial, (phase, index) in list(self._restored.items()):
            if self._parts.holders(self._part(index)) if phase is self.final else serial in kept and not state.slow:
                self._reuse(serial, host)
        if state.slow:
            self._withdraw(host, "killed")
            self._set_aside(host)

    def host_lost(self, id: int, now: float) -> None:
        """Call this once the host is no longer among the holders of any file."""
        self.excluded.pop(id, None)
        lost = [attempt for attempt in self.attempts.values() if id in (attempt.host, *attempt.sources.values())]
        if host := self.usable.get(id):
            self._withdraw(host, "lost")
        for attempt in lost:
            if attempt.serial in self.attempts:
                self._end(do.Finish(attempt, "killed"))
            phase, message = self.phases[attempt.kind], "The host that ran it, or held its input, was lost."
            self._follow(phase, attempt.index, self._policy.lost(phase, attempt.index, message), now)
        for index, task in self.final.tasks.items() if self._plan.keep else ():
            if task.committed and not self._parts.holders(self._part(index)):
                self._undo(self.final, index)
        self._recall_if_last()

    def partitioned(self, event: ev.Partitioned) -> None:
        fetcher, source = self.usable.get(event.host), self.usable.get(event.source)
        if fetcher and source and fetcher is not source and not self.finished:
            fetcher.disputes += 1
            source.disputes += 1
            self._exclude(fetcher if fetcher.disputes > source.disputes else source, event.message)

    def _include(self, host: HostWork) -> None:
        self.usable[host.id] = host
        self._slots += host.slots
        self._refile(host)
        self._reservations.stale = True
        self._end_deferrals()

    def _end_deferrals(self) -> None:
        self._lacking.clear()
        for phase in self.phases.values():
            for index in list(phase.deferred):
                phase.enqueue(index)

    def _refile(self, host: HostWork) -> None:
        """Put the host at the back of the queues of those with room, so that work is dealt in turns."""
        busy = len(host.attempts)
        for free, load in ((self._free, busy), (self._free_for_maps, busy - host.reducing)):
            free.pop(host.id, None)
            if load < host.slots * self._depth:
                free[host.id] = host

    def _exclude(self, host: HostWork, reason: str) -> None:
        """Stop using the host, until no other is left."""
        if len(self.usable) > 1:
            self._commands.append(do.Exclude(host.id, reason))
            self._withdraw(host, "killed")
            self._set_aside(host)

    def _set_aside(self, host: HostWork) -> None:
        self._commands.append(do.Prefetch(host.id, []))
        host.blamed_failures = 0
        self.excluded[host.id] = host
        self._recall_if_last()

    def _recall_if_last(self) -> None:
        if not self.usable:
            while self.excluded:
                self._include(self.excluded.popitem()[1])

    def _withdraw(self, host: HostWork, outcome: do.Outcome) -> None:
        for attempt in list(host.attempts.values()):
            self._end(do.Finish(attempt, outcome))
        for index in sorted(host.outputs):
            self._undo(self.maps, index)
        host.outputs.clear()
        self._reservations.forget(host)
        self._slots -= host.slots
        del self.usable[host.id], self._free[host.id], self._free_for_maps[host.id]
