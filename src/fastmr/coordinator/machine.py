"""The coordinator of a run: `handle(event, now)` returns commands. This file has the stages of a round.

    idle -> surveying -> planning -> running -> publishing -> idle
               ^------------------------'  a named host has input that the plan lacks

A round is over when its tasks have committed, no named host can still tell of more input, and every kept part is safe.
"""

import math
import os
from collections.abc import Sequence
from itertools import count
from typing import Literal

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator.failures import MAX_FAILURES
from fastmr.coordinator.inputs import InputLocations
from fastmr.coordinator.parts import KeptParts, retry_delay
from fastmr.coordinator.roster import Roster, listed
from fastmr.coordinator.state import HostState
from fastmr.coordinator.tasks import Scheduler
from fastmr.spec import Failed

Stage = Literal["idle", "surveying", "planning", "running", "publishing", "fetching", "failed"]
"""fetching: the program waits for parts to reach the driver."""


class Coordinator:
    def __init__(self, settings: ev.Settings) -> None:
        self.settings = settings
        self.stage: Stage = "idle"
        self._commands: list[do.Command] = []
        self.roster = Roster(settings)
        self.parts = KeptParts(settings, self.roster, self._commands)
        self.inputs = InputLocations(ev.RoundOpened(), self.roster, self.parts)
        self.tasks: Scheduler | None = None
        self._serials = count(settings.first_serial)
        self._planned_files = 0
        self._publish_failures = 0
        self._publish_at = 0.0
        self._wanted: Sequence[bytes] = ()
        self._wanted_since = 0.0

    def handle(self, event: ev.Event, now: float) -> list[do.Command]:
        if isinstance(event, ev.Progressed):
            if self.tasks:
                self.tasks.progressed(event, now)
            return []
        self._take(event, now)
        if self.stage not in ("idle", "failed"):
            self._advance(now)
        commands = self._commands[:]
        self._commands.clear()
        return commands

    def _take(self, event: ev.Event, now: float) -> None:
        tasks, hosts = self.tasks, self.roster.hosts
        match event:
            case ev.Ended() if tasks:
                tasks.ended(event, now)
            case ev.Tick():
                self._tick(event, now)
            case ev.Transferred() if event.host in hosts:
                hosts[event.host].moved = now if event.size else hosts[event.host].moved
                if tasks and event.source != event.host:
                    tasks.links.add(event)
            case ev.UploadFailed() if tasks and event.serial in tasks.attempts:
                tasks.failed(tasks.attempts[event.serial], Failed(cause="output", message=event.message), now)
            case ev.OutputMissing() if tasks:
                tasks.output_missing(event, now)
            case ev.Partitioned() if tasks:
                tasks.partitioned(event)
            case ev.HostJoined():
                self.roster.joined(event, now)
                self._commands.append(do.Open(event.host))
            case ev.HostOpened() if event.host in hosts:
                self.roster.opened(host := hosts[event.host])
                host.kept = event.maps
                self.parts.found(host.id, event.parts)
                self._introduce(host, now)
            case ev.HostLost():
                self._host_lost(event.host, event.label, event.reason, now)
            case ev.NoMoreHosts():
                self.roster.exhausted = True
            case ev.RoundOpened():
                self.stage, self.inputs = "surveying", InputLocations(event, self.roster, self.parts)
                self._publish_failures, self._publish_at = 0, 0.0
                self.roster.surveying.clear()
                self._introduce_all(now)
            case ev.Surveyed() if event.host in hosts and self.stage in ("surveying", "planning", "running"):
                self.roster.surveying.discard(event.host)
                self._fail(self.inputs.surveyed(hosts[event.host], event))
                if tasks and self.inputs.count == self._planned_files:
                    tasks.admit(hosts[event.host], now)
            case ev.Planned() if self.stage == "planning":
                parts = self.roster, self.inputs, self.parts, self._serials, self._commands
                self.stage, self.tasks = "running", Scheduler(event, self.settings, *parts)
                self._introduce_all(now)
            case ev.Published() if self.stage == "publishing":
                self._published(event.error, now)
            case ev.RoundClosed():
                self._close(keep_maps=event.keep)
            case ev.PartsRestored():
                for path, size, on_driver in event.parts:
                    self.parts.add(path, size, [ev.DRIVER] * on_driver)
            case ev.PartsWanted():
                self.stage, self._wanted, self._wanted_since = "fetching", event.paths, now
                self.roster.surveying.clear()
                self.parts.want(event.paths)
            case ev.PartsDropped():
                self.parts.drop(event.folder)
            case ev.Copied():
                self._fail(self.parts.copied(event, now))

    def _advance(self, now: float) -> None:
        """Take the round as far as it can go."""
        roster, inputs, settings = self.roster, self.inputs, self.settings
        if settings.require_hosts and (down := (roster.named & roster.absent.keys()) - roster.heard):
            reasons = listed({label: roster.absent[label] for label in down})
            self._fail(Failed(cause="lost", message=f"Every host is required, and these are down:{reasons}"))
        if self.stage == "running" and inputs.count != self._planned_files:
            self._close(keep_maps=False)
            self.stage = "surveying"
        if self.stage == "surveying":
            # Work starts on what the driver sees, unless that is known to be only a part.
            waits = inputs.opened.patient or inputs.opened.missing or inputs.count
            if not (waits and inputs.awaited) and not (inputs.opened.patient and roster.expecting):
                self._plan()
        if self.stage == "running" and self.tasks:
            self._run(self.tasks, now)
        if self.stage == "publishing" and now >= self._publish_at:
            self._publish_at = math.inf
            self._commands.append(do.Publish(inputs.unasked(), sorted(roster.named & roster.expected)))
        if self.stage == "fetching":
            self._fetch(now)

    def _plan(self) -> None:
        if not self.inputs.awaited and (failure := self.inputs.incomplete(self.settings.require_hosts)):
            self._fail(failure)
        else:
            self.stage, self._planned_files = "planning", self.inputs.count
            self._commands.append(do.Plan([list(files.values()) for files in self.inputs.more]))

    def _run(self, tasks: Scheduler, now: float) -> None:
        roster, settings = self.roster, self.settings
        if tasks.abort:
            self.stage = "failed"
            self._commands.append(tasks.abort)
            return
        self.parts.start_copies(now)
        if not tasks.finished:
            tasks.dispatch(now)
            if roster.exhausted and not roster.hosts:
                self._fail(Failed(cause="lost", message=f"No host is left to run the job.{listed(roster.absent)}"))
        elif self.parts.settled and not self.inputs.awaited:
            if failure := self.inputs.incomplete(settings.require_hosts):
                self._fail(failure)
            elif not ((settings.leftovers or settings.require_hosts) and roster.expecting):
                self._commands.append(do.End())
                self.stage, self.tasks = "publishing", None

    def _published(self, error: str, now: float) -> None:
        self._publish_failures += bool(error)
        if not error:
            self._close(keep_maps=False)
        elif self._publish_failures < MAX_FAILURES and self.settings.retries:
            self._publish_at = now + retry_delay(self.settings, self._publish_failures)
        else:
            self._fail(Failed(cause="output", message=error))

    def _fetch(self, now: float) -> None:
        self.parts.start_copies(now)
        waiting = self._wanted = [path for path in self._wanted if ev.DRIVER not in self.parts.holders(path)]
        if not waiting:
            self.stage = "idle"
        elif self.roster.expecting or self.parts.holders(waiting[0]):
            self._wanted_since = now
        elif now - self._wanted_since > self.roster.patience:
            message = f"Every host that has {os.fsdecode(waiting[0])} is gone.{listed(self.roster.absent)}"
            self._fail(Failed(cause="lost", message=message))

    def _fail(self, failure: Failed | None) -> None:
        if failure and self.stage not in ("idle", "failed"):
            self.stage = "failed"
            self._commands.append(do.Abort(failure))

    def _close(self, *, keep_maps: bool) -> None:
        """It trusts the scheduler's state as little as it can, since Ctrl-C may have struck in mid-event."""
        self.stage, tasks, self.tasks = "idle", self.tasks, None
        if tasks:
            self._commands.append(do.End(keep_maps))
            tasks.forget_parts()

    # Hosts.

    def _introduce_all(self, now: float) -> None:
        for host in self.roster.hosts.values():
            if host.opened and (self.stage == "surveying" or self.inputs.knows(host)):
                self._introduce(host, now)

    def _introduce(self, host: HostState, now: float) -> None:
        """Bring a host into the round: it says which input it has, and then gets tasks."""
        if self.stage in ("surveying", "planning", "running") and not self.inputs.knows(host):
            self.roster.surveying.add(host.id)
            self._commands.append(do.Survey(host.id))
        elif self.tasks:
            self.tasks.admit(host, now)

    def _host_lost(self, id: int | None, label: str, reason: str, now: float) -> None:
        if host := self.roster.lost(id, label, reason, now):
            self.inputs.forget(host.id)
            self.parts.forget(host.id)
            if self.tasks:
                self.tasks.host_lost(host.id, now)

    def _tick(self, tick: ev.Tick, now: float) -> None:
        for host in self.roster.stuck(tick, now):
            reason = f"its agent has been stuck for {self.roster.patience:g} s, as when a scratch or input folder hangs"
            self._commands.append(do.Dismiss(host.id, reason))
            self._host_lost(host.id, host.label, reason, now)
        for failure in self.parts.overdue(now):
            self._fail(self.parts.copied(failure, now))
        if self.tasks and self.stage == "running":
            self.tasks.tick(now)
