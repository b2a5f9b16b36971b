"""Encodes the columns that a `batch_mapper` returns, with no Python object per row for numbers and strings.

A column is built from plain buffers, so that nothing here depends on Arrow's or NumPy's C interface.
"""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport INT64_MIN, int64_t, uint8_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    bits_double,
    bytes_data,
    bytes_size,
    load64,
    new_bytes,
    new_str,
)
from fastmr._native.keys cimport (
    KEY_BYTES,
    KEY_END,
    KEY_NONE,
    KEY_STR,
    KEY_TUPLE,
    write_int_key,
    write_key,
    write_string,
)
from fastmr._native.streams cimport Sink
from fastmr._native.values cimport (
    VALUE_BYTES,
    VALUE_DICT,
    VALUE_LIST,
    VALUE_NONE,
    VALUE_STR,
    VALUE_TUPLE,
    write_count,
    write_float_value,
    write_int_value,
    write_sized,
)

from fastmr._native.values import encode_value as encoded


cdef class Column:
    """`encode_*` append a row and return 1, or return 0 if it must go as the object that `item` gives."""

    cdef readonly Py_ssize_t size

    cdef object item(self, Py_ssize_t row):
        raise NotImplementedError

    cdef int encode_key(self, Buffer* out, Py_ssize_t row, bint nested) except -1:
        return 0

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        return 0


@cython.final
cdef class ObjectColumn(Column):
    cdef list items

    def __init__(self, list items not None):
        self.items, self.size = items, len(items)

    cdef object item(self, Py_ssize_t row):
        return self.items[row]


@cython.final
cdef class ConstantColumn(Column):
    """None, a bool, a number or a string, for every row."""

    cdef object constant
    cdef bytes encoded

    def __init__(self, constant, Py_ssize_t size):
        self.constant, self.size, self.encoded = constant, size, encoded(constant)

    cdef object item(self, Py_ssize_t row):
        return self.constant

    cdef int encode_key(self, Buffer* out, Py_ssize_t row, bint nested) except -1:
        return not write_key(out, self.constant, nested)

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        return append(out, bytes_data(self.encoded), bytes_size(self.encoded)) == 0


cdef class WordColumn(Column):
    """Holds a contiguous buffer of 8-byte words, and a byte per row that is set where the row is None."""

    cdef Py_buffer words
    cdef bytes nulls

    def __init__(self, words, bytes nulls=None, Py_ssize_t extra_words=0):
        PyObject_GetBuffer(words, &self.words, PyBUF_SIMPLE)
        self.size, self.nulls = self.words.len // 8 - extra_words, nulls
        if nulls is not None and len(nulls) != self.size:
            raise ValueError("the nulls do not match the rows")

    def __dealloc__(self):
        PyBuffer_Release(&self.words)

    @cython.final
    cdef inline int64_t word(self, Py_ssize_t row) noexcept:
        return load64(<uint8_t*>self.words.buf + 8 * row)

    @cython.final
    cdef inline bint is_null(self, Py_ssize_t row) noexcept:
        return self.nulls is not None and (<char*>self.nulls)[row]


@cython.final
cdef class IntColumn(WordColumn):
    cdef object item(self, Py_ssize_t row):
        return None if self.is_null(row) else <object>self.word(row)

    cdef int encode_key(self, Buffer* out, Py_ssize_t row, bint nested) except -1:
        if self.is_null(row):
            return append_byte(out, KEY_NONE) == 0
        return self.word(row) != INT64_MIN and write_int_key(out, self.word(row)) == 0

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        return (append_byte(out, VALUE_NONE) if self.is_null(row) else write_int_value(out, self.word(row))) == 0


@cython.final
cdef class FloatColumn(WordColumn):
    cdef object item(self, Py_ssize_t row):
        return None if self.is_null(row) else <object>bits_double(self.word(row))

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        if self.is_null(row):
            return append_byte(out, VALUE_NONE) == 0
        return write_float_value(out, bits_double(self.word(row))) == 0


@cython.final
cdef class StringColumn(WordColumn):
    """The words are offsets into `data`, one more than there are rows. With `text`, the data is valid UTF-8."""

    cdef Py_buffer data
    cdef bint text

    def __init__(self, offsets, data, bint text, bytes nulls=None):
        cdef Py_ssize_t row
        WordColumn.__init__(self, offsets, nulls, 1)
        PyObject_GetBuffer(data, &self.data, PyBUF_SIMPLE)
        self.text = text
        for row in range(self.size):
            if not 0 <= self.word(row) <= self.word(row + 1) <= self.data.len:
                raise ValueError("a string lies outside its buffer")

    def __dealloc__(self):
        PyBuffer_Release(&self.data)

    cdef inline const uint8_t* start(self, Py_ssize_t row) noexcept:
        return <uint8_t*>self.data.buf + self.word(row)

    cdef inline size_t length(self, Py_ssize_t row) noexcept:
        return self.word(row + 1) - self.word(row)

    cdef object item(self, Py_ssize_t row):
        if self.is_null(row):
            return None
        if self.text:
            return new_str(self.start(row), self.length(row), NULL)
        return new_bytes(self.start(row), self.length(row))

    cdef int encode_key(self, Buffer* out, Py_ssize_t row, bint nested) except -1:
        if self.is_null(row):
            return append_byte(out, KEY_NONE) == 0
        write_string(out, KEY_STR if self.text else KEY_BYTES, self.start(row), self.length(row), nested)
        return 1

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        if self.is_null(row):
            return append_byte(out, VALUE_NONE) == 0
        write_sized(out, VALUE_STR if self.text else VALUE_BYTES, self.start(row), self.length(row))
        return 1


@cython.final
cdef class TupleColumn(Column):
    cdef tuple parts

    def __init__(self, parts):
        self.parts = tuple([<Column?>part for part in parts])
        self.size = min([(<Column>part).size for part in self.parts])

    cdef object item(self, Py_ssize_t row):
        return tuple([(<Column>part).item(row) for part in self.parts])

    cdef int encode_key(self, Buffer* out, Py_ssize_t row, bint nested) except -1:
        append_byte(out, KEY_TUPLE)
        for part in self.parts:
            if not (<Column>part).encode_key(out, row, True):
                return 0
        return append_byte(out, KEY_END) == 0

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        write_count(out, VALUE_TUPLE, len(self.parts))
        for part in self.parts:
            if not (<Column>part).encode_value(out, row):
                return 0
        return 1


@cython.final
cdef class DictColumn(Column):
    cdef tuple names, encoded_names, parts

    def __init__(self, names, parts):
        self.names, self.parts = tuple(names), tuple([<Column?>part for _, part in zip(names, parts, strict=True)])
        self.encoded_names = tuple([encoded(<str?>name) for name in self.names])
        self.size = min([(<Column>part).size for part in self.parts])

    cdef object item(self, Py_ssize_t row):
        return {name: (<Column>part).item(row) for name, part in zip(self.names, self.parts)}

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        cdef Py_ssize_t i
        write_count(out, VALUE_DICT, len(self.parts))
        for i in range(len(self.parts)):
            append(out, bytes_data(self.encoded_names[i]), bytes_size(self.encoded_names[i]))
            if not (<Column>self.parts[i]).encode_value(out, row):
                return 0
        return 1


@cython.final
cdef class ListColumn(WordColumn):
    """The words are offsets into `items`, one more than there are rows."""

    cdef Column items

    def __init__(self, offsets, Column items not None, bytes nulls=None):
        cdef Py_ssize_t row
        WordColumn.__init__(self, offsets, nulls, 1)
        self.items = items
        for row in range(self.size):
            if not 0 <= self.word(row) <= self.word(row + 1) <= items.size:
                raise ValueError("a list lies outside its items")

    cdef object item(self, Py_ssize_t row):
        return None if self.is_null(row) else [self.items.item(i) for i in range(self.word(row), self.word(row + 1))]

    cdef int encode_value(self, Buffer* out, Py_ssize_t row) except -1:
        cdef Py_ssize_t i
        if self.is_null(row):
            return append_byte(out, VALUE_NONE) == 0
        write_count(out, VALUE_LIST, self.word(row + 1) - self.word(row))
        for i in range(self.word(row), self.word(row + 1)):
            if not self.items.encode_value(out, i):
                return 0
        return 1


cdef bint _is_full(Column column, type kind) noexcept:
    return type(column) is kind and (<WordColumn>column).nulls is None


cdef const uint8_t* _words(WordColumn column) noexcept:
    return <uint8_t*>column.words.buf


def emit_columns(Column keys not None, Column values not None, Sink sink not None):
    """Give `sink` one pair for each row."""
    cdef Buffer pair = Buffer(NULL, 0, 0)
    cdef Py_ssize_t row
    cdef size_t size, count = min(keys.size, values.size)
    cdef bint real = _is_full(values, FloatColumn)
    if _is_full(keys, IntColumn) and (real or _is_full(values, IntColumn)):
        if sink.put_numbers(_words(keys), _words(values), real, count):
            return
    try:
        for row in range(count):
            pair.size = 0
            if keys.encode_key(&pair, row, False):
                size = pair.size
                if values.encode_value(&pair, row):
                    sink.put(pair.data[0], pair.data + 1, size - 1, pair.data + size, pair.size - size)
                    continue
            sink.add(keys.item(row), values.item(row))
    finally:
        free(pair.data)
