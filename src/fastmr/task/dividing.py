"""Writes a task's pairs as the files of a `Divided` output. Only one of them is open at a time.

Rows wait in memory, and then in one scratch file, until the task ends. Each partition's rows then go through the
format in the order in which they came, so no byte depends on how much memory there was.
"""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import IO, Any

from fastmr._native.dividing import PartitionSink, RollingSink, replay
from fastmr._native.streams import Sink
from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Output, Writer
from fastmr.formats.compression import CompressibleOutput, sink_of
from fastmr.formats.divided import Divided, lacking_counter
from fastmr.formats.partitions import partition_folder
from fastmr.task.context import counter

MAX_FILES = 50_000
"""Of one task."""
_MOST_HELD = 16 << 20
_PIECE = struct.Struct("<qq")
"""Before each piece of the scratch file: where the same partition's piece before it starts, or -1, and its size."""

Begin = Callable[[str], IO[bytes]]
"""Completes the file before, and starts the one with this name."""


@contextmanager
def divided_part(output: Divided, stem: str, begin: Begin, *, skipping: bool) -> Iterator[Sink]:
    if not output.partition_by:
        with _files(output.output, output.part_size, stem, begin) as sink:
            yield sink
        return
    rows, trial = output.output._partitioned(output.partition_by), None
    if skipping and isinstance(rows.output, CompressibleOutput):  # Later it would be too late to skip a bad row.
        trial = sink_of(rows.output._writer(_Nowhere()))
    with hooks.temporary_file() as file:
        waiting = _WaitingRows(output.partition_by, file)
        limit = min(hooks.memory.get() // 8, _MOST_HELD)
        partitions = PartitionSink(rows.row_of, rows.places, waiting.bucket_for, waiting.spill, limit, trial)
        yield partitions
        rows.check()
        for name, lacking in partitions.lacking.items():
            counter(lacking_counter(name)).add(lacking)
        for folder in sorted(waiting.buckets):
            with _files(rows.output, output.part_size, f"{folder}/{stem}", begin) as sink:
                for piece in waiting.pieces(folder):
                    replay(piece, sink)


@contextmanager
def _files(output: Output, size: int | None, stem: str, begin: Begin) -> Iterator[Sink]:
    """One file or, with a `size`, a numbered series."""
    numbers = count()
    writer: Writer | None

    def next_file() -> IO[bytes]:
        if (number := next(numbers)) == MAX_FILES:
            raise UsageError(f"One task would write more than {MAX_FILES:,} files. Raise part_size (--part-size).")
        return begin(f"{stem}-{number:05}{output.suffix}")

    def roll() -> tuple[Sink, IO[bytes]]:
        nonlocal writer
        if writer is not None:
            writer.close()
        writer = output.open(file := next_file())
        return sink_of(writer), file

    writer = output._open_series(next_file, size) if size else output.open(begin(stem + output.suffix))
    if writer is None:
        yield RollingSink(roll, size or 0, plain=isinstance(output, CompressibleOutput) and output._codec is None)
    else:
        yield sink_of(writer)
    assert writer is not None
    writer.close()


class _WaitingRows:
    def __init__(self, names: tuple[str, ...], file: IO[bytes]) -> None:
        self.buckets: dict[str, bytearray] = {}
        self._folder_of, self._file = partial(partition_folder, names), file
        self._last_piece: dict[str, int] = {}

    def bucket_for(self, values: tuple[Any, ...]) -> bytearray:
        folder = self._folder_of(values)
        if folder not in self.buckets and len(self.buckets) == MAX_FILES:
            raise UsageError(
                f"One task's rows fall into more than {MAX_FILES:,} partitions. "
                "Give partition_by (--partition-by) columns with fewer values."
            )
        return self.buckets.setdefault(folder, bytearray())

    def spill(self) -> None:
        for folder, bucket in self.buckets.items():
            if bucket:
                before, self._last_piece[folder] = self._last_piece.get(folder, -1), self._file.tell()
                self._file.writelines((_PIECE.pack(before, len(bucket)), bucket))
                bucket.clear()

    def pieces(self, folder: str) -> Iterator[bytes]:
        places, start = [], self._last_piece.get(folder, -1)
        while start >= 0:
            self._file.seek(start)
            before, size = _PIECE.unpack(self._file.read(_PIECE.size))
            places.append((start + _PIECE.size, size))
            start = before
        for start, size in reversed(places):
            self._file.seek(start)
            yield self._file.read(size)
        yield bytes(self.buckets[folder])


class _Nowhere(io.BytesIO):
    def write(self, data: Any, /) -> int:
        return len(data)
