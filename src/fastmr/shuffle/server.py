"""Serves this host's map output and input files to the other hosts of the run, a thread for each connection.

A request names a map attempt and a partition, or a file that this host itself listed as the job's input.
Nothing else can be read, and nothing is decoded before the caller has proved the secret.
"""

import errno
import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import Protocol

from msgspec import msgpack

from fastmr._native.runfile import segment_range
from fastmr.errors import CorruptError, Error
from fastmr.shuffle import protocol
from fastmr.wire import auth
from fastmr.wire.channel import Channel
from fastmr.wire.messages import Setup
from fastmr.wire.server import listen

MAX_UNPROVEN = 128
"""Connections that have yet to prove the secret. One more pushes out the oldest."""
_SMALL = 32 << 10
"""Segments up to this size are gathered into one write."""


class Holdings(Protocol):
    number: int
    outputs: dict[int, str]
    inputs: set[bytes]


class Server:
    def __init__(self, setup: Setup, secret: bytes, holdings: Callable[[], Holdings | None]) -> None:
        self._secret = auth.derive(secret, setup.nonce, setup.id)
        self._setup = setup
        self._holdings = holdings
        self._unproven: dict[Channel, None] = {}
        self._closed = False
        try:
            self._socket = listen(setup.settings.address, setup.settings.port or 0)
        except OSError as error:
            raise Error(f"The shuffle server cannot listen: {error}. Choose another port for this host.") from None
        self.port: int = self._socket.getsockname()[1]
        Thread(target=self._accept, name="fastmr-shuffle", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._socket:
            while not self._closed:
                try:
                    connection, _ = self._socket.accept()
                except OSError:
                    select.select([], [], [], 0.05)  # Out of descriptors, for now.
                    continue
                channel = Channel(connection.fileno(), connection.fileno(), self._setup.timeout)
                for oldest in list(self._unproven)[:-MAX_UNPROVEN]:
                    oldest.interrupt("too many connections")
                self._unproven[channel] = None
                Thread(target=self._serve, args=(connection, channel), name="fastmr-serve", daemon=True).start()

    def _serve(self, connection: socket.socket, channel: Channel) -> None:
        with connection, suppress(OSError):
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                auth.prove(channel, self._secret, calling=False)
            finally:
                del self._unproven[channel]
            channel.timeout = None
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            decoder = msgpack.Decoder(protocol.Fetch | protocol.ReadInput)
            while True:
                request = channel.receive(decoder, protocol.MAX_REQUEST)
                holdings = self._holdings()
                if holdings is None or holdings.number != request.round:
                    return
                if isinstance(request, protocol.Fetch):
                    self._send_segments(channel, holdings, request)
                else:
                    data = protocol.read_input(request.read, holdings.inputs)
                    channel.send(protocol.Block(data, protocol.checksum(data)))

    def _send_segments(self, channel: Channel, holdings: Holdings, request: protocol.Fetch) -> None:
        codec = protocol.codec(self._setup.compression)
        gathered = bytearray()
        for serial, partition in request.items:
            fd = -1
            try:
                try:
                    fd = os.open(holdings.outputs[serial], os.O_RDONLY)
                    offset, length = segment_range(fd, partition)
                except (KeyError, OverflowError, OSError, CorruptError) as error:
                    if isinstance(error, OSError) and error.errno == errno.EMFILE:
                        raise
                    gathered += (-1).to_bytes(8, "little", signed=True) + _framed(repr(error).encode())
                    continue
                gathered += length.to_bytes(8, "little")
                if length > _SMALL and not codec:
                    channel.write(gathered)
                    gathered = bytearray()
                    _send_file(channel, fd, offset, length)
                    continue
                for start in range(offset, offset + length, protocol.CHUNK):
                    size = min(protocol.CHUNK, offset + length - start)
                    if len(chunk := os.pread(fd, size, start)) < size:
                        raise ConnectionAbortedError("the file has shrunk")
                    gathered += _framed(codec.compress(chunk, asbytes=True)) if codec else chunk
                    if len(gathered) > protocol.CHUNK // 4:
                        channel.write(gathered)
                        gathered = bytearray()
            finally:
                if fd >= 0:
                    os.close(fd)
        channel.write(gathered)


def _framed(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data


def _send_file(channel: Channel, fd: int, offset: int, length: int) -> None:
    end = offset + length
    while offset < end:
        try:
            sent = os.sendfile(channel.write_fd, fd, offset, end - offset)
        except BlockingIOError:
            channel.wait(channel.write_fd, select.POLLOUT, None)
            continue
        if not sent:
            raise ConnectionAbortedError("the file has shrunk")
        offset += sent
