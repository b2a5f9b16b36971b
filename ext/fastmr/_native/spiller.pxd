cimport cython
from libc.stdint cimport int64_t, uint64_t

from fastmr._native.buffer cimport Record
from fastmr._native.combiner cimport Combiner
from fastmr._native.heavy cimport HeavyKeys
from fastmr._native.sortbuffer cimport SortBuffer


@cython.final
cdef class Spiller:
    cdef SortBuffer buffer
    cdef Combiner combiner
    cdef object folder
    cdef readonly list paths
    cdef readonly int64_t written, values
    cdef readonly uint64_t digest
    cdef readonly double sort_seconds, write_seconds

    cdef int accept(self, const Record* record) except -1
    cdef int spill(self, SortBuffer buffer, HeavyKeys heavy) except -1
