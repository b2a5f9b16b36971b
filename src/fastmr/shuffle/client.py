"""Authenticated connections to other hosts' shuffle servers, kept for reuse."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from msgspec import msgpack

from fastmr.shuffle import protocol
from fastmr.wire import auth
from fastmr.wire.channel import Channel
from fastmr.wire.messages import Data, Peer, Read, Setup

MAX_KEPT = 64

_BLOCK = msgpack.Decoder(protocol.Block)


class Connections:
    """Any thread may use it. A connection has one user at a time."""

    def __init__(self, setup: Setup, secret: bytes) -> None:
        self._setup = setup
        self._secret = secret
        self._lock = Lock()
        self._kept: list[tuple[int, socket.socket, Channel]] = []
        self._busy: set[Channel] = set()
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
        self._busy.add(channel)
        try:
            if not entry:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                auth.prove(channel, auth.derive(self._secret, self._setup.nonce, peer.id), calling=True)
            yield channel
        except BaseException:
            connection.close()
            raise
        finally:
            self._busy.discard(channel)
        with self._lock:
            self._kept.append((peer.id, connection, channel))
            if self._closed or len(self._kept) > MAX_KEPT:
                self._kept.pop(0)[1].close()

    def read_input(self, peer: Peer, round: int, request: Read) -> Data:
        with self.to(peer) as channel:
            channel.send(protocol.ReadInput(round, request))
            block: protocol.Block = channel.receive(_BLOCK, 2 * protocol.MAX_READ)
            if block.checksum != protocol.checksum(block.data):
                raise ConnectionError("the bytes were damaged on the way")
            return block.data

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._kept:
                self._kept.pop()[1].close()
        for channel in list(self._busy):
            channel.interrupt("the round has ended")
