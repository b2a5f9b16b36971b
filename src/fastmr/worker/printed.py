"""Collects what a slot prints. It is held in memory, up to a limit, so that no amount of it can fill a disk."""

import codecs
import os
import select
import threading
from contextlib import suppress

MAX_PRINTED = 4 << 20
"""Of each stream of each attempt. Beyond it, the middle is left out."""
_LATE_NEWS = 16 << 10
"""Once a stream has had that much, this is the most that is passed on at a time while the attempt runs."""


class Printed:
    """Standard output and standard error, as two pipes. The slot gets `far`, which the caller then closes."""

    def __init__(self) -> None:
        pipes = os.pipe(), os.pipe()
        self.near = pipes[0][0], pipes[1][0]
        self.far = pipes[0][1], pipes[1][1]
        self._texts = {fd: PrintedText() for fd in self.near}
        self._open = set(self.near)
        self._lock = threading.Lock()
        self._readable = select.poll()
        for fd in self.near:
            os.set_blocking(fd, False)
            self._readable.register(fd, select.POLLIN)

    def listen(self) -> None:
        """Read until the last process that holds the pipes has gone, and then close them."""
        threading.Thread(target=self._listen, name="fastmr-printed", daemon=True).start()

    def take(self) -> list[str]:
        """What each stream has had since the last call."""
        with self._lock:
            if not self._has_any():
                return ["", ""]
            texts, self._texts = self._texts, {fd: PrintedText() for fd in self.near}
            return [text.text() for text in texts.values()]

    def news(self) -> list[str]:
        """What each stream has had since the last call of either method. `take` gives it again."""
        with self._lock:
            return [text.news() for text in self._texts.values()] if self._has_any() else ["", ""]

    def _has_any(self) -> bool:
        """Empty the pipes. Most attempts print nothing."""
        for fd, _ in self._readable.poll(0):
            self._read(fd)
        return any(text.size for text in self._texts.values())

    def _listen(self) -> None:
        poll = select.poll()
        for fd in self.near:
            poll.register(fd, select.POLLIN)
        while self._open:
            for fd, _ in poll.poll():
                with self._lock:
                    if not self._read(fd):
                        poll.unregister(fd)
                        self._readable.unregister(fd)
                        self._open.remove(fd)
                        os.close(fd)

    def _read(self, fd: int) -> bool:
        """Empty the pipe. False at its end."""
        with suppress(BlockingIOError):
            data = os.read(fd, 1 << 20)
            self._texts[fd].add(data)
            return bool(data)
        return True


class PrintedText:
    """One stream of one attempt."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._left_out = self._seen = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    @property
    def size(self) -> int:
        return len(self._data) + self._left_out

    def add(self, data: bytes) -> None:
        self._data += data
        if len(self._data) > 2 * MAX_PRINTED:
            self._shorten()

    def news(self) -> str:
        total = self.size
        unseen, self._seen = total - self._seen, total
        given = unseen if total <= MAX_PRINTED else min(unseen, _LATE_NEWS)
        return _gap(unseen - given) + self._decoder.decode(self._data[len(self._data) - given :])

    def text(self) -> str:
        self._shorten()
        middle = MAX_PRINTED // 2
        return (self._data[:middle] + _gap(self._left_out).encode() + self._data[middle:]).decode(errors="replace")

    def _shorten(self) -> None:
        if (excess := len(self._data) - MAX_PRINTED) > 0:
            del self._data[MAX_PRINTED // 2 : MAX_PRINTED // 2 + excess]
            self._left_out += excess


def _gap(size: int) -> str:
    return f"\n[{size:,} bytes left out]\n" if size else ""
