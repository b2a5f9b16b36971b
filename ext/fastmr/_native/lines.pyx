"""Splits a byte range of a stream into lines. A line belongs to the range in which it starts, and only LF ends it."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport INT32_MAX, INT64_MAX, int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memchr, memmove
from posix.mman cimport MAP_FAILED, MAP_SHARED, POSIX_MADV_SEQUENTIAL, PROT_READ, mmap, munmap, posix_madvise

from fastmr._native.buffer cimport SLACK, copy_padded, is_all_ascii, new_ascii, new_bytes, new_str, reserve, unlikely
from fastmr._native.streams cimport Source, read_into

import os
from io import BufferedReader, FileIO

from fastmr.errors import InputError


cdef enum:
    READ_SIZE = 256 * 1024  # stays in the CPU's cache
    OVERREAD = 1024  # past the range's end, where its last line is likely to end
    MAP_SIZE = 16 * 1024 * 1024
    ALIGNMENT = 2 * 1024 * 1024  # of a mapping: a multiple of any page size
    LF = 10
    CR = 13


@cython.final
cdef class LineBlocks:
    """Iterates over (offset, bytes of whole lines). Owns `stream`, which is at its start, and closes it."""

    def __init__(self, stream, name, int64_t start=0, end=None, int64_t max_line=256 << 20):
        self.stream, self.name, self.max_line = stream, name, max_line
        self.end, self.fd = INT64_MAX // 2 if end is None else end, -1
        if start:
            self.offset, self.seeking = start - 1, True
            stream.seek(self.offset)

    def __dealloc__(self):
        free(self.buffer.data)
        self.unmap()

    cdef int allow_mapping(self) except -1:
        """For a scanner so fast that copying the file would take most of its time."""
        if type(self.stream) is BufferedReader and isinstance(self.stream.raw, FileIO):
            self.fd = self.stream.fileno()
        return 0

    cdef int map_block(self) except -1:
        """Make the block a mapped stretch of the file. The range's last lines are left to `read`, so slack is there."""
        cdef int64_t size = min(self.end, os.fstat(self.fd).st_size) - self.offset - SLACK
        cdef int64_t lead = self.offset % ALIGNMENT
        cdef void* mapping = MAP_FAILED
        size = min(size, <int64_t>MAP_SIZE, self.max_line + 1)
        PyErr_CheckSignals()
        if size >= READ_SIZE:
            mapping = mmap(NULL, lead + size + SLACK, PROT_READ, MAP_SHARED, self.fd, self.offset - lead)
        if mapping != MAP_FAILED:
            self.mapping, self.mapping_size = <uint8_t*>mapping, lead + size + SLACK
            posix_madvise(mapping, self.mapping_size, POSIX_MADV_SEQUENTIAL)
            self.data = self.mapping + lead
            self.limit = line_start(self.data, self.data + size)
            self.size = self.limit - self.data
        if self.size == 0:
            self.unmap()
            self.fd = -1
        self.buffer.size = 0
        self.stream.seek(self.offset + self.size)
        return self.size > 0

    cdef void unmap(self) noexcept:
        if self.mapping != NULL:
            munmap(self.mapping, self.mapping_size)
            self.mapping, self.data, self.limit = NULL, NULL, NULL
            self.offset += self.size
            self.size = 0

    cdef Py_ssize_t read(self) except -1:
        cdef int64_t held = self.buffer.size, left = self.end - self.offset - held
        cdef size_t size = min(READ_SIZE, max(left, held) + OVERREAD, self.max_line + 1 - held)
        size = read_into(self.stream, reserve(&self.buffer, size), size)
        self.buffer.size += size
        return size

    cdef void discard(self, size_t size) noexcept:
        if size:
            self.buffer.size -= size
            self.offset += size
            memmove(self.buffer.data, self.buffer.data + size, self.buffer.size)

    cdef int advance(self) except -1:
        """Make `data` the next block, or return 0."""
        cdef const uint8_t* found
        cdef size_t searched = 0, last
        self.unmap()
        self.discard(self.size)
        self.size, self.data, self.limit = 0, NULL, NULL
        while self.seeking and self.offset < self.end and self.read():
            found = <const uint8_t*>memchr(self.buffer.data, LF, self.buffer.size)
            self.seeking = found == NULL
            self.discard(self.buffer.size if self.seeking else found + 1 - self.buffer.data)
        if self.ended or self.seeking or self.offset >= self.end:
            self.close()
            return 0
        if self.fd >= 0 and self.map_block():
            return 1

        while self.size == 0:
            if searched == self.buffer.size:
                if <int64_t>searched > self.max_line:
                    raise InputError(
                        f"{self.name}: the line at offset {self.offset} is longer than {self.max_line:,} bytes. Is the "
                        "file text, with LF or CRLF line ends? If such lines are right, raise max_record_size."
                    )
                if not self.read():
                    self.ended, self.size = True, searched
                    break
            last = max(<int64_t>searched, self.end - 1 - self.offset)  # the first newline from here ends the range
            found = NULL
            if last < self.buffer.size:
                found = <const uint8_t*>memchr(self.buffer.data + last, LF, self.buffer.size - last)
            if found != NULL:
                self.size = found + 1 - self.buffer.data
            else:
                found = line_start(self.buffer.data + searched, self.buffer.data + self.buffer.size)
                self.size = found - self.buffer.data if found > self.buffer.data + searched else 0
            searched = self.buffer.size
        if self.size == 0:
            self.close()
            return 0
        self.data = self.buffer.data
        self.limit = self.data + self.size + self.ended
        if self.ended:
            self.buffer.data[self.size] = LF
        return 1

    def __iter__(self):
        return self

    def __next__(self):
        if not self.advance():
            raise StopIteration
        return self.offset, new_bytes(self.data, self.size)

    def close(self):
        self.fd = -1
        self.stream.close()


@cython.final
cdef class LineRecords(Source):
    """(offset, line) as UTF-8 text without LF or CRLF, or with `binary` as the bytes before the LF."""

    def __init__(self, LineBlocks blocks not None, name, *, bint binary=False, errors="strict", bad=None):
        self.blocks, self.name, self.binary, self.errors, self.bad = blocks, name, binary, errors.encode(), bad

    cdef int next_block(self) except -1:
        self.at = NULL
        if not self.blocks.advance():
            return 0
        self.at = self.blocks.data
        self.consumed += self.blocks.size
        self.all_ascii = not self.binary and is_all_ascii(self.at, self.blocks.size)
        return 1

    cdef int advance(self) except -1:
        cdef const uint8_t* line
        cdef const uint8_t* end
        cdef int64_t offset
        while self.at != self.blocks.limit or self.next_block():
            line = self.at
            end = <const uint8_t*>memchr(line, LF, self.blocks.limit - line)
            self.at = end + 1
            offset = self.blocks.offset + (line - self.blocks.data)
            self.key = offset
            if self.binary:
                self.value = new_bytes(line, end - line)
                self.records += 1
                return 1
            if unlikely(offset == 0) and has_mark(line, end - line):
                line += 3
                if line == end and self.blocks.ended:
                    continue
            if end > line and (end - 1)[0] == CR and not self.blocks.ended:
                end -= 1
            if self.all_ascii:
                self.value = new_ascii(line, end - line)
                self.records += 1
                return 1
            try:
                self.value = new_str(line, end - line, self.errors)
                self.records += 1
                return 1
            except UnicodeDecodeError as error:
                place = self.blocks.offset + (line - self.blocks.data) + error.start
                reason = (
                    f"byte 0x{error.object[error.start]:02x} at offset {place} is not UTF-8. Name the file's encoding "
                    'as in Text(paths, encoding="cp1252"), or pass errors="replace" or binary=True'
                )
            if self.bad is None:
                raise InputError(f"{self.name}, line at offset {offset}: {reason}")
            self.bad(self.name, offset, new_bytes(line, end - line), reason)
        return 0

    def close(self):
        self.blocks.close()


def line_buffers(int64_t offset, bytes block not None, bint binary):
    """A block's lines as Arrow holds them: their number, their offsets in the file, their bounds and their data.

    Last comes whether they are all ASCII. Text loses the CR of a CRLF, and the file's byte-order mark.
    """
    cdef const uint8_t* start = block
    cdef const uint8_t* end = start + len(block)
    cdef const uint8_t* at = start + 3 * (not binary and offset == 0 and block.startswith(b"\xef\xbb\xbf"))
    cdef const uint8_t* stop
    cdef Py_ssize_t row, size, count = block.count(b"\n") + (at < end and not block.endswith(b"\n"))
    cdef bytes starts = new_bytes(NULL, 8 * count), bounds = new_bytes(NULL, 4 * count + 4)
    cdef bytes data = new_bytes(NULL, len(block) + SLACK)
    cdef int32_t* ends = <int32_t*><char*>bounds
    if len(block) > INT32_MAX:
        raise InputError("a line of 2 GB or more does not fit in a batch")
    ends[0] = 0
    for row in range(count):
        (<int64_t*><char*>starts)[row] = offset + (at - start if row else 0)
        stop = <const uint8_t*>memchr(at, LF, end - at)
        size = end - at if stop == NULL else stop - at - (not binary and stop > at and (stop - 1)[0] == CR)
        copy_padded(<uint8_t*><char*>data + ends[row], at, size)
        ends[row + 1] = ends[row] + size
        at = end if stop == NULL else stop + 1
    return count, starts, bounds, memoryview(data)[:ends[count]], is_all_ascii(data, ends[count])
