"""The loop around the coordinator: what hosts say becomes events, and its commands become messages and effects."""

import os
import pickle
import shutil
import sys
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from fastmr.code.packing import dumps
from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator.machine import Coordinator
from fastmr.driver.fleet import Fleet
from fastmr.driver.link import AgentLink, LinkEvent
from fastmr.driver.printed import LiveLogs
from fastmr.driver.round import DriverRound
from fastmr.spec import Done, Failed, Task
from fastmr.status.monitor import Monitor
from fastmr.wire import messages as wire

TICK_SECONDS = 0.05
LONGEST_STEP = 1.0
"""Of the coordinator's clock. The time for which the driver was busy or suspended is held against no host."""


class Driver:
    """It runs on the program's thread, and only while the program waits for it."""

    round: DriverRound

    def __init__(
        self, settings: ev.Settings, opening: wire.Open, fleet: Fleet, monitor: Monitor, event_log: str, *, echo: bool
    ) -> None:
        self.abort: do.Abort | None = None
        self._coordinator = Coordinator(settings)
        self._opening, self._fleet, self._monitor = opening, fleet, monitor
        self._logs = LiveLogs(monitor, lambda *printed: self.round.note_printed(*printed), echo=echo)
        self._events: deque[ev.Event] = deque()
        self._event_log = event_log
        self._now, self._clock = 0.0, time.monotonic()
        self._surveys = 0
        self._begin: wire.Begin | None = None
        self._in_round: dict[int, wire.Peer] = {}
        self._locations: dict[int, wire.Location] = {}
        self._news = wire.Locations([], [])
        self._has_boundaries: set[int] = set()
        self._write_log(settings)

    def run_round(self, round: DriverRound, *, patient: bool) -> None:
        """Return when the round is over, or `abort` says why it cannot be."""
        self.round, self._begin = round, None
        self._surveys += 1
        try:
            self._wait_for(round.listing.opened(patient=patient))
        finally:
            self._logs.stopped()

    def fetch(self, paths: Sequence[bytes]) -> None:
        """Return when the driver has these kept parts, or `abort` says why it cannot."""
        self._wait_for(ev.PartsWanted(paths))

    def _wait_for(self, event: ev.Event) -> None:
        self.abort = None
        self._events.clear()
        while heard := self._fleet.receive(0):  # Hosts may have come or gone since the last round.
            self._hear(*heard)
        self.tell(event)
        next_tick = time.monotonic() + TICK_SECONDS
        while self._coordinator.stage not in ("idle", "failed"):
            self._fleet.flush()
            if heard := self._fleet.receive(TICK_SECONDS):
                self._hear(*heard)
            if time.monotonic() >= next_tick:
                self.tell(ev.Tick(self._fleet.take_active()))
                self._spread_news()
                next_tick = time.monotonic() + TICK_SECONDS

    def tell(self, event: ev.Event) -> None:
        """Give the coordinator this event, and then those that the effects of its commands lead to."""
        self._events.append(event)
        while self._events:
            earlier, self._clock = self._clock, time.monotonic()
            self._now += min(self._clock - earlier, LONGEST_STEP)
            self._write_log((self._events[0], self._now))
            for command in self._coordinator.handle(self._events.popleft(), self._now):
                self._obey(command)

    def _write_log(self, entry: object) -> None:
        if self._event_log:
            with open(self._event_log, "ab") as file:
                pickle.dump(entry, file)

    # From messages to events.

    def _hear(self, link: AgentLink | None, news: LinkEvent) -> None:
        if link is None:
            assert isinstance(news, ev.HostLost | ev.NoMoreHosts)
            if isinstance(news, ev.HostLost):
                self._in_round.pop(-1 if news.host is None else news.host, None)
            self.tell(news)
            return
        attempts = self._coordinator.tasks.attempts if self._coordinator.tasks else {}
        match news:
            case wire.Reports():
                for report in news.reports:
                    if not self.abort:
                        self._take_report(link, report)
            case wire.Beat():
                if news.shuffled and attempts:
                    self._monitor.shuffled(news.shuffled)
                for serial, progress in news.progress.items():
                    if attempt := attempts.get(serial):
                        self._monitor.attempt_progress(attempt.kind, attempt.index, attempt.number, progress)
                        self.tell(ev.Progressed(serial, progress.steps, progress.fraction))
                for serial, texts in news.printed:
                    if attempt := attempts.get(serial):
                        self._logs.add(attempt, link.name, texts)
                for source, size, seconds in news.transfers:
                    self.tell(ev.Transferred(link.id, source, size, seconds))
            case wire.Joined():
                self.tell(ev.HostJoined(link.id, link.name, news.slots, link.label, link.local, news.address))
            case wire.Opened():
                self.tell(ev.HostOpened(link.id, news.maps, news.parts))
            case wire.Surveyed() if news.round == self._surveys:
                if news.error:
                    self._monitor.warn(f"{link.name} cannot list the input, and will read it from others: {news.error}")
                self.tell(self.round.listing.answer(link.id, news))
            case wire.Copied():
                self.tell(ev.Copied(news.path, ev.DRIVER if news.to_driver else link.id, news.error))
            case wire.Missing():
                self.tell(ev.OutputMissing(news.map, news.serial, news.reason))
            case wire.Unreachable():
                self.tell(ev.Partitioned(link.id, news.host, news.reason))
            case ev.UploadFailed():
                self.tell(news)

    def _take_report(self, link: AgentLink, news: wire.Began | wire.Ended) -> None:
        if not ((tasks := self._coordinator.tasks) and (attempt := tasks.attempts.get(news.serial))):
            return
        if isinstance(news, wire.Began):
            task = Task(kind=attempt.kind, index=attempt.index, attempt=attempt.number)
            self._monitor.attempt_started(task, link.name, news.slot, attempt.backup, news.age)
            self.tell(ev.Progressed(news.serial, age=news.age))
        else:
            self._logs.ended(attempt, link.name, news.stdout, news.stderr, news.unseen)
            self.round.number_skipped(news.result)
            self.round.measure(ended := ev.Ended(news.serial, news.result, news.stdout, news.stderr, age=news.age))
            self.tell(ended)

    # From commands to effects.

    def _obey(self, command: do.Command) -> None:
        fleet = self._fleet
        match command:
            case do.Start():
                self._start(command)
            case do.Finish():
                self._finish(command)
            case do.Locate():
                self._locate(wire.Location(command.map, command.serial, command.host))
            case do.Prefetch() if self.round.options.distributed:
                fleet.send(command.host, wire.Reserve(command.partitions))
            case do.Reuse():
                self.round.reuse(command.kind, command.index)
            case do.Undo():
                self.round.undo(command.kind, command.index)
                if command.kind == "map" and command.index in self._locations:
                    self._locate(wire.Location(command.index, -1, -1))
            case do.Open():
                fleet.send(command.host, replace(self._opening, local=fleet.links[command.host].local))
            case do.Survey():
                fleet.send(command.host, self.round.listing.question(self._surveys))
            case do.Plan():
                self._begin = None
                self._events.append(self.round.make_plan(command.more))
                fleet.files.open_round(self.round.staging, self.round.listing.on_driver)
            case do.Begin():
                self._begin_on(fleet.links[command.host])
            case do.End():
                fleet.broadcast(self._in_round, wire.End(command.keep))
                fleet.files.close_round()
                self._in_round, self._locations, self._has_boundaries = {}, {}, set()
                self._news = wire.Locations([], [])
            case do.Publish():
                self._events.append(self.round.publish(command.unasked, command.late))
            case do.Copy() if command.target == ev.DRIVER:
                fleet.send(command.source, wire.Copy(command.path, None))
            case do.Copy():
                fleet.send(command.target, wire.Copy(command.path, fleet.peer(command.source)))
            case do.Drop():
                fleet.broadcast([id for id, link in fleet.links.items() if not link.local], wire.Drop(command.folder))
                shutil.rmtree(command.folder, ignore_errors=True)
            case do.Exclude():
                self._monitor.warn(f"No more tasks go to {fleet.links[command.host].name}: {command.reason}")
            case do.Dismiss():
                self._in_round.pop(command.host, None)
                fleet.dismiss(command.host, command.reason)
            case do.Abort():
                self.abort = command

    def _begin_on(self, link: AgentLink) -> None:
        round, packed = self.round, self.round.plan.packed
        if self._begin is None:
            destination, digest = dumps(round.staging.destination, "output"), xxh3_128_hexdigest(packed.program)
            self._begin = wire.Begin(len(round.plan.maps), round.plan.reducers, digest, destination, round.keep)
        begin = replace(self._begin, program=b"" if self._begin.program_digest in link.sent else packed.program)
        if link.local:
            begin.environment = pickle.dumps((sys.path, _working_folder(), packed.side_files))
        elif (bundle := packed.bundle()) != link.bundle:
            begin.bundle = link.bundle = bundle
        for digest in packed.blobs.keys() - link.sent:
            link.send(wire.Blob(digest, packed.blobs[digest]))
        link.sent.update(packed.blobs, [begin.program_digest])
        link.send(begin)
        self._spread_news()
        if self._in_round or self._locations:
            link.send(wire.Locations(list(self._in_round.values()), list(self._locations.values())))
        self._in_round[link.id] = self._fleet.peer(link.id)
        self._news.peers.append(self._in_round[link.id])

    def _start(self, start: do.Start) -> None:
        attempt = start.attempt
        first_map = attempt.kind == "map" and attempt.host not in self._has_boundaries
        if first_map:
            self._has_boundaries.add(attempt.host)
        elif attempt.kind == "reduce":
            self._spread_news()
        holders = {path: None if id == ev.DRIVER else self._fleet.peer(id) for path, id in attempt.sources.items()}
        self._fleet.start_attempt(
            attempt.host, wire.Run(attempt.serial, self.round.task(start, with_boundaries=first_map), holders)
        )

    def _finish(self, finish: do.Finish) -> None:
        attempt, ended = finish.attempt, finish.ended
        task = attempt.kind, attempt.index, attempt.number
        if ended is None:
            self._fleet.send(attempt.host, wire.Kill(attempt.serial))
            self._logs.stopped(attempt.serial)
            self._monitor.attempt_ended(*task, finish.outcome, finish.failure)
            return
        result: Done | Failed = finish.failure or ended.result
        if isinstance(result, Failed):
            result = replace(result, skipped=ended.result.skipped)
        self._monitor.attempt_ended(*task, finish.outcome, result, ended.stdout, ended.stderr, age=ended.age)
        if finish.outcome == "committed":
            self.round.commit(finish)

    def _locate(self, location: wire.Location) -> None:
        self._news.locations.append(location)
        if location.host == -1:
            del self._locations[location.map]
        else:
            self._locations[location.map] = location

    def _spread_news(self) -> None:
        """Tell every host of the round where map output now is, in one message that is encoded once."""
        if self._news.locations or (self._news.peers and self.round.options.distributed):
            news, self._news = self._news, wire.Locations([], [])
            self._fleet.broadcast(self._in_round, news)


def _working_folder() -> str:
    with suppress(FileNotFoundError):  # It may have been removed.
        return os.getcwd()
    return os.curdir
