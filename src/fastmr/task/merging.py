"""Merges any number of sorted segments within the limits on memory and open files.

Each segment costs a share of what one merge may use. While the shares exceed the whole, neighbours are merged into
one, and no more of them than it takes. Only neighbours are joined, so values stay in input order.
"""

import os
import resource
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from typing import TypeVar

from fastmr._native.combiner import Combiner
from fastmr._native.heavy import HeavyKeys
from fastmr._native.joiner import Joiner
from fastmr._native.merge import MAX_RUNS, Merger, join_segment, write_segment
from fastmr._native.ranges import KeyRange
from fastmr._native.resorted import Resorted
from fastmr._native.runfile import BLOCK_BYTES, RunWriter, SegmentReader, segment_range
from fastmr._native.streams import Run
from fastmr.spec import Segment

T = TypeVar("T")

_FILES_IN_USE = 40  # by the interpreter, the worker and the user's code
_READER_BYTES = 512
_ONE_BLOCK = BLOCK_BYTES // 2  # a segment this small is read at once, and keeps no file open


def reader_of(segment: Segment) -> SegmentReader | Resorted:
    path, offset, length, source, records = segment
    return SegmentReader(path, offset, length, source) if records is None else Resorted(records, length, source)


class Merges:
    """One attempt's merges. Counts the files that it writes on the way, as spills."""

    def __init__(self, folder: str, memory: int, fan_in: int | None) -> None:
        self.files = 0
        self.bytes = 0
        self.key_range: tuple[bytes, bytes] | None = None
        """If it is set, other keys are left out."""
        self._folder = folder
        self._memory = memory
        self._fan_in = min(fan_in or MAX_RUNS, MAX_RUNS)
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._open_files = 1 << 20 if limit == resource.RLIM_INFINITY else max(2, (limit - _FILES_IN_USE) // 2)
        self._readers: list[SegmentReader | Resorted] = []
        self._writer: RunWriter | None = None

    @property
    def steps(self) -> int:
        read = sum(reader.consumed for reader in self._readers)
        return read + self.bytes + (self._writer.written if self._writer else 0)

    @contextmanager
    def merged(self, segments: Sequence[Segment]) -> Iterator[Run]:
        """The records of all these segments, in key order."""
        size, count = sum(map(attrgetter("length"), segments)), len(segments)
        # Weighing each of thousands of small segments would take as long as merging them.
        small = size + count * _READER_BYTES <= self._memory and size <= self._open_files * _ONE_BLOCK
        if not small or count > self._fan_in:
            segments = self._narrow(list(segments), self._cost, self._join_segments)
        with self._open(segments) as run:
            yield run

    def merge_files(
        self, paths: list[str], partitions: int, target: str, heavy: HeavyKeys, combiner: Combiner | None
    ) -> RunWriter:
        """Merge whole run files into `target`, partition by partition, and remove them."""

        def join(group: list[str]) -> str:
            path = self._new_path()
            self.bytes += self._join_files(group, partitions, path, None, None).written
            return path

        share = max(self._share(BLOCK_BYTES + 1), 2 / self._open_files)
        return self._join_files(self._narrow(paths, lambda _: share, join), partitions, target, heavy, combiner)

    def _share(self, length: int) -> float:
        memory = (min(length, BLOCK_BYTES) + _READER_BYTES) / self._memory
        files = 0 if length <= _ONE_BLOCK else 1 / self._open_files
        return max(memory, files, 1 / self._fan_in)

    def _cost(self, segment: Segment) -> float:
        return self._share(segment.length)

    def _narrow(self, items: list[T], cost: Callable[[T], float], join: Callable[[list[T]], T]) -> list[T]:
        whole, joined = 1 + 1e-9, min(0.5, self._share(BLOCK_BYTES + 1))
        while len(items) > 2 and (total := sum(shares := [min(0.5, cost(item)) for item in items])) > whole:
            narrowed, start = [], 0
            while total > whole and start < len(items) - 1:
                end, taken = start + 2, shares[start] + shares[start + 1]
                while end < len(items) and taken + shares[end] <= whole and total - taken + joined > whole:
                    taken += shares[end]
                    end += 1
                narrowed.append(join(items[start:end]))
                total, start = total - taken + min(0.5, cost(narrowed[-1])), end
            items = narrowed + items[start:]
        return items

    @contextmanager
    def _open(self, segments: Sequence[Segment]) -> Iterator[Run]:
        readers = self._readers = [reader_of(segment) for segment in segments if segment.length]
        try:
            runs = [KeyRange(reader, *self.key_range) if self.key_range else reader for reader in readers]
            yield runs[0] if len(runs) == 1 else Merger(runs)
        finally:
            for reader in readers:
                reader.close()

    def _join_segments(self, group: list[Segment]) -> Segment:
        path = self._new_path()
        with RunWriter(path, 1) as writer, self._open(group) as run:
            self._writer = writer
            write_segment(run, writer)
        self.bytes += writer.written
        for segment in group:
            if segment.source < 0 and segment.path.startswith(os.path.join(self._folder, "merged-")):
                os.remove(segment.path)
        with open(path, "rb") as file:
            return Segment(path, *segment_range(file.fileno(), 0))

    def _join_files(
        self, paths: list[str], partitions: int, target: str, heavy: HeavyKeys | None, combiner: Combiner | None
    ) -> RunWriter:
        with ExitStack() as stack:
            writer = self._writer = stack.enter_context(RunWriter(target, partitions))
            files = [stack.enter_context(open(path, "rb", buffering=0)) for path in paths]
            joiner = Joiner(writer, combiner)
            for partition in range(partitions):
                with self._open(
                    [Segment(file.name, *segment_range(file.fileno(), partition)) for file in files]
                ) as run:
                    if heavy is None:
                        write_segment(run, writer)
                    else:
                        join_segment(run, joiner, heavy)
        for path in paths:
            os.remove(path)
        return writer

    def _new_path(self) -> str:
        self.files += 1
        return os.path.join(self._folder, f"merged-{self.files}")
