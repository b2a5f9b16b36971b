"""What a host's tasks have found out about one compressed file, kept in a scratch file that they all append to.

Notes only save work. One that is missing, torn or late changes no result, so nothing here fails or waits for ever.
"""

import fcntl
import os
import pickle
import struct
import time
import zlib
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fastmr.formats import hooks

_HEADER = struct.Struct("<IQI")
"""A note's kind, offset and size. These and the value are each followed by a checksum."""
_PATIENCE = 10
"""Seconds without a new note after which the task whose turn it is may have been stopped."""


def _sealed(data: bytes) -> bytes:
    return data + zlib.crc32(data).to_bytes(4)


class Notes:
    """Values by kind and by offset in the content. `subject` names the file and its version."""

    def __init__(self, subject: str) -> None:
        from xxhash import xxh3_128_hexdigest

        self._file: int | None = None
        self._known: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
        """Kind -> (offset, the value's position, its size), in order."""
        self._read = 0
        if folder := hooks.shared_scratch.get():
            path = os.path.join(folder, f"notes-{xxh3_128_hexdigest(subject.encode('utf-8', 'surrogateescape'))}")
            with suppress(OSError):
                self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)

    def add(self, kind: str, offset: int, value: Any) -> None:
        if self._file is not None and self.latest(kind, offset) != offset:
            data = _sealed(pickle.dumps(value))
            with suppress(OSError):
                os.write(self._file, _sealed(_HEADER.pack(zlib.crc32(kind.encode()), offset, len(data))) + data)

    def latest(self, kind: str, offset: int) -> int:
        """The offset of the last note up to `offset`, or -1."""
        return self._entry(kind, offset)[0]

    def value(self, kind: str, offset: int, default: Any) -> Any:
        """That of the last note up to `offset`."""
        _, position, size = self._entry(kind, offset)
        data = os.pread(self._file, size, position) if self._file is not None else b""
        return pickle.loads(data[:-4]) if data == _sealed(data[:-4]) else default

    def _entry(self, kind: str, offset: int) -> tuple[int, int, int]:
        size = _HEADER.size + 4
        while self._file is not None and (header := os.pread(self._file, size, self._read)) == _sealed(header[:-4]):
            if len(header) < size:
                break
            its_kind, its_offset, length = _HEADER.unpack_from(header)
            insort(self._known[its_kind], (its_offset, self._read + size, length))
            self._read += size + length
        entries = self._known[zlib.crc32(kind.encode())]
        index = bisect_right(entries, offset, key=lambda entry: entry[0])
        return entries[index - 1] if index else (-1, 0, 0)

    @contextmanager
    def turn(self, needless: Callable[[], bool]) -> Iterator[None]:
        """Wait until no other task on this host is in its turn, or until that has become `needless`."""
        read, since = -1, 0.0
        while not needless() and not self._lock(fcntl.LOCK_EX | fcntl.LOCK_NB):
            if read != self._read:
                read, since = self._read, time.monotonic()
            elif time.monotonic() - since > _PATIENCE:
                break
            time.sleep(0.001)
        try:
            yield
        finally:
            self._lock(fcntl.LOCK_UN)

    def _lock(self, operation: int) -> bool:
        """False only if another task has the lock."""
        try:
            if self._file is not None:
                fcntl.flock(self._file, operation)
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
