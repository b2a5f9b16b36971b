"""The content of a compressed file, as a stream that can seek. Seeking forward decodes, and far back starts again."""

import io
from collections import deque
from collections.abc import Iterator
from typing import IO, Any

from fastmr.errors import InputError
from fastmr.formats.decoders import Damage, Feed, decode

_HISTORY = 2 << 20
"""Enough to read a header, and then read again from its start."""


def damaged(path: str, kind: str, reason: object) -> InputError:
    return InputError(f"{path} is cut short, damaged or not {kind} data ({reason}). Replace the file, or leave it out.")


class Decompressed(io.RawIOBase):
    """Owns `source`."""

    def __init__(self, source: IO[bytes], codec: str, path: str) -> None:
        self._source, self._codec, self._path = source, codec, path
        self._position = 0
        self._start()

    def _start(self) -> None:
        self._pieces: Iterator[bytes] = decode(self._codec, Feed(self._source))
        self._held: deque[bytes] = deque()
        self._held_from = self.size = 0
        """The bytes decoded so far."""

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the end of compressed content is not known")
        self._position = offset + self._position * whence
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position < self._held_from:
            self._start()
        while self._position >= self.size:
            if not self._decode():
                return 0
        start = self.size
        for piece in reversed(self._held):
            if (start := start - len(piece)) <= self._position:
                break
        data = memoryview(piece)[self._position - start :][: len(buffer)]
        memoryview(buffer).cast("B")[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _decode(self) -> bool:
        try:
            piece = next(self._pieces, b"")
        except BaseException as error:
            self._start()  # A generator that has raised would next look like the end of the file.
            if isinstance(error, Damage):
                raise damaged(self._path, self._codec, error) from None
            raise
        while self._held and self.size - self._held_from - len(self._held[0]) > _HISTORY:
            self._held_from += len(self._held.popleft())
        self._held.append(piece)
        self.size += len(piece)
        return bool(piece)

    def close(self) -> None:
        self._source.close()
        self._held.clear()
        self._pieces = iter(())
        super().close()
