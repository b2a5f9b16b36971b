cimport cython

from fastmr._native.buffer cimport Buffer, Record
from fastmr._native.streams cimport Sink


cdef enum Fold:  # what the table may do to numbers by itself
    NO_FOLD
    SUM
    MIN
    MAX


@cython.final
cdef class Combiner(Sink):
    cdef Fold fold
    cdef object function, dumps, key
    cdef const Record* record
    cdef Buffer* out
    cdef Buffer other_key

    cdef Py_ssize_t combine(self, const Record* record, Buffer* out) except -1
