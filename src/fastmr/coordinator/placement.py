"""Chooses which waiting task goes to which free host.

Retries come first, on a host where they have failed least. A map goes to a host that holds its input. A reduce goes
to the host that has been fetching its partition, unless another is free first.
"""

from collections.abc import Collection

from fastmr.coordinator.commands import Prefetch
from fastmr.coordinator.state import HostWork, Phase

MAX_AVOIDED = 3
"""A host takes nothing new while this many tasks that failed on it are waiting for another host."""
RESERVED_PER_SLOT = 16
MANY_TASKS = 64
SHORT_SECONDS = 0.02
DEEPEST_QUEUE = 12
HEAVY = 3
"""Times the mean of the other partitions."""
LEAST_SHARED_BYTES = 4 << 10
MOST_PIECES = 32


def choose(
    phase: Phase, free: Collection[HostWork], usable: Collection[int], *, steal: bool
) -> tuple[int, HostWork] | None:
    """A task and the host for it. Only with `steal` may a host take a map whose input is elsewhere."""
    thief = None
    for host in free:
        for position, index in enumerate(phase.retries, 1):
            failed_on = phase.tasks[index].failed_on
            here = failed_on.count(host.id)
            if not here or all(failed_on.count(other) >= here for other in usable):
                return index, host
            if position == MAX_AVOIDED:
                break
        else:
            if phase.fresh and (own := _own_task(phase, host)) is not None:
                return own, host
            thief = thief or host
    # From the end, a host takes the task that its owner would have come to last.
    return (next(reversed(phase.fresh)), thief) if thief and steal and phase.fresh else None


def queue_depth(phase: Phase, slots: int) -> int:
    """Attempts for each slot, which is one unless many short tasks are left.

    A second saves a slot the wait for the driver. With more, a host takes tasks and reports them several at a time.
    Queued tasks cannot go to another host, so long queues hold only a small share of those that are left.
    """
    durations = phase.durations
    many = len(durations) >= MANY_TASKS and len(phase.fresh) >= MANY_TASKS
    if not many or min(durations[-1], durations[-2]) >= SHORT_SECONDS:
        return 1
    return DEEPEST_QUEUE if len(phase.fresh) >= 4 * DEEPEST_QUEUE * slots else 2


def sharing_for(host: HostWork, shuffled: int, reducers: int, usable: Collection[HostWork]) -> tuple[int, ...]:
    """The size above which a partition is far heavier than the rest, and could hold up the round; and its pieces."""
    if host.slots == 1:
        return ()
    far_heavier = HEAVY * shuffled // (HEAVY + reducers - 1)
    holds_up = shuffled // (4 * host.slots * len(usable))
    return max(far_heavier, holds_up, LEAST_SHARED_BYTES), min(2 * host.slots, MOST_PIECES)


def _own_task(phase: Phase, host: HostWork) -> int | None:
    if phase.kind == "reduce":
        return host.reserved[0] if host.reserved else None
    if phase.kind == "sample" or host.holds is None:
        near = (index for index in phase.fresh if host.has_input(index))
        return next(near, None)
    while host.nearby:
        if (index := host.nearby.pop()) in phase.fresh:
            return index
    return None


class Reservations:
    """Gives each host a share of the waiting reduces to fetch for, from the first finished map on.

    A share is bounded, and with it the memory and scratch space of fetching ahead. It is topped up as it is used.
    """

    def __init__(self, reduces: Phase) -> None:
        self._reduces = reduces
        self._owner: dict[int, HostWork] = {}
        self._unowned: list[int] = []
        """Last first. It may hold reduces that have started since."""
        self.stale = True

    def rebalance(self, hosts: Collection[HostWork]) -> list[Prefetch]:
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

    def forget(self, host: HostWork) -> None:
        for index in host.reserved:
            del self._owner[index]
        host.reserved = []
        self.stale = True

    def _top_up(self, host: HostWork) -> bool:
        while self._unowned:
            if (index := self._unowned.pop()) in self._reduces.fresh:
                host.reserved.append(index)
                self._owner[index] = host
                return True
        return False
