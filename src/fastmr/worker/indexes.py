"""Finds a partition's segments in the map output on this host.

Opening every map's file for every reduce would cost M x R opens. Reduces come roughly in order, so each file's index
is read a window of partitions at a time, and so are segments that are tiny. A file never changes under its path, so
what has been read is never out of date.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fastmr._native.runfile import segment_table
from fastmr.errors import CorruptError
from fastmr.task.spec import Segment

MAX_ENTRIES = 1 << 18
"""In all windows together, at 16 bytes each."""
MAX_AHEAD = 64 << 20
"""Bytes of tiny segments, from all maps together."""
TINY = 4096
_NOTHING = 0, 0, b""


class Indexes:
    def __init__(self, host: str, reducers: int, memory: int) -> None:
        self._host = host
        self._reducers = reducers
        self._room = min(memory // 16, MAX_AHEAD)
        self._window = range(0)
        self._tables: dict[str, memoryview] = {}
        self._ahead: dict[str, tuple[int, int, bytes]] = {}

    def segments(self, outputs: Sequence[tuple[int, str]], partition: int) -> list[Segment]:
        """Those that are not empty. `outputs` gives each map's number and file."""
        if partition not in self._window:
            width = max(MAX_ENTRIES // (len(outputs) + 1), 1)
            first = partition - partition % width
            self._window, self._tables, self._ahead = range(first, min(first + width, self._reducers)), {}, {}
        at = 2 * (partition - self._window.start)
        segments: list[Segment] = []
        share = min(self._room // (len(outputs) + 1), 16 * TINY)
        tiny = min(TINY, share // 4)
        tables, ahead, new = self._tables, self._ahead, tuple.__new__  # This loop runs M x R times in all.
        for source, path in outputs:
            table = tables.get(path) or self._read_table(source, path)
            if length := table[at + 1]:
                offset, data = table[at], None
                if length <= tiny:
                    start, end, data = ahead.get(path, _NOTHING)
                    if offset < start or offset + length > end:
                        with self._opened(source, path) as fd:
                            start, end, data = ahead[path] = offset, offset + share, os.pread(fd, share, offset)
                    data = data[offset - start : offset - start + length]
                segments.append(new(Segment, (path, offset, length, source, data)))
        return segments

    def _read_table(self, source: int, path: str) -> memoryview:
        with self._opened(source, path) as fd:
            entries = segment_table(fd, self._window.start, len(self._window))
        return self._tables.setdefault(path, memoryview(entries).cast("Q"))

    @contextmanager
    def _opened(self, source: int, path: str) -> Iterator[int]:
        try:
            with open(path, "rb", buffering=0) as file:
                yield file.fileno()
        except (FileNotFoundError, CorruptError) as error:
            message = f"The output of map {source} on {self._host} is gone or damaged: {error}"
            raise CorruptError(message, source) from None
