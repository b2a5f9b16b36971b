"""Finds a partition's segments in the map output on this host. Its inner loop runs M x R times in all.

Opening every map's file for every reduce would cost M x R opens. Reduces come roughly in order, so each file's index
is read a window of partitions at a time, and so are segments that are tiny. Tiny segments of neighbouring maps are
checked here and given out as one, so that none costs a Python object. A file never changes under its path, so what has
been read is never out of date.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memset
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as open_file
from posix.unistd cimport close

from fastmr._native.buffer cimport SLACK, Buffer, append, bytes_data, load64, new_bytes, prefetch, reserve
from fastmr._native.runfile cimport HEADER, is_whole_segment, read_at

import os

from fastmr._native.runfile import segment_table
from fastmr.errors import CorruptError


cdef enum:
    MAX_ENTRIES = 1 << 20  # in all windows together, at 16 bytes each
    MAX_AHEAD = 64 << 20  # bytes of tiny segments, from all maps together
    TINY = 4096
    NEXT = 4  # maps whose segments are being fetched into the cache


@cython.final
cdef class _MapOutput:
    cdef int64_t source
    cdef object path
    cdef bytes encoded_path
    cdef bytearray table
    cdef const uint8_t* entries
    cdef int64_t first, count  # the partitions in `table`
    cdef int64_t offset, length  # of the partition in hand
    cdef Buffer ahead
    cdef int64_t ahead_start

    def __init__(self, source, path):
        self.source, self.path, self.encoded_path = source, path, os.fsencode(path)

    def __dealloc__(self):
        free(self.ahead.data)

    cdef int open(self) except -1:
        cdef int fd = open_file(<const char*>bytes_data(self.encoded_path), O_RDONLY | O_CLOEXEC)
        return fd if fd >= 0 else os.open(self.path, os.O_RDONLY)  # which says why

    cdef int read_table(self, int64_t first, int64_t count) except -1:
        cdef int fd = self.open()
        try:
            self.table = segment_table(fd, first, count)
        finally:
            close(fd)
        self.first, self.count, self.entries = first, count, self.table
        return 0

    cdef inline bint holds_segment(self) noexcept:
        return self.ahead_start <= self.offset <= self.ahead_start + <int64_t>self.ahead.size - self.length

    cdef int copy_records(self, Buffer* out, size_t ahead) except -1:
        cdef int fd
        if not self.holds_segment():
            self.ahead.size, self.ahead_start, fd = 0, self.offset, self.open()
            try:
                self.ahead.size = read_at(fd, reserve(&self.ahead, ahead), ahead, self.offset)
            finally:
                close(fd)
        cdef const uint8_t* segment = self.ahead.data + (self.offset - self.ahead_start)
        if not (self.holds_segment() and is_whole_segment(segment, self.length)):
            self.ahead.size = 0
            raise CorruptError(f"{self.path} is cut short or does not match its checksum near byte {self.offset}")
        return append(out, segment + HEADER, self.length - HEADER)


@cython.final
cdef class Indexes:
    """`segment` is the named tuple to give out: path, offset, length, source, and the records if they were read."""

    cdef object host, segment
    cdef int64_t reducers, room
    cdef list listed, outputs
    cdef Buffer records

    def __init__(self, host, int64_t reducers, int64_t memory, segment):
        self.host, self.reducers, self.segment = host, reducers, segment
        self.room = min(memory // 16, <int64_t>MAX_AHEAD)
        self.listed, self.outputs = [], []

    def __dealloc__(self):
        free(self.records.data)

    def segments(self, list listed not None, int64_t partition):
        """Those that are not empty. `listed` gives each map's number and file."""
        if not 0 <= partition < self.reducers:
            raise IndexError(f"there is no partition {partition}")
        if listed != self.listed:
            known = dict(zip(self.listed, self.outputs))
            self.listed, self.outputs = listed[:], [known.get(pair) or _MapOutput(*pair) for pair in listed]
        cdef Py_ssize_t i, count = len(listed)
        cdef int64_t width = max(min(self.room // 16, <int64_t>MAX_ENTRIES) // (count + 1), 1)
        cdef int64_t ahead = min(self.room // (count + 1), 16 * TINY), tiny = min(ahead // 4, <int64_t>TINY)
        cdef int64_t first = partition - partition % width, length = 0, last_source = -1
        cdef _MapOutput output = None, leader = None
        cdef list segments = []
        self.records.size = 0
        try:
            for output in self.outputs:
                if not output.first <= partition < output.first + output.count:
                    output.read_table(first, min(width, self.reducers - first))
                output.offset = load64(output.entries + 16 * (partition - output.first))
                output.length = load64(output.entries + 16 * (partition - output.first) + 8)
            for i in range(count):
                _prefetch(<_MapOutput>self.outputs[min(i + NEXT, count - 1)])
                output = <_MapOutput>self.outputs[i]
                # A map that is missing here is on another host, and its values come in between.
                if length and (output.length > tiny or output.source != last_source + 1):
                    segments.append(self.gathered(leader, length))
                    length = 0
                last_source = output.source
                if output.length > tiny:
                    segments.append(self.segment(output.path, output.offset, output.length, output.source))
                elif output.length:
                    output.copy_records(&self.records, ahead)
                    leader = leader if length else output
                    length += output.length
        except (FileNotFoundError, CorruptError) as error:
            message = f"The output of map {output.source} on {self.host} is gone or damaged: {error}"
            raise CorruptError(message, output.source) from None
        return [*segments, self.gathered(leader, length)] if length else segments

    cdef object gathered(self, _MapOutput leader, int64_t length):
        memset(reserve(&self.records, SLACK), 0, SLACK)
        records, self.records.size = new_bytes(self.records.data, self.records.size + SLACK), 0
        return self.segment(leader.path, leader.offset, length, leader.source, records)


cdef inline void _prefetch(_MapOutput output) noexcept:
    cdef int64_t at
    for at in range(0, min(output.length, 1024) if output.holds_segment() else 0, 64):
        prefetch(output.ahead.data + (output.offset - output.ahead_start) + at)
