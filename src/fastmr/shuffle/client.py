"""Authenticated connections to other hosts' shuffle servers, kept for reuse."""

import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from msgspec import msgpack

from fastmr.shuffle import protocol
from fastmr.wire import auth
from fastmr.wire.channel import Channel
from fastmr.wire.messages import Data, Peer, Read, Setup
from fastmr.wire.tls import Credentials

MAX_KEPT = 64
RETRY_SECONDS = 0.2

_BLOCK = msgpack.Decoder(protocol.Block)


class Connections:
    """Any thread may use it. A connection has one user at a time."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._credentials: dict[int, Credentials] = {}
        self._lock = Lock()
        self._kept: list[tuple[int, socket.socket, Channel]] = []
        self._busy: dict[Channel, tuple[int, int]] = {}
        """Each with its host, and how much of what it has received has been counted."""
        self._received: Counter[int] = Counter()
        self._counted_at = time.monotonic()
        self._closed = False

    def address(self, peer: Peer) -> str:
        return peer.address or self._setup.driver_address

    @contextmanager
    def to(self, peer: Peer) -> Iterator[Channel]:
        """A connection that is kept if the block ends without an error."""
        with self._lock:
            entry = next((entry for entry in self._kept if entry[0] == peer.id), None)
            if entry:
                self._kept.remove(entry)
        if entry:
            _, connection, channel = entry
        else:
            connection = socket.create_connection((self.address(peer), peer.port), self._setup.timeout / 2)
            channel = Channel(connection.fileno(), connection.fileno(), self._setup.timeout)
        self._busy[channel] = peer.id, channel.received
        try:
            if not entry:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._secure(channel, peer.id)
            yield channel
        except BaseException:
            connection.close()
            raise
        finally:
            with self._lock:
                self._received[peer.id] += channel.received - self._busy.pop(channel)[1]
        with self._lock:
            self._kept.append((peer.id, connection, channel))
            if self._closed or len(self._kept) > MAX_KEPT:
                self._kept.pop(0)[1].close()

    def _secure(self, channel: Channel, host: int) -> None:
        if host not in self._credentials:
            secret = auth.derive(self._setup.secret, host)
            self._credentials[host] = Credentials(secret, calling=True, encrypt=self._setup.encrypt)
        self._credentials[host].secure(channel)
        if not self._setup.encrypt:
            channel.stop_encrypting()

    def read_input(self, peer: Peer, request: Read) -> Data:
        """Bytes of a file that the peer holds, or in a few tries, the reason why they cannot be had."""
        for _ in range(3):
            try:
                with self.to(peer) as channel:
                    channel.send(request)
                    block: protocol.Block = channel.receive(_BLOCK, 2 * protocol.MAX_READ)
                    if block.checksum != protocol.checksum(block.data):
                        raise ConnectionError("the bytes were damaged on the way")
                    return block.data
            except OSError as error:
                problem = f"{peer.name}, which holds the input, does not answer: {error}"
                time.sleep(RETRY_SECONDS)
        return Data(request.serial, error=problem)

    def count(self, peer: Peer, size: int) -> None:
        """Credit the peer with work that is worth so many bytes."""
        with self._lock:
            self._received[peer.id] += size

    def take_transfers(self) -> list[tuple[int, int, float]]:
        """For `Beat.transfers`. A host that is sending just now is taken to have been sending since the last call."""
        with self._lock:
            for channel, (host, counted) in list(self._busy.items()):
                received = channel.received
                self._received[host] += received - counted
                self._busy[channel] = host, received
            sizes, self._received, sending = self._received, Counter(), {host for host, _ in self._busy.copy().values()}
        earlier, self._counted_at = self._counted_at, time.monotonic()
        return [(host, size, (self._counted_at - earlier) * (host in sending)) for host, size in sizes.items() if size]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._kept:
                self._kept.pop()[1].close()
        for channel in list(self._busy):
            channel.interrupt("the run has ended")
