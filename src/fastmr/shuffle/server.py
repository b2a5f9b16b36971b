"""Serves this host's map output and input files to the other hosts of the run, a thread for each connection.

A request names a map attempt and a partition, a kept part, or a file that this host itself listed as the job's
input. Nothing else can be read, and nothing is decoded before the caller has proved the secret.
"""

import errno
import os
import socket
from typing import Protocol

from msgspec import msgpack

from fastmr._native.runfile import segment_range
from fastmr.errors import CorruptError, Error
from fastmr.shuffle import protocol
from fastmr.wire import auth
from fastmr.wire.channel import Channel
from fastmr.wire.messages import Read, Setup
from fastmr.wire.server import ThreadingServer, listen
from fastmr.wire.tls import Credentials

MAX_UNPROVEN = 128
"""Connections that have yet to prove the secret. One more pushes out the oldest."""
_SMALL = 32 << 10
"""Segments up to this size are gathered into one write."""


class Holdings(Protocol):
    outputs: dict[int, str]
    """Map output: serial -> file."""

    def locate(self, path: bytes) -> bytes | None:
        """Where an input file or a kept part is on this host. None for any other path."""


class ShuffleServer:
    def __init__(self, setup: Setup, holdings: Holdings) -> None:
        self._credentials = Credentials(auth.derive(setup.secret, setup.id), calling=False, encrypt=setup.encrypt)
        self._setup = setup
        self._holdings = holdings
        self._unproven: dict[Channel, None] = {}
        try:
            listening = listen(setup.settings.address, setup.settings.port or 0)
        except OSError as error:
            raise Error(f"The shuffle server cannot listen: {error}. Choose another port for this host.") from None
        server = ThreadingServer(listening, self._serve, "fastmr-shuffle")
        self.port, self.close = server.port, server.close
        server.start()

    def _serve(self, connection: socket.socket) -> None:
        channel = Channel(connection.fileno(), connection.fileno(), self._setup.timeout)
        for oldest in list(self._unproven)[:-MAX_UNPROVEN]:
            oldest.interrupt("too many connections")
        self._unproven[channel] = None
        try:
            self._credentials.secure(channel)
        finally:
            del self._unproven[channel]
        if not self._setup.encrypt:
            channel.stop_encrypting()
        channel.timeout = None
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        decoder = msgpack.Decoder(protocol.Fetch | Read)
        while True:
            request = channel.receive(decoder, protocol.MAX_REQUEST)
            if isinstance(request, protocol.Fetch):
                self._send_segments(channel, request)
            else:
                data = protocol.read_input(request, self._holdings.locate)
                channel.send(protocol.Block(data, protocol.checksum(data)))

    def _send_segments(self, channel: Channel, request: protocol.Fetch) -> None:
        codec = self._setup.compression
        gathered = bytearray()
        for serial, partition in request.items:
            fd = -1
            try:
                try:
                    fd = os.open(self._holdings.outputs[serial], os.O_RDONLY)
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
                    channel.write_file(fd, offset, length)
                    continue
                for start in range(offset, offset + length, protocol.CHUNK):
                    size = min(protocol.CHUNK, offset + length - start)
                    if len(chunk := os.pread(fd, size, start)) < size:
                        raise ConnectionAbortedError("the file has shrunk")
                    gathered += _framed(protocol.compress(codec, chunk)) if codec else chunk
                    if len(gathered) > protocol.CHUNK // 4:
                        channel.write(gathered)
                        gathered = bytearray()
            finally:
                if fd >= 0:
                    os.close(fd)
        channel.write(gathered)


def _framed(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data
