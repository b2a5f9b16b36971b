"""Where the parts that rounds keep for later rounds are, and the copies that protect them.

A part is safe when the driver holds it or two hosts do. An unsafe part that has a holder is being copied, or waits to
be: to another host, so that no data passes through the driver, or to the driver if no host will take it.
"""

import os
from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from fastmr.coordinator import commands as do
from fastmr.coordinator import events as ev
from fastmr.coordinator.roster import Roster
from fastmr.spec import Failed

MAX_COPIES = 4
"""At a time, for each host that sends and each that receives."""
MAX_FAILURES = 4
"""Of copies to the driver."""


class _Part(Struct, eq=False):
    size: int
    holders: list[int]
    wanted: bool = False
    """On the driver."""
    failed_on: tuple[int, ...] = ()
    not_before: float = 0.0


class KeptParts:
    def __init__(self, settings: ev.Settings, roster: Roster, commands: list[do.Command]) -> None:
        self.copying: dict[bytes, tuple[do.Copy, float]] = {}
        self._settings = settings
        self._roster = roster
        self._commands = commands
        self._parts: dict[bytes, _Part] = {}
        self._unsafe: dict[bytes, _Part] = {}
        """Those that have a holder to copy from."""
        self._found: dict[int, dict[bytes, int]] = {}
        """What each host had when it opened. A resumed round may come to need it."""
        self._received: Counter[int] = Counter()

    @property
    def settled(self) -> bool:
        return not self._unsafe

    def holders(self, path: bytes) -> list[int]:
        return part.holders if (part := self._parts.get(path)) else []

    def held(self, holder: int) -> list[bytes]:
        return [path for path, part in self._parts.items() if holder in part.holders]

    def __contains__(self, path: bytes) -> bool:
        return path in self._parts

    def add(self, path: bytes, size: int, holders: Iterable[int]) -> None:
        earlier = [host for host, sizes in self._found.items() if sizes.get(path) == size]
        self._parts[path] = _Part(size, [*holders, *earlier])
        self._review(path)

    def remove(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            for table in (self._parts, self._unsafe, self.copying):
                table.pop(path, None)

    def drop(self, folder: bytes) -> None:
        self.remove([path for path in self._parts if os.path.dirname(path) == folder])
        self._commands.append(do.Drop(folder))

    def want(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            self._parts[path].wanted, self._parts[path].failed_on = True, ()
            self._review(path)

    def found(self, host: int, parts: Iterable[tuple[bytes, int]]) -> None:
        self._found[host] = dict(parts)
        for path, size in parts:
            if (part := self._parts.get(path)) and part.size == size:
                part.holders.append(host)
                self._review(path)

    def forget(self, host: int) -> None:
        self._found.pop(host, None)
        for path, (copy, _) in list(self.copying.items()):
            if host in (copy.source, copy.target):
                del self.copying[path]
        for path in self.held(host):
            self._parts[path].holders.remove(host)
            self._review(path)

    def copied(self, event: ev.Copied, now: float) -> Failed | None:
        """A copy that was given up still counts if it succeeds."""
        part, (copy, _) = self._parts.get(event.path), self.copying.get(event.path, (None, 0))
        current = copy is not None and copy.target == event.target
        if current:
            del self.copying[event.path]
        if part and not event.error and (event.target == ev.DRIVER or event.target in self._roster.hosts):
            part.holders += [event.target] * (event.target not in part.holders)
            part.failed_on = ()
            self._review(event.path)
        if part is None or not (current and event.error):
            return None
        part.failed_on += (event.target,)
        if (failures := part.failed_on.count(ev.DRIVER)) >= MAX_FAILURES:
            part.failed_on = ()
            return Failed(cause="host", message=f"{os.fsdecode(event.path)} cannot be copied: {event.error}")
        part.not_before = now + (retry_delay(self._settings, failures) if failures else 0)
        return None

    def overdue(self, now: float) -> list[ev.Copied]:
        """The copies that have stood still for too long, or go to a host that has proved slow, as failures."""
        hosts, failures = self._roster.hosts, []
        for path, (copy, sent) in self.copying.items():
            worker = hosts[copy.source if copy.target == ev.DRIVER else copy.target]
            slow = worker.slow and copy.target != ev.DRIVER
            if slow or now - max(sent, worker.moved) > self._roster.patience:
                failures.append(ev.Copied(path, copy.target, f"{worker.name} makes no progress with it."))
        return failures

    def start_copies(self, now: float) -> None:
        if len(self._unsafe) == len(self.copying):
            return
        sending = Counter(copy.source for copy, _ in self.copying.values())
        receiving = Counter(copy.target for copy, _ in self.copying.values())
        for path, part in self._unsafe.items():
            source = part.holders[len(part.failed_on) % len(part.holders)]
            if path in self.copying or now < part.not_before or sending[source] >= MAX_COPIES:
                continue
            if receiving[target := self._target(part, source)] < MAX_COPIES:
                sending[source] += 1
                receiving[target] += 1
                self._received[target] += part.size + 1
                self.copying[path] = do.Copy(path, part.size, source, target), now
                self._commands.append(self.copying[path][0])

    def _target(self, part: _Part, source: int) -> int:
        """Another machine if there is one, and of those the one that has been sent least."""
        address = self._roster.hosts[source].address
        choices = [
            (host.address == address, self._received[host.id], host.id)
            for host in self._roster.hosts.values()
            if host.opened and not (host.local or host.slow or host.id in part.holders or host.id in part.failed_on)
        ]
        return min(choices)[2] if choices and not part.wanted else ev.DRIVER

    def _review(self, path: bytes) -> None:
        part = self._parts[path]
        if not part.holders or ev.DRIVER in part.holders or (len(part.holders) > 1 and not part.wanted):
            self._unsafe.pop(path, None)
            self.copying.pop(path, None)
        else:
            self._unsafe[path] = part


def retry_delay(settings: ev.Settings, failures: int) -> float:
    """Seconds to wait after so many failures of a disk or a store, which may pass."""
    return settings.host_timeout / 10 * (1 << min(failures - 1, 2))
