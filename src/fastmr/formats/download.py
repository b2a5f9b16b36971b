"""Reads one file of a store. A read that meets a passing error goes on from the same place, in the same version."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from fastmr.formats.store_errors import StoreError, classified, retried


class Download(io.RawIOBase):
    """`open_file` gives a `pyarrow.NativeFile`. No read is short before the end. Raises `StoreError`."""

    _file: Any = None
    _version: tuple[int, list[bytes]] | None = None

    def __init__(self, path: str, open_file: Callable[[], Any]) -> None:
        self.name = path
        self._open_file = open_file
        self._position = self._file_position = self._size = 0
        retried(path, self._open)

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")[: max(self._size - self._position, 0)]
        filled = 0
        while filled < len(target):
            filled += retried(self.name, partial(self._read_some, target[filled:]))
        return filled

    def readall(self) -> bytes:
        return self.read(max(self._size - self._position, 0)) or b""

    def close(self) -> None:
        super().close()
        self._drop_file()

    def _open(self) -> None:
        file = self._open_file()
        version = file.size(), [value for name, value in file.metadata().items() if name.lower() == "etag"]
        if self._version not in (None, version):
            raise OSError("It was replaced while it was being read")
        self._file, self._file_position, self._version, self._size = file, 0, version, version[0]

    def _read_some(self, target: memoryview) -> int:
        if self._file is None:
            self._open()
        try:
            if self._file_position != self._position:  # For Google's client, a seek is a request.
                self._file.seek(self._position)
            if not (count := int(self._file.readinto(target))):
                raise ConnectionError(f"It ended after {self._position:,} of its {self._size:,} bytes")
        except Exception:
            self._drop_file()
            raise
        self._file_position = self._position = self._position + count
        return count

    def _drop_file(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with suppress(StoreError), classified(self.name):
                file.close()
