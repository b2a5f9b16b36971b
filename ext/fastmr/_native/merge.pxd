cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from fastmr._native.streams cimport Run


cdef struct Node:
    uint64_t prefix
    uint64_t leaf


cdef struct Leaf:
    PyObject* run  # borrowed from Merger.runs
    uint64_t second_prefix
    bint ended


@cython.final
cdef class Merger(Run):
    cdef list runs
    cdef Leaf* leaves
    cdef Node* losers
    cdef size_t count
    cdef bint started

    cdef int start(self) except -1
    cdef inline int step(self, Node* node) except -1
    cdef bint wins_tie(self, size_t a, size_t b) noexcept
