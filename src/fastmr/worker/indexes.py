"""Finds a partition's segments in the map output on this host.

Opening every map's file for every reduce would cost M x R opens. Reduces come roughly in order, so each file's index
is read a window of partitions at a time. A file never changes under its path, so a window is never out of date.
"""

import os
from collections.abc import Sequence

from fastmr._native.runfile import segment_table
from fastmr.errors import CorruptError
from fastmr.task.spec import Segment

MAX_ENTRIES = 1 << 18
"""In all windows together, at 16 bytes each."""


class Indexes:
    def __init__(self, host: str, reducers: int) -> None:
        self._host = host
        self._reducers = reducers
        self._window = range(0)
        self._tables: dict[str, memoryview] = {}

    def segments(self, outputs: Sequence[tuple[int, str]], partition: int) -> list[Segment]:
        """Those that are not empty. `outputs` gives each map's number and file."""
        if partition not in self._window:
            width = max(MAX_ENTRIES // (len(outputs) + 1), 1)
            first = partition - partition % width
            self._window, self._tables = range(first, min(first + width, self._reducers)), {}
        at, segments = 2 * (partition - self._window.start), []
        for source, path in outputs:
            table = self._tables.get(path) or self._read(source, path)
            if length := table[at + 1]:
                segments.append(Segment(path, table[at], length, source))
        return segments

    def _read(self, source: int, path: str) -> memoryview:
        try:
            fd = os.open(path, os.O_RDONLY)
            try:
                entries = segment_table(fd, self._window.start, len(self._window))
            finally:
                os.close(fd)
        except (FileNotFoundError, CorruptError) as error:
            message = f"The output of map {source} on {self._host} is gone or damaged: {error}"
            raise CorruptError(message, source) from None
        return self._tables.setdefault(path, memoryview(entries).cast("Q"))
