cimport cython
from libc.stdint cimport int64_t, uint8_t

from fastmr._native.buffer cimport Buffer, append, load32, load64, reserve, store32, store64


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


@cython.final
cdef class ArrayReader:
    cdef Kind kind
    cdef size_t count, offset
    cdef Py_buffer[3] views
    cdef bint all_ascii

    cdef object at(self, size_t row)


cdef inline bint is_null(ArrayReader reader, size_t row) noexcept:
    cdef const uint8_t* valid = <const uint8_t*>reader.views[0].buf
    row += reader.offset
    return reader.kind == NOTHING or (valid != NULL and not valid[row >> 3] >> (row & 7) & 1)


cdef inline int64_t word_at(ArrayReader reader, size_t row) noexcept:
    return load64(<const uint8_t*>reader.views[1].buf + 8 * (reader.offset + row))


cdef inline const uint8_t* strings_at(ArrayReader reader, size_t row, size_t rows, size_t* size) noexcept:
    """The bytes of these rows together. The reader owns them."""
    cdef const uint8_t* offsets = <const uint8_t*>reader.views[1].buf + 4 * (reader.offset + row)
    size[0] = load32(offsets + 4 * rows) - load32(offsets)
    return <const uint8_t*>reader.views[2].buf + load32(offsets) if size[0] else offsets


cdef inline const uint8_t* string_at(ArrayReader reader, size_t row, size_t* size) noexcept:
    return strings_at(reader, row, 1, size)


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
