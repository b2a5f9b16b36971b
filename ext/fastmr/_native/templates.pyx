"""Writes columns as lines of text or JSON, with the bytes that their pairs would get one by one."""

from libc.math cimport isfinite
from libc.stdint cimport uint8_t

from fastmr._native.arrays cimport BYTES, FLOAT, INT, TEXT, ArrayReader, is_null, string_at, word_at
from fastmr._native.buffer cimport Buffer, append, append_byte, bits_double, bytes_data, bytes_size, unlikely
from fastmr._native.streams cimport StreamSink
from fastmr._native.text cimport _write_decimal, _write_escaped, to_json


cpdef enum Style:  # of strings; all else is JSON
    JSON
    TEXT_KEY  # before a tab
    TEXT_LAST


cdef inline int _write_bytes(Buffer* out, bytes data) except -1:
    return append(out, bytes_data(data), bytes_size(data))


cdef int _write_cell(Buffer* out, ArrayReader column, size_t row, Style style) except -1:
    cdef size_t i, size = 0
    cdef const uint8_t* text
    cdef bint special = False
    if is_null(column, row):
        return append(out, b"null", 4)
    if column.kind == INT:
        return _write_decimal(out, word_at(column, row))
    if column.kind >= TEXT:
        text = string_at(column, row, &size)
        if style != JSON:
            return _write_escaped(out, text, size, style == TEXT_KEY)
        for i in range(size):
            special |= (text[i] < 32) | (text[i] == ord('"')) | (text[i] == ord("\\"))
        if not unlikely(special or column.kind == BYTES):
            append_byte(out, ord('"'))
            append(out, text, size)
            return append_byte(out, ord('"'))
    return _write_bytes(out, to_json(column.at(row)))


def all_finite(ArrayReader column not None):
    """A NaN or an infinity changes how the rest of its JSON document is spelled."""
    cdef size_t row
    for row in range(column.count if column.kind == FLOAT else 0):
        if not (is_null(column, row) or isfinite(bits_double(word_at(column, row)))):
            return False
    return True


def write_lines(StreamSink sink not None, list template not None, size_t count, size_t flush_size):
    """Write `count` lines. `template` has bytes, which are in every line, and (`ArrayReader`, `Style`) pairs."""
    cdef list parts = [part if type(part) is bytes else <ArrayReader?>part[0] for part in template]
    cdef bytes styles = bytes([JSON if type(part) is bytes else part[1] for part in template])
    cdef size_t row
    cdef Py_ssize_t i
    for part in parts:
        if part is None or (type(part) is not bytes and (<ArrayReader>part).count != count):
            raise ValueError("the columns differ in length")
    for row in range(count):
        for i in range(len(parts)):
            part = parts[i]
            if type(part) is bytes:
                _write_bytes(&sink.out, part)
            else:
                _write_cell(&sink.out, <ArrayReader>part, row, <Style>bytes_data(styles)[i])
        sink.records += 1
        if sink.out.size >= flush_size:
            sink.flush()
