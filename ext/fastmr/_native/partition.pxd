from libc.stdint cimport int64_t, uint32_t

from fastmr._native.buffer cimport Buffer, Record


cdef class Partitioner:
    cdef readonly uint32_t count
    cdef list boundaries
    cdef bint per_record
    cdef bint nested
    cdef object function
    cdef Buffer scratch

    cdef int64_t of(self, const Record* record) except -1
