"""The thin server around the coordinator: turns what hosts say into events, and its commands into messages."""

import os
import pickle
import sys
import time

from msgspec import structs

from fastmr.code.packing import dumps
from fastmr.coordinator import events as ev
from fastmr.coordinator import machine
from fastmr.errors import JobError
from fastmr.options import Options
from fastmr.runner.books import Books
from fastmr.runner.failure import HostsLost, task_error
from fastmr.runner.fleet import Fleet
from fastmr.runner.host import Depot, Gone, Host, News, UploadFailed
from fastmr.runner.output import Claim, output_trouble
from fastmr.runner.plan import Plan
from fastmr.runner.whereabouts import Whereabouts
from fastmr.status import log
from fastmr.status.monitor import Monitor
from fastmr.task.spec import Done, Failed, Kind, Task
from fastmr.wire import messages as wire
from fastmr.wire.channel import encode

TICK_SECONDS = 0.05
HOLDER_PATIENCE = 3
"""Times `host_timeout`: how long a task waits for the only holder of its input to come back."""


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        claim: Claim,
        books: Books,
        options: Options,
        monitor: Monitor,
        side_files: dict[str, str],
        fleet: Fleet,
        whereabouts: Whereabouts,
    ) -> None:
        self._plan, self._claim, self._books, self._options = plan, claim, books, options
        self._monitor, self._fleet, self._whereabouts = monitor, fleet, whereabouts
        self._side_files = side_files
        self._begin = wire.Begin(
            fleet.new_round(),
            claim.token,
            claim.stale_token,
            len(plan.maps),
            plan.reducers,
            plan.packed.program,
            dumps(claim.destination, "output"),
        )
        self._depot = Depot(self._begin.round, claim.token, claim.destination, whereabouts.on_driver)
        self._machine = machine.Coordinator(
            machine.Plan(
                maps=len(plan.maps),
                reducers=plan.reducers,
                samples=books.samples,
                backups=options.backup_tasks,
                task_timeout=options.task_timeout,
                first_serial=books.history.resumes << 32,
            )
        )
        self._bundle: bytes | None = None
        self._ready: dict[int, Host] = {}
        self._peers: dict[int, wire.Peer] = {}
        self._locations: dict[int, wire.Location] = {}
        self._news = wire.Published([], [])
        self._has_boundaries: set[int] = set()
        self._parked: dict[int, tuple[ev.Attempt, bytes, float]] = {}
        self._crashed: dict[tuple[Kind, int], dict[int, str]] = {}
        self._ending: tuple[wire.Ended, list[int]] | None = None
        self._resumable: dict[int, int] = {}
        """Serial -> map, for the map output that an interrupted run may have left on the hosts."""

    def run(self) -> None:
        for commit in self._books.history.commits.values():
            self._machine.restore(commit.kind, commit.index, commit.serial, commit.done.digest)
            if commit.kind == self._books.final_kind:
                self._monitor.task_resumed(commit.kind, commit.index, commit.done)
            else:
                self._resumable[commit.serial] = commit.index
        try:
            for host in self._fleet.hosts.values():
                self._greet(host)
            next_tick = time.monotonic() + TICK_SECONDS
            while not self._machine.finished or self._whereabouts.awaited or self._sweeping():
                if heard := self._fleet.hear(TICK_SECONDS):
                    self._hear(*heard)
                if time.monotonic() >= next_tick:
                    self._tick()
                    next_tick = time.monotonic() + TICK_SECONDS
            self._whereabouts.warn_of_silent_hosts()
        finally:
            for host in self._fleet.hosts.values():
                host.send(wire.End())
            self._depot.close()

    def _sweeping(self) -> bool:
        """Whether a named host has yet to be told to remove what an interrupted run left there."""
        return bool(self._claim.stale_token or self._books.history.resumes) and bool(self._fleet.expected)

    def _greet(self, host: Host) -> None:
        host.depot = self._depot
        blobs = {name: data for name, data in self._plan.packed.blobs.items() if name not in host.blobs}
        host.blobs.update(blobs)
        if host.link.local:
            environment = pickle.dumps((sys.path, _working_folder(), self._side_files))
            host.send(structs.replace(self._begin, blobs=blobs, environment=environment))
            return
        if self._bundle is None:
            self._bundle = self._plan.packed.bundle()
        fresh = self._bundle if host.bundle != self._bundle else b""
        host.bundle = self._bundle
        host.send(structs.replace(self._begin, blobs=blobs, bundle=fresh, survey=self._whereabouts.question()))

    def _hear(self, host: Host, news: News) -> None:
        match news:
            case wire.Joined():
                self._greet(host)
            case wire.Ready() if news.round == self._begin.round:
                self._admit(host, news)
            case _ if host.id not in self._ready:
                pass  # It is about an earlier round.
            case wire.Ended():
                self._ended(news)
            case wire.Began() if attempt := self._machine.attempts.get(news.serial):
                task = Task(kind=attempt.kind, index=attempt.index, attempt=attempt.number)
                self._monitor.attempt_started(task, host.name, news.slot, attempt.backup)
                self._handle(ev.Progressed(news.serial))
            case wire.Beat():
                if news.shuffled:
                    self._monitor.shuffled(news.shuffled)
                for serial, progress in news.progress.items():
                    if attempt := self._machine.attempts.get(serial):
                        self._monitor.attempt_progress(attempt.kind, attempt.index, attempt.number, progress)
                        self._handle(ev.Progressed(serial, progress.steps, progress.fraction))
            case wire.Missing():
                self._handle(ev.OutputMissing(news.map, news.serial, news.reason))
            case wire.Unreachable():
                self._handle(ev.Partitioned(host.id, news.host, news.reason))
            case UploadFailed():
                raise JobError(output_trouble(self._claim.destination, news.error))
            case Gone():
                del self._ready[host.id]
                self._whereabouts.forget(host)
                self._handle(ev.HostLost(host.id))

    def _admit(self, host: Host, ready: wire.Ready) -> None:
        if ready.error:
            host.stop(ready.error)
            return
        assert host.joined
        self._whereabouts.admit(host, ready)
        self._broadcast()
        host.send(wire.Published(list(self._peers.values()), list(self._locations.values())))
        self._ready[host.id] = host
        self._peers[host.id] = wire.Peer(host.id, host.name, host.joined.address, host.joined.port)
        self._news.peers.append(self._peers[host.id])
        kept = [(self._resumable[serial], serial) for serial in ready.kept if serial in self._resumable]
        holds = self._whereabouts.local_maps(host, self._plan.maps)
        self._handle(ev.HostJoined(host.id, host.name, host.joined.slots, holds, kept))
        for attempt, *_ in list(self._parked.values()):
            self._start(attempt)

    def _ended(self, ended: wire.Ended) -> None:
        if (attempt := self._machine.attempts.get(ended.serial)) is None:
            return
        heading = f"{attempt.kind} {attempt.index}, attempt {attempt.number} on {self._ready[attempt.host].name}"
        self._books.note_printed(heading, ended.stdout, ended.stderr)
        sizes = self._books.sizes(ended.serial, ended.result) if isinstance(ended.result, Done) else []
        if sizes is None:
            ended.result = Failed(cause="host", message=f"The output of {heading} is not in the output folder.")
        self._ending = ended, sizes or []
        if isinstance(result := ended.result, Done):
            self._handle(ev.Succeeded(ended.serial, result.digest))
        else:
            self._handle(ev.Faulted(ended.serial, self._cause(attempt, ended, result), result.message, result.source))
        self._ending = None

    def _cause(self, attempt: ev.Attempt, ended: wire.Ended, failure: Failed) -> ev.Cause:
        if ended.mishap == "crash" and self._options.skip_bad_records:
            crashed = self._crashed.setdefault((attempt.kind, attempt.index), {})
            if ended.ordinal not in crashed:
                crashed[ended.ordinal] = ended.signal
                # In a batch it takes two crashes to find the record. The exact count comes with the commit.
                self._books.check_skips(len(crashed) // 2, failure.message)
                return "skip"
        return "input-host" if ended.mishap == "input-host" else failure.cause  # type: ignore[return-value]

    def _tick(self) -> None:
        self._handle(ev.Tick())
        if self._options.distributed:
            self._broadcast()
        for _, path, since in self._parked.values():
            patience = HOLDER_PATIENCE * self._options.host_timeout
            if time.monotonic() - since > patience and not self._machine.expecting:
                reasons = "".join(f"\n  {name}: {reason}" for name, reason in self._fleet.failures.items())
                raise HostsLost(f"Every host that has the input {os.fsdecode(path)} is gone.{reasons}")

    def _handle(self, event: ev.Event) -> None:
        self._machine.expecting = bool(self._fleet.expected) or len(self._ready) < len(self._fleet.hosts)
        for command in self._machine.handle(event, time.monotonic()):
            match command:
                case ev.Start():
                    self._start(command.attempt)
                case ev.Finish():
                    self._finish(command)
                case ev.Publish():
                    self._publish(wire.Location(command.map, command.serial, command.host))
                    if command.serial in self._resumable:
                        done = self._books.history.commits["map", command.map].done
                        self._monitor.task_resumed("map", command.map, done)
                case ev.Undo():
                    self._monitor.task_lost(command.kind, command.index)
                    if command.kind == "map":
                        self._publish(wire.Location(command.index, -1, -1))
                    else:
                        self._books.undo_reduce(command.index)
                case ev.Prefetch() if self._options.distributed:
                    self._ready[command.host].send(wire.Reserve(command.partitions))
                case ev.Exclude():
                    log.warning("No more tasks go to %s: %s", self._ready[command.host].name, command.reason)
                case ev.Abort():
                    raise task_error(command.kind, command.index, command.cause, command.message, self._options)

    def _start(self, attempt: ev.Attempt) -> None:
        host = self._ready[attempt.host]
        run = wire.Run(attempt.serial, self._plan.task(attempt.kind, attempt.index, attempt.number))
        run.task.crashed = self._crashed.get((attempt.kind, attempt.index), {})
        if attempt.kind == "reduce":
            self._broadcast()
        else:
            for path, holder in self._whereabouts.holders(host, self._plan.maps[attempt.index], attempt.serial).items():
                if holder == -1:
                    self._parked.setdefault(attempt.serial, (attempt, path, time.monotonic()))
                    return
                run.elsewhere[path] = None if holder is None else self._peers[holder]
            self._parked.pop(attempt.serial, None)
        if attempt.kind == "map" and host.id not in self._has_boundaries:
            self._has_boundaries.add(host.id)
            run.task.boundaries = self._books.boundaries()
        host.send(run)

    def _finish(self, command: ev.Finish) -> None:
        attempt = command.attempt
        task = attempt.kind, attempt.index
        self._parked.pop(attempt.serial, None)
        if self._ending and self._ending[0].serial == attempt.serial:
            ended, sizes = self._ending
            self._monitor.attempt_ended(
                *task, attempt.number, command.outcome, ended.result, ended.stdout, ended.stderr
            )
            if isinstance(ended.result, Done):
                self._books.commit(*task, attempt.serial, attempt.local, ended.result, sizes)
            return
        if host := self._ready.get(attempt.host):
            host.send(wire.Kill(attempt.serial))
        stalled = Failed(cause="user", message=command.message) if command.message else None
        self._monitor.attempt_ended(*task, attempt.number, "failed" if stalled else command.outcome, stalled)

    def _publish(self, location: wire.Location) -> None:
        self._news.locations.append(location)
        if location.host == -1:
            del self._locations[location.map]
        else:
            self._locations[location.map] = location

    def _broadcast(self) -> None:
        """Tell every host what has changed, in one message that is encoded once."""
        if self._news.peers or self._news.locations:
            frame, self._news = encode(self._news), wire.Published([], [])
            for host in self._ready.values():
                host.send_frame(frame)


def _working_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # It has been removed.
        return os.curdir
