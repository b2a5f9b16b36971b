"""What carries a channel's bytes, and the plain kind of it: a pipe or a socket. The other kind is in `tls`."""

import os
import select
from typing import Protocol

Bytes = bytes | bytearray | memoryview

_POLL_MS = 200


class Transport(Protocol):
    """One thread may read while one other writes. A timeout is in seconds without progress."""

    def read_some(self, view: memoryview, timeout: float | None) -> int:
        """Fill the start of `view` with at least one byte, and return how many."""

    def write(self, data: Bytes, timeout: float | None) -> None: ...

    def write_file(self, fd: int, offset: int, length: int) -> None: ...

    def unwrap(self, timeout: float | None) -> "Transport":
        """Stop encrypting, as the other side does too, and return what carries the bytes from here on."""


class PlainTransport:
    def __init__(self, read_fd: int, write_fd: int) -> None:
        self._read_fd = read_fd
        self._write_fd = write_fd
        self.interrupted = ""
        """Once this is set, reads and writes that have to wait fail with it."""
        os.set_blocking(read_fd, False)
        os.set_blocking(write_fd, False)

    def read_some(self, view: memoryview, timeout: float | None) -> int:
        while True:
            try:
                if count := os.readv(self._read_fd, [view]):
                    return count
                raise ConnectionError("the connection was closed")
            except BlockingIOError:
                self._wait(self._read_fd, select.POLLIN, timeout)

    def write(self, data: Bytes, timeout: float | None) -> None:
        view = memoryview(data)
        while view:
            try:
                view = view[os.write(self._write_fd, view) :]
            except BlockingIOError:
                self._wait(self._write_fd, select.POLLOUT, timeout)

    def write_file(self, fd: int, offset: int, length: int) -> None:
        end = offset + length
        while offset < end:
            try:
                sent = os.sendfile(self._write_fd, fd, offset, end - offset)
            except BlockingIOError:
                self._wait(self._write_fd, select.POLLOUT, None)
                continue
            if not sent:
                raise ConnectionAbortedError("the file has shrunk")
            offset += sent

    def unwrap(self, timeout: float | None) -> Transport:
        return self

    def _wait(self, fd: int, event: int, timeout: float | None) -> None:
        # Silence is counted in polls, not by the clock, so that time spent suspended is not held against the peer.
        poller = select.poll()
        poller.register(fd, event)
        waited = 0.0
        while not self.interrupted:
            if poller.poll(_POLL_MS):
                return
            waited += _POLL_MS / 1000
            if timeout is not None and waited >= timeout:
                raise TimeoutError(f"no answer for {timeout:g} s")
        raise ConnectionError(self.interrupted)
