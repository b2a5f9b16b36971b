# Turns an encoded key into the encoded value that equals it, and back. All inline: there is no module.

from libc.stdint cimport INT64_MIN, int64_t, uint8_t, uint64_t

from fastmr._native.buffer cimport Buffer, read_varint
from fastmr._native.keys cimport KEY_BYTES, KEY_STR, KEY_ZERO, read_key, write_int_key, write_string
from fastmr._native.values cimport (
    VALUE_BYTES,
    VALUE_STR,
    Cursor,
    peek_int,
    skip_value,
    write_int_value,
    write_sized,
    write_value,
)


cdef inline int recode_simple(Buffer* out, uint8_t tag, const uint8_t* rest, size_t size) except -1:
    """Append a key that is a string or a 64-bit int, and not nested. Returns 0 for any other."""
    cdef int width = tag - KEY_ZERO if tag >= KEY_ZERO else KEY_ZERO - tag
    cdef uint8_t flip = 0xFF if tag < KEY_ZERO else 0
    cdef uint64_t doubled = 0
    cdef size_t i
    if tag == KEY_STR or tag == KEY_BYTES:
        return write_sized(out, VALUE_STR if tag == KEY_STR else VALUE_BYTES, rest, size) == 0
    if width > 8 or size != <size_t>width:
        return 0
    for i in range(size):
        doubled = doubled << 8 | (rest[i] ^ flip)
    return write_int_value(out, -<int64_t>(doubled >> 1) if flip else <int64_t>(doubled >> 1)) == 0


cdef inline int recode(Buffer* out, const uint8_t* key, size_t size, bint nested, object dumps) except -1:
    """Append any key. `size` is exactly its size."""
    cdef size_t i = 1
    if size and nested and (key[0] == KEY_STR or key[0] == KEY_BYTES):
        while i < size and key[i] > 1:  # up to the end mark, or an escape
            i += 1
        if i == size - 1:
            return recode_simple(out, key[0], key + 1, size - 2)
    elif size and recode_simple(out, key[0], key + 1, size - 1):
        return 0
    return write_value(out, read_key(key, size, nested), dumps)


cdef inline int key_from_simple(Buffer* out, Cursor* cursor, bint nested) except -1:
    """Pass a value. If it is a string or a 64-bit int, append it as a key."""
    cdef const uint8_t* start = cursor.at
    cdef int64_t number = 0
    cdef size_t size = peek_int(start, &number)
    if 0 < <Py_ssize_t>size <= cursor.end - start and number != INT64_MIN:
        cursor.at += size
        return write_int_key(out, number)
    skip_value(cursor)
    if start[0] == VALUE_STR or start[0] == VALUE_BYTES:
        read_varint(start + 1, &size)
        write_string(out, KEY_STR if start[0] == VALUE_STR else KEY_BYTES, cursor.at - size, size, nested)
    return 0
