"""Finds a host whose network link is so slow that the others should do its work again."""

from collections import defaultdict
from collections.abc import Collection

from fastmr.coordinator.events import Transferred
from fastmr.coordinator.state import HostWork

MIN_SECONDS = 2.0
"""A shorter wait says little about a link."""
USUAL_RATE = 10e6
"""Bytes a second, taken for a sound link where the run has no other to compare with."""
FACTOR = 10


class LinkRates:
    """What one round has measured between its hosts."""

    def __init__(self) -> None:
        self._links: dict[tuple[int, int], tuple[int, float]] = defaultdict(lambda: (0, 0.0))
        """(source, receiver) -> (bytes, seconds)"""

    def add(self, event: Transferred) -> None:
        size, seconds = self._links[event.source, event.host]
        self._links[event.source, event.host] = size + event.size, seconds + event.seconds

    def slow_host(self, hosts: Collection[HostWork]) -> tuple[HostWork, float] | None:
        """One whose links in one direction are all far slower than the best elsewhere, with its best rate."""
        if all(seconds < MIN_SECONDS for _, seconds in self._links.values()):
            return None
        ids = {host.id for host in hosts}
        links = {ends: link for ends, link in self._links.items() if ids.issuperset(ends) and link[0] and link[1]}
        rates = {ends: size / seconds for ends, (size, seconds) in links.items()}
        suspects = {(side, ends[side]) for ends, link in links.items() if link[1] >= MIN_SECONDS for side in (0, 1)}
        # Between two hosts either may be at fault. The sender is the likelier, and then the one that has done less.
        ranked = [(side, len(host.outputs), host.id, host) for host in hosts for side in (0, 1)]
        for side, *_, host in sorted(entry for entry in ranked if (entry[0], entry[2]) in suspects):
            best = max(rate for ends, rate in rates.items() if ends[side] == host.id)
            elsewhere = max((rate for ends, rate in rates.items() if host.id not in ends), default=USUAL_RATE)
            moved = sum(size for ends, (size, _) in links.items() if ends[side] == host.id)
            others = sum(other.slots for other in hosts) - host.slots
            inward = sum(other.output_bytes for other in hosts if other is not host) * host.slots
            to_move = (inward if side else host.output_bytes * others) / (others + host.slots) - moved
            if not host.state.local and best * FACTOR < elsewhere and to_move / best > host.map_seconds / others:
                return host, best
        return None
