"""Which hosts are here, which are still expected, and why the others are absent."""

from fastmr.coordinator import events as ev
from fastmr.coordinator.state import HostState

PATIENCE = 3
"""Times `host_timeout`: how long an agent may be stuck, and how long the last holder of a file may be away."""


class Roster:
    def __init__(self, settings: ev.Settings) -> None:
        self.hosts: dict[int, HostState] = {}
        self.named = frozenset(settings.named)
        self.expected = set(settings.expected)
        """The labels that have yet to open, or to fail, for the first time."""
        self.heard: set[str] = set()
        """The labels that have opened."""
        self.absent: dict[str, str] = {}
        """Label -> reason."""
        self.exhausted = False
        self.patience = PATIENCE * settings.host_timeout
        self.may_return_until = 0.0
        """Until when the host that was lost last may be expected back."""
        self.surveying: set[int] = set()
        """The hosts that have yet to say what they hold of this round's input."""
        self._opening: set[int] = set()

    @property
    def expecting(self) -> bool:
        """Whether a host is on its way."""
        return bool(self.expected or self._opening or self.surveying)

    def joined(self, event: ev.HostJoined, now: float) -> None:
        label = event.label or event.name
        self.hosts[event.host] = HostState(event.host, event.name, event.slots, label, event.local, event.address, now)
        self._opening.add(event.host)
        self.absent.pop(label, None)

    def opened(self, host: HostState) -> None:
        host.opened = True
        self._opening.discard(host.id)
        self.expected.discard(host.label)
        self.heard.add(host.label)

    def lost(self, id: int | None, label: str, reason: str, now: float) -> HostState | None:
        self.expected.discard(label)
        self.absent.setdefault(label, reason)
        if id is None:
            return None
        self.may_return_until = now + self.patience
        self._opening.discard(id)
        self.surveying.discard(id)
        return self.hosts.pop(id, None)

    def stuck(self, tick: ev.Tick, now: float) -> list[HostState]:
        """The hosts whose agents keep their links alive, but have done nothing for too long."""
        for id in tick.active:
            if host := self.hosts.get(id):
                host.active = now
        return [host for host in self.hosts.values() if now - host.active > self.patience]

    def holder(self, id: int) -> int:
        """How this host counts among the holders of a file."""
        return ev.DRIVER if self.hosts[id].local else id


def listed(reasons: dict[str, str]) -> str:
    """A line for each host, to end a message."""
    return "".join(f"\n  {name}: {reason}" for name, reason in sorted(reasons.items()))
