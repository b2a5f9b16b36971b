"""Small stream adapters that the formats share."""

import io
import sys
from importlib import import_module
from typing import IO, Any, cast

FLUSH_SIZE = 1 << 16
"""How much a writer gathers before it calls its stream."""


def zstd_module() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


class _Borrowed(io.RawIOBase):
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    writable = seekable = readable

    def readinto(self, buffer: Any) -> int:
        return int(self._stream.readinto(buffer))

    def write(self, data: Any) -> int:
        self._stream.write(data)
        return memoryview(data).nbytes

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._stream.seek(offset, whence))

    def tell(self) -> int:
        return int(self._stream.tell())


def borrowed(stream: IO[bytes] | io.RawIOBase) -> IO[bytes]:
    """`stream`, for code that closes what it is given: closing the result leaves `stream` open."""
    return cast(IO[bytes], _Borrowed(stream))


class Converted(io.RawIOBase):
    """A forward-only stream made from another, which it owns. A subclass defines `convert`."""

    def __init__(self, source: IO[Any]) -> None:
        self.source = source
        self._ready = memoryview(b"")

    def convert(self) -> bytes:
        """The next piece, of bounded size. Empty only at the end."""
        raise NotImplementedError

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ready:
            self._ready = memoryview(self.convert())
        piece, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        memoryview(buffer).cast("B")[: len(piece)] = piece
        return len(piece)

    def close(self) -> None:
        self.source.close()
        super().close()
