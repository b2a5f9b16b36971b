"""Chooses which waiting task a host takes next. A choice costs constant time, amortised.

Retries come first, on a host where they have failed least. A map goes to a host that holds its input. A reduce goes
to the host that has been fetching its partition, unless another is free first.
"""

from collections.abc import Collection, Mapping

from fastmr.coordinator.events import Prefetch
from fastmr.coordinator.state import Host, Phase

MAX_AVOIDED = 3
"""A host takes nothing new while this many tasks that failed on it are waiting for another host."""
RESERVED_PER_SLOT = 16


def next_task(phase: Phase, host: Host, usable: Mapping[int, Host]) -> int | None:
    for position, index in enumerate(phase.retries, 1):
        failed_on = phase.tasks[index].failed_on
        here = failed_on.count(host.id)
        if not here or all(failed_on.count(other) >= here for other in usable):
            return index
        if position == MAX_AVOIDED:
            return None
    if not phase.fresh:
        return None
    if phase.kind == "reduce":
        # From the end, a host takes the partition that the others are least likely to have fetched.
        return host.reserved[0] if host.reserved else next(reversed(phase.fresh))
    while phase.kind == "map" and host.nearby:
        if (index := host.nearby.pop()) in phase.fresh:
            return index
    return next(iter(phase.fresh))


class Reservations:
    """Gives each host a share of the waiting reduces to fetch for, from the first finished map on.

    A share is bounded, and with it the memory and scratch space of fetching ahead. It is topped up as it is used.
    """

    def __init__(self, reduces: Phase) -> None:
        self._reduces = reduces
        self._owner: dict[int, Host] = {}
        self._unowned: list[int] = []
        """Last first. It may hold reduces that have started since."""
        self.stale = True

    def rebalance(self, hosts: Collection[Host]) -> list[Prefetch]:
        """Share the waiting reduces by slots, moving as few as possible."""
        self.stale = False
        waiting = self._reduces.fresh
        slots = sum(host.slots for host in hosts)
        before = {host.id: host.reserved for host in hosts}
        shares = {
            host.id: min(-(-len(waiting) * host.slots // slots), RESERVED_PER_SLOT * host.slots) for host in hosts
        }
        for host in hosts:
            host.reserved = host.reserved[: shares[host.id]]
        self._owner = {index: host for host in hosts for index in host.reserved}
        self._unowned = [index for index in reversed(waiting) if index not in self._owner]
        # Deal in turns, so that the low partitions, which start first, are spread over all hosts.
        hungry = list(hosts)
        while hungry and self._unowned:
            hungry = [host for host in hungry if len(host.reserved) < shares[host.id] and self._top_up(host)]
        return [Prefetch(host.id, host.reserved[:]) for host in hosts if host.reserved != before[host.id]]

    def release(self, index: int) -> list[Prefetch]:
        """The reduce has started, on its owner or elsewhere."""
        host = self._owner.pop(index, None)
        if host is None:
            return []
        host.reserved.remove(index)
        self._top_up(host)
        return [Prefetch(host.id, host.reserved[:])]

    def forget(self, host: Host) -> None:
        for index in host.reserved:
            del self._owner[index]
        host.reserved = []
        self.stale = True

    def _top_up(self, host: Host) -> bool:
        while self._unowned:
            if (index := self._unowned.pop()) in self._reduces.fresh:
                host.reserved.append(index)
                self._owner[index] = host
                return True
        return False
