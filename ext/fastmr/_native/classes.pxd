cimport cython
from libc.stdint cimport uint8_t, uint64_t

from fastmr._native.buffer cimport load64


cdef enum Form:  # how the instances of a class are taken apart
    PICKLED
    SCALAR  # by scalars.pyx
    NAMED_TUPLE
    SLOTS
    ATTRIBUTES
    MEMBER  # of an enum

cdef enum:
    ID_SIZE = 6
    MAX_FIELDS = 128


@cython.final
cdef class Layout:
    cdef Form form
    cdef int code  # of a scalar
    cdef uint64_t id
    cdef object kind
    cdef tuple names
    cdef dict members
    cdef bint has_dict
    cdef bint changed  # since the values were stored, so that they must go through its constructor
    cdef Py_ssize_t[MAX_FIELDS] offsets


@cython.final
cdef class Pickling:
    cdef object dumps
    cdef dict layouts
    cdef Layout latest

    cdef Layout layout_of(self, object kind)


cdef dict definitions

cdef Layout layout_for(uint64_t id)
cdef int define(const uint8_t* data, size_t size, set seen) except -1


cdef inline uint64_t load_id(const uint8_t* at) noexcept:
    return load64(at) & 0xFFFFFFFFFFFFULL
