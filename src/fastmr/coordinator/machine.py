"""The coordinator of one round: `handle(event, now)` returns commands. Every transition of a task is in this file.

Invariants, which the simulator checks after every event:

- A task has at most one commit at a time, and only a running attempt can commit.
- While a reduce is open, each committed map's output is on a usable host.
- All committed and running reduces read the same version of every map. When a map comes back with another
  digest, they are all done again.
- A map never waits for a reduce: a reduce that lacks input gives way in its host's slots.
- The state is O(maps + reduces + hosts), besides each host's list of the maps whose input it holds.
"""

import math
from collections.abc import Sequence

from msgspec import Struct

from fastmr.coordinator import events as ev
from fastmr.coordinator.backups import stragglers
from fastmr.coordinator.placement import Reservations, choose
from fastmr.coordinator.state import Host, Phase, TaskState
from fastmr.task.spec import Kind

MAX_FAILURES = 4
MAX_MISHAPS = 16
MAX_STRIKES = 3
LOCALITY_SECONDS = 0.25
"""How long, at the start, a map waits for an expected host that may hold its input."""


class Plan(Struct, frozen=True, kw_only=True):
    maps: int
    reducers: int
    samples: Sequence[int] = ()
    """The maps whose input is sampled first."""
    backups: bool = True
    task_timeout: float = 600.0
    first_serial: int = 0


class Coordinator:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.samples = Phase("sample", plan.samples)
        self.maps = Phase("map", range(plan.maps))
        self.reduces = Phase("reduce", range(plan.reducers))
        self.phases = {phase.kind: phase for phase in (self.samples, self.maps, self.reduces)}
        self.usable: dict[int, Host] = {}
        self.excluded: dict[int, Host] = {}
        self.attempts: dict[int, ev.Attempt] = {}
        self.aborted = False
        self.expecting = False
        """Set by the caller while a named host has yet to join, which a task may then wait for."""
        self._free: dict[int, Host] = {}
        self._free_for_maps: dict[int, Host] = {}
        self._reservations = Reservations(self.reduces)
        self._deferred: list[tuple[Kind, int]] = []
        self._first_joined = math.inf
        self._serial = plan.first_serial
        self._commands: list[ev.Command] = []

    @property
    def finished(self) -> bool:
        return not self.aborted and not (self.reduces if self.plan.reducers else self.maps).open

    def restore(self, kind: Kind, index: int, serial: int, digest: int) -> None:
        """Before any event: an interrupted run committed this. A map's output counts only once a host has found it."""
        phase = self.phases[kind]
        task = phase.tasks[index]
        task.serial, task.digest = serial, digest
        if kind == "reduce" or not self.plan.reducers:
            self._mark_committed(phase, index)

    def handle(self, event: ev.Event, now: float) -> list[ev.Command]:
        if self.aborted or self.finished:
            return []
        self._commands = []
        match event:
            case ev.Progressed():
                self._progressed(event, now)
                return []
            case ev.Succeeded() if event.serial in self.attempts:
                self._succeeded(self.attempts[event.serial], event.digest, now)
            case ev.Faulted() if event.serial in self.attempts:
                self._faulted(self.attempts[event.serial], event)
            case ev.Tick():
                self._tick(now)
            case ev.HostJoined():
                self._first_joined = min(self._first_joined, now)
                self._admit(host := Host(event.host, event.name, event.slots, event.holds))
                for index, serial in event.kept:
                    self._output_found(host, index, serial)
            case ev.HostLost():
                self._host_lost(event.host)
            case ev.OutputMissing() if self.maps.tasks[event.map].serial == event.serial:
                self._output_damaged(event.map, event.message)
            case ev.Partitioned():
                self._partitioned(event)
        if self.aborted or self.finished:
            for attempt in list(self.attempts.values()):
                self._end(ev.Finish(attempt, "killed"))
        else:
            self._dispatch(now)
        return self._commands

    # Attempts.

    def _progressed(self, event: ev.Progressed, now: float) -> None:
        if (attempt := self.attempts.get(event.serial)) is None:
            return
        if attempt.began is None:
            attempt.began = attempt.moved = now
        if event.steps != attempt.steps:
            attempt.steps, attempt.moved = event.steps, now
        attempt.fraction = event.fraction

    def _succeeded(self, attempt: ev.Attempt, digest: int, now: float) -> None:
        phase, host = self.phases[attempt.kind], self.usable[attempt.host]
        task = phase.tasks[attempt.index]
        if attempt.began is not None:
            phase.durations.append(now - attempt.began)
        phase.proven.add(host.id)
        host.strikes = 0
        if phase is self.maps and self.plan.reducers and task.digest not in (None, digest):
            self._redo_reduces()
        self._mark_committed(phase, attempt.index)
        task.serial, task.digest = attempt.serial, digest
        self._end(ev.Finish(attempt, "committed"))
        self._settle(phase, attempt.index, host)
        blamed, task.failed_on = set(task.failed_on) - {host.id}, ()
        for other in sorted(blamed):
            if suspect := self.usable.get(other):
                suspect.strikes += 1
                if suspect.strikes >= MAX_STRIKES and not self.finished:
                    self._exclude(suspect, f"{suspect.strikes} tasks in a row failed there and succeeded elsewhere")

    def _faulted(self, attempt: ev.Attempt, event: ev.Faulted) -> None:
        phase = self.phases[attempt.kind]
        task = phase.tasks[attempt.index]
        damaged_input = event.cause == "corrupt" and event.source in self.maps.tasks and phase is self.reduces
        if event.cause in ("user", "host", "corrupt") and not damaged_input:
            task.failed_on += (attempt.host,)
        self._end(ev.Finish(attempt, "failed", event.message))
        if event.cause == "input":
            self._abort(ev.Abort(attempt.kind, attempt.index, event.cause, event.message))
        elif damaged_input:
            # An older reduce may have read output that has been replaced since. If not, its retry will tell.
            if attempt.serial > self.maps.tasks[event.source].serial:
                self._output_damaged(event.source, event.message)
        elif event.cause == "input-host":
            self._mishap(attempt.kind, attempt.index, event.message)
        elif event.cause != "skip":
            self._judge(phase, attempt.index, event)

    def _judge(self, phase: Phase, index: int, event: ev.Faulted) -> None:
        """Give up on a task that has failed often enough on hosts known to work, or on every host."""
        failed_on = phase.tasks[index].failed_on
        if sum(host in phase.proven for host in failed_on) < MAX_FAILURES:
            if len(failed_on) < MAX_MISHAPS and any(failed_on.count(host) < MAX_FAILURES for host in self.usable):
                return
            if self.expecting:
                self._deferred.append((phase.kind, index))
                phase.dequeue(index)
                return
        message = f"{event.message}\nThe task failed {len(failed_on)} times, so the job was stopped."
        self._abort(ev.Abort(phase.kind, index, event.cause, message))

    def _mishap(self, kind: Kind, index: int, message: str) -> None:
        task = self.phases[kind].tasks[index]
        task.mishaps += 1
        if task.mishaps >= MAX_MISHAPS:
            self._abort(ev.Abort(kind, index, "host", f"{kind} {index} was lost {task.mishaps} times. Last: {message}"))

    def _abort(self, command: ev.Abort) -> None:
        if not self.aborted:
            self.aborted = True
            self._commands.append(command)

    def _tick(self, now: float) -> None:
        if not self.expecting:
            self._resume_deferred()
        limit = self.plan.task_timeout
        for attempt in [a for a in self.attempts.values() if a.began is not None and now - a.moved > limit]:
            message = (
                f"{attempt.kind} {attempt.index} on {self.usable[attempt.host].name} made no progress for {limit:g} s. "
                "If one record can take that long, raise task_timeout (--task-timeout)."
            )
            phase = self.phases[attempt.kind]
            phase.tasks[attempt.index].failed_on += (attempt.host,)
            self._end(ev.Finish(attempt, "killed", message))
            self._judge(phase, attempt.index, ev.Faulted(attempt.serial, "user", message))
        if self._reservations.stale and self.maps.durations and self.usable:
            self._commands += self._reservations.rebalance(self.usable.values())
        phase = self._current()
        if self.plan.backups and self._free and not phase.waiting and not self.aborted:
            for slow in stragglers(phase, self.attempts.values(), now):
                failed_on = phase.tasks[slow.index].failed_on
                hosts = (h for h in self._free.values() if h.id != slow.host or len(self.usable) == 1)
                if host := next((h for h in hosts if h.id not in failed_on), None):
                    self._start(phase, slow.index, host)

    def _resume_deferred(self) -> None:
        for kind, index in self._deferred:
            task = self.phases[kind].tasks[index]
            if not task.committed and not task.running:
                self.phases[kind].enqueue(index)
        self._deferred.clear()

    def _current(self) -> Phase:
        return self.samples if self.samples.open else self.maps if self.maps.open else self.reduces

    def _dispatch(self, now: float) -> None:
        phase = self._current()
        steal = not self.expecting or phase is self.reduces or now >= self._first_joined + LOCALITY_SECONDS
        for free in (self._free, self._free_for_maps) if phase is self.maps else (self._free,):
            while phase.waiting and (choice := choose(phase, free.values(), self.usable, steal=steal)):
                self._start(phase, *choice)

    def _start(self, phase: Phase, index: int, host: Host) -> None:
        task = phase.tasks[index]
        local = phase is not self.reduces and host.has_input(index)
        attempt = ev.Attempt(self._serial, phase.kind, index, task.attempts, host.id, bool(task.running), local)
        self._serial += 1
        task.attempts += 1
        task.running += (attempt,)
        phase.dequeue(index)
        self.attempts[attempt.serial] = host.attempts[attempt.serial] = attempt
        host.reducing += phase is self.reduces
        self._refile(host)
        self._commands.append(ev.Start(attempt))
        if phase is self.reduces:
            self._commands += self._reservations.release(index)

    def _end(self, command: ev.Finish) -> None:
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

    def _mark_committed(self, phase: Phase, index: int) -> None:
        phase.tasks[index].committed = True
        phase.open -= 1
        phase.dequeue(index)

    def _settle(self, phase: Phase, index: int, host: Host) -> None:
        """The task has just committed on this host: stop its twins, and tell the reducers where a map's output is."""
        task = phase.tasks[index]
        task.host = host.id
        for twin in task.running:
            self._end(ev.Finish(twin, "killed"))
        if phase is self.maps and self.plan.reducers:
            host.outputs.add(index)
            self._commands.append(ev.Publish(index, task.serial, host.id))
            if self._reservations.stale and (len(phase.durations) == 1 or not phase.open):
                self._commands += self._reservations.rebalance(self.usable.values())

    def _output_found(self, host: Host, index: int, serial: int) -> None:
        task = self.maps.tasks[index]
        if task.serial == serial and not task.committed:
            self._mark_committed(self.maps, index)
            self._settle(self.maps, index, host)

    def _output_damaged(self, index: int, message: str) -> None:
        task = self.maps.tasks[index]
        if task.committed:
            self.usable[task.host].outputs.remove(index)
            self._undo(self.maps, index, task)
            self._mishap("map", index, message)

    def _redo_reduces(self) -> None:
        for index, task in self.reduces.tasks.items():
            if task.committed:
                self._undo(self.reduces, index, task)
            for attempt in task.running:
                self._end(ev.Finish(attempt, "killed"))
        self._reservations.stale = True

    def _undo(self, phase: Phase, index: int, task: TaskState) -> None:
        task.committed = False
        phase.open += 1
        phase.enqueue(index)
        self._commands.append(ev.Undo(phase.kind, index))

    # Hosts.

    def _admit(self, host: Host) -> None:
        self.usable[host.id] = host
        self._refile(host)
        self._reservations.stale = True
        self._resume_deferred()

    def _refile(self, host: Host) -> None:
        """Put the host at the back of the queues of those with room, so that work is dealt in turns."""
        busy = len(host.attempts)
        for free, load in ((self._free, busy), (self._free_for_maps, busy - host.reducing)):
            free.pop(host.id, None)
            if load < host.slots:
                free[host.id] = host

    def _host_lost(self, id: int) -> None:
        self.excluded.pop(id, None)
        if host := self.usable.get(id):
            running = list(host.attempts.values())
            self._withdraw(host, lost=True)
            for attempt in running:
                self._mishap(attempt.kind, attempt.index, f"{host.name} was lost while running it.")
        if not self.usable:
            while self.excluded:
                self._admit(self.excluded.popitem()[1])

    def _partitioned(self, event: ev.Partitioned) -> None:
        fetcher, source = self.usable.get(event.host), self.usable.get(event.source)
        if fetcher and source and fetcher is not source:
            fetcher.disputes += 1
            source.disputes += 1
            self._exclude(fetcher if fetcher.disputes > source.disputes else source, event.message)

    def _exclude(self, host: Host, reason: str) -> None:
        """Stop using the host, until no other is left."""
        self._commands.append(ev.Exclude(host.id, reason))
        self._withdraw(host, lost=False)
        self._commands.append(ev.Prefetch(host.id, []))
        host.strikes = 0
        self.excluded[host.id] = host

    def _withdraw(self, host: Host, *, lost: bool) -> None:
        for attempt in list(host.attempts.values()):
            self._end(ev.Finish(attempt, "lost" if lost else "killed"))
        for index in sorted(host.outputs):
            self._undo(self.maps, index, self.maps.tasks[index])
        host.outputs.clear()
        self._reservations.forget(host)
        del self.usable[host.id], self._free[host.id], self._free_for_maps[host.id]
