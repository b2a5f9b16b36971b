"""Fills the sort buffer, and writes it as a run file whenever it is full. The files are in arrival order."""

cimport cython

from fastmr._native.buffer cimport Record
from fastmr._native.combiner cimport Combiner
from fastmr._native.heavy cimport HeavyKeys
from fastmr._native.joiner cimport Joiner
from fastmr._native.partition cimport Partitioner
from fastmr._native.runfile cimport RunWriter
from fastmr._native.sortbuffer cimport Arena, SortBuffer, has_room, room_for

import os
from time import perf_counter


@cython.final
cdef class Spiller:
    def __init__(self, Arena arena, Partitioner partitioner, folder, Combiner combiner=None):
        self.buffer = SortBuffer(arena, partitioner)
        self.folder, self.combiner = folder, combiner
        self.paths = []

    cdef int accept(self, const Record* record) except -1:
        cdef size_t size = record.key_size + record.values_size
        cdef SortBuffer alone
        if not has_room(self.buffer, size):
            if self.buffer.count:
                self.spill(self.buffer, None)
            if not has_room(self.buffer, size):
                alone = SortBuffer(Arena(room_for(size) + 1024), self.buffer.partitioner)
                alone.add(record)
                return self.spill(alone, None)
        return self.buffer.add(record)

    cdef int spill(self, SortBuffer buffer, HeavyKeys heavy) except -1:
        cdef RunWriter writer
        started = perf_counter()
        ends = buffer.sort()
        sorted_at = perf_counter()
        self.paths.append(os.path.join(self.folder, f"spill-{len(self.paths)}"))
        with RunWriter(self.paths[len(self.paths) - 1], len(ends)) as writer:
            buffer.write(ends, Joiner(writer, self.combiner), heavy)
        self.written += writer.written
        self.values += writer.values
        self.digest = writer.digest
        self.sort_seconds += sorted_at - started
        self.write_seconds += perf_counter() - sorted_at
        return 0

    def finish(self, HeavyKeys heavy):
        """Write what is left, so that there is at least one file. If there is just one, `heavy` learns its keys."""
        if self.buffer.count or not self.paths:
            self.spill(self.buffer, None if self.paths else heavy)
