cimport cython
from libc.stdint cimport int64_t, uint64_t

from fastmr._native.streams cimport Run


cdef struct Node:  # one 128-bit number: 13 key bytes | the key's size, up to 14 | the run's number, in two bytes
    uint64_t high
    uint64_t low


@cython.final
cdef class Merger(Run):
    cdef list runs
    cdef Node* losers
    cdef size_t count
    cdef bint started
    cdef int64_t credit  # rises with each record, and falls when keys tie in their first eight bytes

    cdef int start(self) except -1
    cdef inline int step(self, size_t run, Node* node) except -1
    cdef inline bint beats(self, Node a, Node b) noexcept
    cdef bint wins_tie(self, size_t a, size_t b) noexcept
