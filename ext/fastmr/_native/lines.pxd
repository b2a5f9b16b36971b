cimport cython
from libc.stdint cimport int64_t, uint8_t

from fastmr._native.buffer cimport Buffer
from fastmr._native.streams cimport Source


@cython.final
cdef class LineBlocks:
    cdef object stream, name
    cdef Buffer buffer
    cdef int64_t offset  # of the buffer's first byte
    cdef int64_t end, max_line
    cdef bint seeking, ended
    cdef int fd  # of a plain file that may be mapped, or -1
    cdef uint8_t* mapping
    cdef size_t mapping_size
    # The block: whole lines. If the last lacks its newline, one stands past `size`, and `limit` is after that.
    cdef const uint8_t* data
    cdef size_t size
    cdef const uint8_t* limit

    cdef int advance(self) except -1
    cdef int allow_mapping(self) except -1
    cdef int map_block(self) except -1
    cdef void unmap(self) noexcept
    cdef Py_ssize_t read(self) except -1
    cdef void discard(self, size_t size) noexcept


@cython.final
cdef class LineRecords(Source):
    cdef LineBlocks blocks
    cdef readonly bint binary
    cdef object name, bad
    cdef bytes errors
    cdef const uint8_t* at
    cdef bint all_ascii  # the block

    cdef int next_block(self) except -1


cdef inline const uint8_t* line_start(const uint8_t* floor, const uint8_t* at) noexcept:
    """Just after the last newline before `at`, or `floor`."""
    while at > floor and (at - 1)[0] != 10:
        at -= 1
    return at


cdef inline bint has_mark(const uint8_t* data, size_t size) noexcept:
    """Whether the data starts with UTF-8's byte-order mark."""
    return size >= 3 and data[0] == 0xEF and data[1] == 0xBB and data[2] == 0xBF
