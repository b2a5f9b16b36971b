cimport cython
from libc.stdint cimport int64_t, uint8_t

from fastmr._native.buffer cimport Buffer, append, reserve, store32, store64


cpdef enum Kind:
    NOTHING
    INT
    FLOAT
    BOOL
    TEXT
    BYTES
    OBJECTS


@cython.final
cdef class ArrayBuilder:
    cdef Kind kind
    cdef Py_ssize_t count
    cdef Buffer values  # 8 bytes for a number, 1 for a bool, and for a string 4 that say where it ends in `data`
    cdef Buffer data
    cdef Buffer nulls  # their row numbers
    cdef list objects

    cdef int start(self, Kind kind) except -1
    cdef int add_null(self) except -1
    cdef Py_ssize_t add(self, object value) except -1
    cdef int unpack(self) except -1


cdef inline int add_word(ArrayBuilder builder, int64_t word) except -1:
    store64(reserve(&builder.values, 8), word)
    builder.values.size += 8
    builder.count += 1
    return 0


cdef inline int add_string(ArrayBuilder builder, const uint8_t* data, size_t size) except -1:
    """The string is these bytes, after any that were appended to `data` since the last one."""
    append(&builder.data, data, size)
    store32(reserve(&builder.values, 4), builder.data.size)
    builder.values.size += 4
    builder.count += 1
    return 0
