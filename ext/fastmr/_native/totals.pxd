cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastmr._native.buffer cimport Buffer
from fastmr._native.combiner cimport Fold
from fastmr._native.spiller cimport Spiller


@cython.final
cdef class Totals:
    cdef Spiller spiller
    cdef Fold fold
    cdef int64_t* totals
    cdef uint64_t* seen  # a bit for each total
    cdef size_t capacity
    cdef int64_t least, most  # of the keys held
    cdef int64_t next_least, next_most  # of the keys surveyed
    cdef bint empty, real
    cdef uint64_t offered
    cdef Buffer pair

    cdef bint survey(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) noexcept
    cdef void attach(self, uint8_t* memory) noexcept
    cdef int64_t absorb(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) except -1
    cdef int flush(self) except -1
