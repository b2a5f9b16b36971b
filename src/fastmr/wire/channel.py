"""Length-prefixed frames over a transport, with a limit on size and on silence.

Every way in which a channel can end, a malformed frame included, is an `OSError`.
"""

import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from msgspec import DecodeError, msgpack, to_builtins

from fastmr.wire.transport import Bytes, PlainTransport, Transport

MAX_FRAME = (1 << 32) - 1


def encode(message: object) -> bytes:
    try:
        return msgpack.encode(message)
    except UnicodeEncodeError:  # A message quotes a file name that is not UTF-8. Paths to be opened travel as bytes.
        return msgpack.encode(_escaped(to_builtins(message, builtin_types=[bytes])))


def _escaped(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    return [_escaped(item) for item in value] if isinstance(value, list | tuple) else value


class Channel:
    """One thread may receive while any others send. The caller keeps the descriptors, and closes them."""

    def __init__(self, read_fd: int, write_fd: int, timeout: float | None = None) -> None:
        self.read_fd = read_fd
        self.write_fd = write_fd
        self.timeout = timeout
        """Seconds that a read may wait for its next byte."""
        self.received = 0
        """Bytes, in all."""
        self._plain = PlainTransport(read_fd, write_fd)
        self.transport: Transport = self._plain
        self._sending = threading.Lock()

    @property
    def interrupted(self) -> str:
        return self._plain.interrupted

    def interrupt(self, reason: str) -> None:
        """Make reads and writes that have to wait fail with this reason, from any thread."""
        self._plain.interrupted = self.interrupted or reason

    def stop_encrypting(self) -> None:
        """Both sides call this at the same point of their talk, while no other thread uses the channel."""
        self.transport = self.transport.unwrap(self.timeout)

    def read_into(self, view: memoryview) -> None:
        while view:
            count = self.transport.read_some(view, self.timeout)
            self.received += count
            view = view[count:]

    def read(self, size: int) -> bytearray:
        data = bytearray(size)
        self.read_into(memoryview(data))
        return data

    def write(self, data: Bytes, timeout: float | None = None) -> None:
        with self._sending:
            self.transport.write(data, timeout)

    def write_file(self, fd: int, offset: int, length: int) -> None:
        with self._sending:
            self.transport.write_file(fd, offset, length)

    def send_frame(self, frame: bytes, timeout: float | None = None) -> None:
        self.write(len(frame).to_bytes(4, "little") + frame, timeout)

    def receive_frame(self, limit: int = MAX_FRAME) -> bytearray:
        size = int.from_bytes(self.read(4), "little")
        if size > limit:
            raise ConnectionError(f"a frame of {size:,} bytes is over the limit of {limit:,}")
        return self.read(size)

    def send(self, message: object, timeout: float | None = None) -> None:
        self.send_frame(encode(message), timeout)

    def receive(self, decoder: "msgpack.Decoder[Any]", limit: int = MAX_FRAME) -> Any:
        try:
            return decoder.decode(self.receive_frame(limit))
        except DecodeError as error:
            raise ConnectionError(f"a message was malformed: {error}") from None


class Outbox:
    """Sends on a thread of its own, so that a peer that does not read holds nobody up.

    Whenever there has been nothing to send for `interval` seconds, it sends what `idle` returns.
    """

    def __init__(self, channel: Channel, idle: Callable[[], object], interval: float) -> None:
        self._channel = channel
        self._frames: SimpleQueue[bytes | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._drain, args=(idle, interval), name="fastmr-outbox", daemon=True)
        self._thread.start()

    def send(self, message: object) -> None:
        self._frames.put(encode(message))

    def send_frame(self, frame: bytes) -> None:
        self._frames.put(frame)

    def close(self, timeout: float = 0) -> None:
        """Give what is queued this long to leave. The channel's descriptors are not used after this returns."""
        self._frames.put(None)
        self._thread.join(timeout)
        self._channel.interrupt("the connection was closed")
        self._thread.join()

    def _drain(self, idle: Callable[[], object], interval: float) -> None:
        while True:
            try:
                frame = self._frames.get(timeout=interval)
            except Empty:
                frame = encode(idle())
            if frame is None:
                return
            try:
                self._channel.send_frame(frame)
            except OSError:
                return  # The receiving side of the channel reports the loss.
