"""Finds a partition's segments in the map output on this host. Its inner loop runs M x R times in all.

Opening every map's file for every reduce would cost M x R opens. Reduces come roughly in order, so each file's index
is read a window of partitions at a time, and so are segments that are tiny. A file never changes under its path, so
what has been read is never out of date.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t

from fastmr._native.buffer cimport bytes_data, bytes_size, load64, new_bytes

import os

from fastmr._native.runfile import segment_table
from fastmr.errors import CorruptError


cdef enum:
    MAX_ENTRIES = 1 << 18  # in all windows together, at 16 bytes each
    MAX_AHEAD = 64 << 20  # bytes of tiny segments, from all maps together
    TINY = 4096


@cython.final
cdef class _MapOutput:
    cdef object source, path
    cdef bytearray table
    cdef int64_t first, count  # the partitions in `table`
    cdef bytes ahead
    cdef int64_t ahead_start

    def __init__(self, source, path):
        self.source, self.path, self.ahead = source, path, b""

    cdef int read_table(self, int64_t first, int64_t count) except -1:
        fd = os.open(self.path, os.O_RDONLY)
        try:
            self.table = segment_table(fd, first, count)
        finally:
            os.close(fd)
        self.first, self.count = first, count
        return 0

    cdef bytes read(self, int64_t offset, int64_t length, int64_t ahead):
        """Fewer bytes than `length` if the file is cut short, which their reader will notice."""
        if offset < self.ahead_start or offset + length > self.ahead_start + <int64_t>bytes_size(self.ahead):
            fd = os.open(self.path, os.O_RDONLY)
            try:
                self.ahead, self.ahead_start = os.pread(fd, ahead, offset), offset
            finally:
                os.close(fd)
        offset -= self.ahead_start
        return new_bytes(bytes_data(self.ahead) + offset, min(length, <int64_t>bytes_size(self.ahead) - offset))


@cython.final
cdef class Indexes:
    """`segment` is the named tuple to give out: path, offset, length, source, and the bytes if they were read."""

    cdef object host, segment
    cdef int64_t reducers, room
    cdef list listed, outputs

    def __init__(self, host, int64_t reducers, int64_t memory, segment):
        self.host, self.reducers, self.segment = host, reducers, segment
        self.room = min(memory // 16, <int64_t>MAX_AHEAD)
        self.listed, self.outputs = [], []

    def segments(self, list listed not None, int64_t partition):
        """Those that are not empty. `listed` gives each map's number and file."""
        if not 0 <= partition < self.reducers:
            raise IndexError(f"there is no partition {partition}")
        if listed != self.listed:
            known = dict(zip(self.listed, self.outputs))
            self.listed, self.outputs = listed[:], [known.get(pair) or _MapOutput(*pair) for pair in listed]
        cdef int64_t width = max(MAX_ENTRIES // (len(listed) + 1), 1), first = partition - partition % width
        cdef int64_t ahead = min(self.room // (len(listed) + 1), 16 * TINY), tiny = min(ahead // 4, <int64_t>TINY)
        cdef int64_t offset, length
        cdef const uint8_t* entry
        cdef _MapOutput output = None
        cdef list segments = []
        new = tuple.__new__
        try:
            for output in self.outputs:
                if not output.first <= partition < output.first + output.count:
                    output.read_table(first, min(width, self.reducers - first))
                entry = <uint8_t*>output.table + 16 * (partition - output.first)
                offset, length = load64(entry), load64(entry + 8)
                if length:
                    data = output.read(offset, length, ahead) if length <= tiny else None
                    segments.append(new(self.segment, (output.path, offset, length, output.source, data)))
        except (FileNotFoundError, CorruptError) as error:
            message = f"The output of map {output.source} on {self.host} is gone or damaged: {error}"
            raise CorruptError(message, output.source) from None
        return segments
