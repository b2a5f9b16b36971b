"""The value codec. Each encoding says where it ends, so a key's values are simply joined.

Exact built-in types are encoded here. Anything else is pickled, and so is a container that is deep or large: pickle
copes with cycles and with parts that are shared many times over.
"""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    ascii_data,
    ascii_size,
    bits_double,
    bytes_data,
    bytes_size,
    encode_str,
    is_ascii,
    load64,
    new_bytes,
    new_str,
    read_varint,
    unlikely,
)

import pickle

from fastmr.errors import CorruptError


cdef enum:
    MAX_DEPTH = 16
    MAX_CONTAINER = 64 * 1024
    TOO_COMPLEX = 1


def encode_value(value, dumps=pickle.dumps):
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        write_value(&out, value, dumps)
        return new_bytes(out.data, out.size)
    finally:
        free(out.data)


def decode_value(bytes data not None):
    cdef Buffer padded = Buffer(NULL, 0, 0)
    cdef Cursor cursor
    try:
        append(&padded, bytes_data(data), bytes_size(data))
        cursor = Cursor(padded.data, padded.data + padded.size)
        return read_value(&cursor)
    finally:
        free(padded.data)


cdef int write_value(Buffer* out, object value, object dumps) except -1:
    cdef size_t start = out.size
    if _write(out, value, dumps, 0, start + MAX_CONTAINER) == TOO_COMPLEX:
        out.size = start
        _write_bytes(out, VALUE_PICKLE, dumps(value))
    return 0


cdef inline int _write_bytes(Buffer* out, uint8_t tag, bytes data) except -1:
    return write_sized(out, tag, bytes_data(data), bytes_size(data))


cdef int _write(Buffer* out, object value, object dumps, int depth, size_t limit) except -1:
    cdef int overflow = 0
    cdef int64_t number
    cdef size_t count
    if unlikely(out.size > limit or depth > MAX_DEPTH):
        return TOO_COMPLEX
    if type(value) is int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return write_int_value(out, number)
    elif value is None:
        return append_byte(out, VALUE_NONE)
    elif type(value) is str:
        if is_ascii(value):
            return write_sized(out, VALUE_STR, ascii_data(value), ascii_size(value))
        return _write_bytes(out, VALUE_STR, encode_str(value, "utf-8", "surrogatepass"))
    elif type(value) is float:
        return write_float_value(out, PyFloat_AS_DOUBLE(value))
    elif type(value) is bytes:
        return _write_bytes(out, VALUE_BYTES, value)
    elif type(value) is bool:
        return append_byte(out, VALUE_TRUE if value is True else VALUE_FALSE)
    elif type(value) is tuple or type(value) is list:
        count = len(value)
        write_count(out, VALUE_TUPLE if type(value) is tuple else VALUE_LIST, count)
        for item in value:
            count -= 1
            if _write(out, item, dumps, depth + 1, limit):
                return TOO_COMPLEX
        return count != 0  # pickling an item changed the list
    elif type(value) is dict:
        write_count(out, VALUE_DICT, len(<dict>value))
        for name, item in (<dict>value).items():
            if _write(out, name, dumps, depth + 1, limit) or _write(out, item, dumps, depth + 1, limit):
                return TOO_COMPLEX
        return 0
    return _write_bytes(out, VALUE_PICKLE, dumps(value))


cdef inline Py_ssize_t _start(Cursor* cursor, int depth) except -1:
    """Pass the next value's tag and length. Returns the bytes, or for a container the items, that follow."""
    cdef uint8_t tag = cursor.at[0]
    cdef size_t size = 0
    cursor.at += 1
    if VALUE_STR <= tag <= VALUE_DICT:
        cursor.at = read_varint(cursor.at, &size)
    elif VALUE_INT16 <= tag <= VALUE_FLOAT:
        size = min(2 << (tag - VALUE_INT16), 8)
    if unlikely(<Py_ssize_t>size > cursor.end - cursor.at or depth > MAX_DEPTH):
        raise CorruptError("a stored value is damaged")
    return size


cdef object read_value(Cursor* cursor):
    return _read(cursor, 0)


cdef object _read(Cursor* cursor, int depth):
    cdef const uint8_t* start = cursor.at
    cdef uint8_t tag = start[0]
    cdef Py_ssize_t size = _start(cursor, depth)
    cdef int64_t number = 0
    if VALUE_TUPLE <= tag <= VALUE_DICT:
        return _read_container(cursor, tag, size, depth + 1)
    cursor.at += size
    if peek_int(start, &number):
        return number
    if tag == VALUE_STR:
        return new_str(cursor.at - size, size, "surrogatepass")
    if tag == VALUE_FLOAT:
        return bits_double(load64(start + 1))
    if tag == VALUE_BYTES:
        return new_bytes(cursor.at - size, size)
    if tag == VALUE_NONE:
        return None
    if tag == VALUE_FALSE or tag == VALUE_TRUE:
        return tag == VALUE_TRUE
    if tag == VALUE_PICKLE:
        return pickle.loads(new_bytes(cursor.at - size, size))
    raise CorruptError("a stored value is damaged")


cdef object _read_container(Cursor* cursor, uint8_t tag, Py_ssize_t count, int depth):
    cdef Py_ssize_t _i
    if tag == VALUE_DICT:
        fields = {}
        for _i in range(count):
            name = _read(cursor, depth)
            fields[name] = _read(cursor, depth)
        return fields
    if tag == VALUE_TUPLE and count == 2:
        first = _read(cursor, depth)
        return first, _read(cursor, depth)
    items = [_read(cursor, depth) for _i in range(count)]
    return items if tag == VALUE_LIST else tuple(items)


cdef int skip_value(Cursor* cursor) except -1:
    cdef Py_ssize_t left = 1, size
    cdef uint8_t tag
    while left:
        tag = cursor.at[0]
        size = _start(cursor, 0)
        left -= 1
        if VALUE_TUPLE <= tag <= VALUE_DICT:
            left += 2 * size if tag == VALUE_DICT else size
        else:
            cursor.at += size
    return 0
