from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastmr._native.buffer cimport Buffer, Record
from fastmr._native.streams cimport Run


cdef enum:
    HEADER = 12  # of a block


cdef class BlockWriter:
    cdef object stream
    cdef Buffer out
    cdef size_t block_start, block_limit
    cdef set stated  # the ids of classes
    cdef uint64_t latest_stated
    cdef bint in_block
    cdef uint64_t sequence
    cdef list offsets
    cdef readonly int64_t written, values
    cdef readonly uint64_t digest

    cdef int add(self, const Record* record) except -1
    cdef int state_classes(self, const Record* record) except -1
    cdef int seal(self, bint last) except -1
    cdef int flush(self) except -1


cdef class RunWriter(BlockWriter):
    cdef bytearray index
    cdef size_t partition
    cdef int64_t segment_start

    cpdef int end_segment(self) except -1


cdef class BlockReader(Run):
    cdef object name, failure
    cdef set classes
    cdef int source
    cdef Buffer block
    cdef const uint8_t* at
    cdef const uint8_t* end
    cdef uint8_t[12] header
    cdef bint have_header, whole
    cdef uint64_t sequence
    cdef int64_t start, position, stop

    cdef int load(self) except -1
    cdef int read_block(self) except -1
    cdef int fetch(self, uint8_t* to, size_t size) except -1
    cdef int damaged(self, str how) except -1


cdef Py_ssize_t read_at(int fd, uint8_t* to, size_t size, int64_t offset) except -1
cdef bint is_whole_segment(const uint8_t* data, size_t size) except -1
