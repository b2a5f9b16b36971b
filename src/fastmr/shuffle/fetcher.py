"""Brings the segments of this host's partitions from the other hosts into its scratch, as maps finish.

A few threads each take one host at a time and ask it for a batch. Bytes pass through one buffer for each thread, so
memory does not grow with the data. A segment counts only while the location that it came from is the current one.
"""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from threading import Condition, Thread

from fastmr.shuffle import protocol
from fastmr.shuffle.client import RETRY_SECONDS, Connections
from fastmr.spec import Segment
from fastmr.wire.channel import Channel
from fastmr.wire.messages import Location, Locations, Missing, Peer, Setup, Unreachable

THREADS = 4
SEGMENT_COST = 2048
"""Bytes that a link could move in the time that asking for a segment takes. Tiny segments make no link slow."""

_file_numbers = count()


class _Partition:
    """One file that gathers a partition's remote segments."""

    def __init__(self, index: int, path: str) -> None:
        self.index = index
        self.path = path
        self.size = 0
        self.segments: dict[int, tuple[int, int]] = {}
        """Map -> (offset, length)."""
        self.cursors: dict[int, int] = {}
        """Host -> how much of its log has been dealt with."""
        self.error: OSError | None = None


class _Sender:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.log: list[Location] = []
        self.busy = False
        self.failing_since: float | None = None


_Item = tuple[_Partition, int, Location]
"""What to fetch, with its position in the host's log."""


class Fetcher:
    """`arrived` and `complain` are called on the fetcher's threads."""

    def __init__(
        self,
        setup: Setup,
        connections: Connections,
        *,
        place: Callable[[int, str], str],
        arrived: Callable[[], None],
        complain: Callable[[Missing | Unreachable], None],
    ) -> None:
        self._setup = setup
        self._place = place
        self._arrived = arrived
        self._complain = complain
        self._connections = connections
        self._changed = Condition()
        self._sources: dict[int, _Sender] = {}
        self._due: dict[int, None] = {}
        """The hosts that may have something to fetch, in the order of their turns."""
        self._locations: dict[int, Location] = {}
        self._partitions: dict[int, _Partition] = {}
        self._reserved: list[int] = []
        self._needed: Counter[int] = Counter()
        self._count = self._threads = 0
        self._stopped = False

    def learn(self, news: Locations) -> None:
        with self._changed:
            for peer in news.peers:
                self._sources[peer.id] = _Sender(peer)
            for location in news.locations:
                if self._locations.pop(location.map, None):
                    for partition in self._partitions.values():
                        partition.segments.pop(location.map, None)
                if location.host not in (-1, self._setup.id):
                    self._locations[location.map] = location
                    self._sources[location.host].log.append(location)
                    self._due[location.host] = None
            self._wake()

    def reserve(self, partitions: list[int]) -> None:
        with self._changed:
            self._reserved = partitions
            self._review()

    def need(self, partition: int) -> None:
        """An attempt is waiting for this partition. `done_with` must follow."""
        with self._changed:
            self._needed[partition] += 1
            self._review()

    def done_with(self, partition: int) -> None:
        with self._changed:
            self._needed -= Counter([partition])
            self._review()

    def segments(self, index: int, maps: int) -> list[Segment] | None:
        """The partition's segments, once so many maps' are here. Raises OSError if they could not be stored."""
        with self._changed:
            partition = self._partitions[index]
            if partition.error:
                raise partition.error
            if len(partition.segments) < maps:
                return None
            return [Segment(partition.path, *span, source) for source, span in partition.segments.items() if span[1]]

    def take_count(self) -> int:
        """The bytes fetched since the last call."""
        with self._changed:
            fetched, self._count = self._count, 0
            return fetched

    def stop(self) -> list[str]:
        """Return the files that are left to remove."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
            return [partition.path for partition in self._partitions.values() if partition.size]

    def _review(self) -> None:
        """Keep the wanted partitions, the needed ones first, and drop the others."""
        earlier, self._partitions = self._partitions, {}
        for index in dict.fromkeys([*self._needed, *self._reserved]):
            if index not in earlier:
                earlier[index] = _Partition(index, self._place(index, f"fetched-{next(_file_numbers)}"))
                self._due.update(dict.fromkeys(self._sources))
            self._partitions[index] = earlier.pop(index)
        for dropped in earlier.values():
            if dropped.size:
                Thread(target=_unlink, args=(dropped.path,), daemon=True).start()
        self._wake()

    def _wake(self) -> None:
        while self._threads < min(THREADS, len(self._due)):
            self._threads += 1
            Thread(target=self._work, name="fastmr-fetch", daemon=True).start()
        self._changed.notify(len(self._due))

    def _work(self) -> None:
        buffer = memoryview(bytearray(protocol.CHUNK))
        while work := self._next_batch():
            source, batch = work
            try:
                with self._connections.to(source.peer) as channel:
                    items = [(location.serial, partition.index) for partition, _, location in batch]
                    channel.send(protocol.Fetch(items))
                    for item in batch:
                        self._receive(channel, source, item, buffer)
                        source.failing_since = None
                self._connections.count(source.peer, SEGMENT_COST * len(batch))
            except Exception as error:  # Bytes damaged on the way can raise anything in a codec.
                self._failed(source, error)
            with self._changed:
                source.busy = False
                self._due[source.peer.id] = None
            self._arrived()

    def _next_batch(self) -> tuple[_Sender, list[_Item]] | None:
        with self._changed:
            while not self._stopped:
                if not self._due:
                    self._changed.wait()
                    continue
                del self._due[host := next(iter(self._due))]
                source = self._sources[host]
                if not source.busy and (batch := self._batch_for(source)):
                    source.busy = True
                    return source, batch
            return None

    def _batch_for(self, source: _Sender) -> list[_Item]:
        batch: list[_Item] = []
        for partition in self._partitions.values():
            if batch and batch[0][0].index in self._needed:
                break  # Somebody is waiting for the batch so far.
            for position in range(partition.cursors.get(source.peer.id, 0), len(source.log)):
                location = source.log[position]
                if self._locations.get(location.map) is location and not partition.error:
                    batch.append((partition, position, location))
                    if len(batch) == protocol.MAX_ITEMS:
                        return batch
        return batch

    def _receive(self, channel: Channel, source: _Sender, item: _Item, buffer: memoryview) -> None:
        partition, position, location = item
        length = int.from_bytes(channel.read(8), "little", signed=True)
        if length < 0:
            reason = channel.receive_frame(protocol.MAX_REQUEST).decode(errors="replace")
            problem = f"The output of map {location.map} on {source.peer.name} is gone or damaged: {reason}"
            self._complain(Missing(location.map, location.serial, problem))
            partition.cursors[source.peer.id] = position + 1
            return
        with self._changed:
            offset = partition.size
            partition.size += length
        codec = self._setup.compression
        for start in range(0, length, protocol.CHUNK):
            chunk = buffer[: min(protocol.CHUNK, length - start)]
            if codec:
                chunk = memoryview(protocol.decompress(codec, channel.receive_frame(2 * protocol.CHUNK), len(chunk)))
            else:
                channel.read_into(chunk)
            self._store(partition, chunk, offset + start)
        with self._changed:
            partition.cursors[source.peer.id] = position + 1
            self._count += length
            if self._locations.get(location.map) is location:
                partition.segments[location.map] = offset, length

    def _store(self, partition: _Partition, chunk: memoryview, offset: int) -> None:
        try:
            # Under the lock, so that no file appears after its partition was dropped or the round has ended.
            with self._changed:
                if self._stopped or self._partitions.get(partition.index) is not partition:
                    return
                fd = os.open(partition.path, os.O_WRONLY | os.O_CREAT, 0o600)
            with open(fd, "wb") as file:
                file.seek(offset)
                file.write(chunk)
        except OSError as error:
            error.filename = partition.path
            partition.error = error

    def _failed(self, source: _Sender, error: Exception) -> None:
        # A host that has died is given up by the driver first, and its maps move. Only a partition gets this far.
        now = time.monotonic()
        source.failing_since = source.failing_since or now
        if now - source.failing_since > self._setup.timeout:
            source.failing_since = None
            peer = source.peer
            place = f"{peer.name} at {self._connections.address(peer)} port {peer.port}"
            self._complain(Unreachable(peer.id, f"{self._setup.settings.name} cannot fetch from {place}: {error}"))
        time.sleep(RETRY_SECONDS)


def _unlink(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
