"""Finds a partition's segments in the map output on this host. Its inner loop runs M x R times in all.

Opening every map's file for every reduce would cost M x R opens. Reduces come roughly in order, so each file's index
is read a window of partitions at a time, and so are segments that are tiny. Tiny segments of neighbouring maps are
checked here and given out as one, so that none costs a Python object. A file never changes under its path, so what has
been read is never out of date.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset
from posix.fcntl cimport O_CLOEXEC, O_RDONLY, open as open_file
from posix.unistd cimport close

from fastmr._native.buffer cimport SLACK, Buffer, bytes_data, load64, new_bytes, prefetch, reserve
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

    cdef int copy_records(self, uint8_t* to, size_t ahead) except -1:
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
        memcpy(to, segment + HEADER, self.length - HEADER)
        return 0


@cython.final
cdef class Indexes:
    """`segment` is the named tuple to give out: path, offset, length, source, and the records if they were read."""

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
        cdef Py_ssize_t i = 0, count = len(listed)
        cdef int64_t width = max(min(self.room // 16, <int64_t>MAX_ENTRIES) // (count + 1), 1)
        cdef int64_t ahead = min(self.room // (count + 1), 16 * TINY), tiny = min(ahead // 4, <int64_t>TINY)
        cdef int64_t first = partition - partition % width
        cdef _MapOutput output
        cdef list segments = []
        for output in self.outputs:
            if not output.first <= partition < output.first + output.count:
                try:
                    output.read_table(first, min(width, self.reducers - first))
                except (FileNotFoundError, CorruptError) as error:
                    raise self.damaged(output, error) from None
            output.offset = load64(output.entries + 16 * (partition - output.first))
            output.length = load64(output.entries + 16 * (partition - output.first) + 8)
        while i < count:
            output = <_MapOutput>self.outputs[i]
            if 0 < output.length <= tiny:
                i = self.gather(segments, i, tiny, ahead)
                continue
            if output.length:
                segments.append(self.segment(output.path, output.offset, output.length, output.source))
            i += 1
        return segments

    cdef Py_ssize_t gather(self, list segments, Py_ssize_t start, int64_t tiny, int64_t ahead) except -1:
        """Add one segment for the tiny ones from `start` on, and return where they end."""
        cdef _MapOutput output, leader = <_MapOutput>self.outputs[start]
        cdef Py_ssize_t i, end = start, count = len(self.outputs)
        cdef int64_t length = 0, size = 0
        while end < count:
            output = <_MapOutput>self.outputs[end]
            # A map that is missing here is on another host, and its values come in between.
            if output.length > tiny or output.source != leader.source + end - start:
                break
            length += output.length
            size += max(output.length - HEADER, 0)
            end += 1
        cdef bytes records = new_bytes(NULL, size + SLACK)
        cdef uint8_t* to = <uint8_t*>bytes_data(records)
        for i in range(start, end):
            _prefetch(<_MapOutput>self.outputs[min(i + NEXT, count - 1)])
            output = <_MapOutput>self.outputs[i]
            if output.length:
                try:
                    output.copy_records(to, ahead)
                except (FileNotFoundError, CorruptError) as error:
                    raise self.damaged(output, error) from None
                to += output.length - HEADER
        memset(to, 0, SLACK)
        segments.append(self.segment(leader.path, leader.offset, length, leader.source, records))
        return end

    cdef object damaged(self, _MapOutput output, error):
        message = f"The output of map {output.source} on {self.host} is gone or damaged: {error}"
        return CorruptError(message, output.source)


cdef inline void _prefetch(_MapOutput output) noexcept:
    cdef int64_t at
    for at in range(0, min(output.length, 1024) if output.holds_segment() else 0, 64):
        prefetch(output.ahead.data + (output.offset - output.ahead_start) + at)
