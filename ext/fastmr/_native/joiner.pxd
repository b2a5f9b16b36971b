cimport cython
from libc.stdint cimport uint8_t

from fastmr._native.buffer cimport BLOCK_SIZE, Buffer, Record
from fastmr._native.combiner cimport Combiner
from fastmr._native.runfile cimport RunWriter


cdef enum:
    FULL_RECORD = BLOCK_SIZE // 2  # bytes of values


@cython.final
cdef class Joiner:
    cdef RunWriter writer
    cdef Combiner combiner
    cdef Buffer key, values, combined
    cdef size_t count, spelling_size
    cdef bint combining, mixed, wanted

    cdef int begin(self, const Record* record) except -1
    cdef int extend(self, const Record* record) except -1
    cdef int end(self) except -1
    cdef int take(self, const uint8_t* values, size_t size, size_t count) except -1
    cdef int combine(self) except -1
    cdef int cut(self) except -1
    cdef int write(self, const uint8_t* values, size_t size, size_t count) except -1
