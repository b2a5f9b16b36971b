"""The key codec: keys that are equal in Python have equal bytes, and `memcmp` orders the bytes as Python would.

A nested encoding is a prefix of no other, so encodings can be joined (tuples) and inverted (`Descending`).
Only strings differ at the top level, where they need no end mark. docs/file-format.md draws the layout.

Decoding gives the canonical one of all equal keys: 1, not 1.0 or True. `write_key` says when a key is spelled
otherwise, and the spelling then travels with the values.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport fabs, isinf, isnan, trunc
from libc.stdint cimport INT64_MIN, int64_t, uint8_t, uint64_t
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
    double_bits,
    encode_str,
    is_ascii,
    new_bytes,
    new_str,
    reserve,
    store_big,
)

import sys
from datetime import UTC, date, datetime, timedelta

from fastmr.errors import CorruptError, UsageError


cdef enum:
    MAX_DEPTH = 100

cdef object MICROSECOND = timedelta(microseconds=1)
cdef object DAY = timedelta(days=1)
cdef tuple BASES = (int, float, str, bytes, datetime, date, tuple)


@cython.final
cdef class Descending:
    """Sorts `value` in reverse, as a key or one part of a key. Reducers and output see the bare value."""

    cdef readonly object value

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value if type(other) is Descending else NotImplemented

    def __lt__(self, other):
        return other.value < self.value if type(other) is Descending else NotImplemented

    def __hash__(self):
        return hash(self.value)

    def __reduce__(self):
        return Descending, (self.value,)

    def __repr__(self):
        return f"Descending({self.value!r})"


def encode_key(key, bint nested=False):
    """The bytes by which `key` is partitioned, sorted and grouped."""
    cdef Buffer out = Buffer(NULL, 0, 0)
    try:
        write_key(&out, key, nested)
        return new_bytes(out.data, out.size)
    finally:
        free(out.data)


def decode_key(bytes data not None, bint nested=False):
    """The canonical key with this encoding."""
    return read_key(bytes_data(data), bytes_size(data), nested)


cdef int write_key(Buffer* out, object key, bint nested) except -1:
    """Append the key. Returns 1 if decoding would spell it differently."""
    return _write(out, key, nested, 0)


cdef int _write(Buffer* out, object key, bint nested, int depth) except -1:
    cdef int spelled = 0
    cdef size_t start = out.size
    cdef type kind = type(key)
    if kind is str:
        if is_ascii(key):
            return write_string(out, KEY_STR, ascii_data(key), ascii_size(key), nested)
        key = encode_str(key, "utf-8", "surrogatepass")
        return write_string(out, KEY_STR, bytes_data(key), bytes_size(key), nested)
    if kind is int:
        return _write_int(out, key)
    if kind is bytes:
        return write_string(out, KEY_BYTES, bytes_data(key), bytes_size(key), nested)
    if kind is float:
        return _write_float(out, key)
    if key is None:
        return append_byte(out, KEY_NONE)
    if depth >= MAX_DEPTH:
        raise UsageError(f"a key may nest at most {<int>MAX_DEPTH} deep")
    if kind is tuple:
        append_byte(out, KEY_TUPLE)
        for part in <tuple>key:
            spelled |= _write(out, part, True, depth + 1)
        append_byte(out, KEY_END)
        return spelled
    if kind is Descending:
        append_byte(out, KEY_DESCENDING)
        spelled = _write(out, (<Descending>key).value, True, depth + 1)
        _invert(out, start + 1)
        return spelled
    if kind is date:
        return _write_tagged(out, KEY_DATE, key.toordinal())
    if kind is datetime:
        return _write_datetime(out, key)
    if _is_numpy_scalar(key):
        return _write(out, key.item(), nested, depth + 1)
    _write(out, _as_base(key), nested, depth + 1)
    return 1


cdef bint _is_numpy_scalar(object key) except -1:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(key, numpy.generic) and type(key.item()) is not type(key)


cdef object _as_base(object key):
    """The built-in value that a bool, a named tuple or the like is equal to."""
    kind = type(key)
    for base in BASES:
        if isinstance(key, base) and kind.__eq__ is base.__eq__:
            if base is datetime:
                return datetime.combine(key.date(), key.timetz())
            if base is date:
                return date.fromordinal(key.toordinal())
            return base.__getnewargs__(key)[0]
    name = kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"
    raise UsageError(
        f"a key cannot be of type {name}; use None, bool, int, float, str, bytes, date, datetime or a tuple of these"
    )


cdef object spelling_of(object key):
    """The key as a reducer should see it: without `Descending`, and with NumPy scalars as Python values."""
    if type(key) is Descending:
        return spelling_of((<Descending>key).value)
    if isinstance(key, tuple):
        return tuple.__new__(type(key) if hasattr(key, "_make") else tuple, [spelling_of(part) for part in key])
    return key.item() if _is_numpy_scalar(key) else key


cdef int write_string(Buffer* out, uint8_t tag, const uint8_t* data, size_t size, bint nested) except -1:
    append_byte(out, tag)
    if not nested:
        return append(out, data, size)
    cdef uint8_t* to = reserve(out, 2 * size + 1)
    cdef size_t i
    for i in range(size):
        if data[i] > 1:
            to[0] = data[i]
            to += 1
        else:
            to[0], to[1] = 1, data[i] + 1
            to += 2
    to[0] = KEY_END
    out.size = to + 1 - out.data
    return 0


cdef int _write_int(Buffer* out, object number) except -1:
    cdef int overflow = 0
    cdef int64_t small = PyLong_AsLongLongAndOverflow(number, &overflow)
    if not overflow and small != INT64_MIN:
        return write_int_key(out, small)
    cdef size_t start = out.size
    doubled = abs(number) << 1
    digits = doubled.to_bytes((doubled.bit_length() + 7) // 8, "big")
    _write_tagged(out, KEY_ZERO - BIG if number < 0 else KEY_ZERO + BIG, bytes_size(digits))
    append(out, bytes_data(digits), bytes_size(digits))
    if number < 0:
        _invert(out, start + 1)
    return 0


cdef int _write_float(Buffer* out, double number) except -1:
    if isnan(number):
        return append_byte(out, KEY_NAN)
    if isinf(number):
        return append_byte(out, KEY_ZERO - INFINITE if number < 0 else KEY_ZERO + INFINITE)
    cdef double whole = trunc(fabs(number)), fraction = fabs(number) - whole
    if whole >= 9223372036854775808.0:
        _write_int(out, int(<object>number))
        return 1
    write_magnitude(out, <uint64_t>whole << 1 | (fraction != 0), number < 0)
    if fraction == 0:
        return 1
    store_big(reserve(out, 8), ~double_bits(fraction) if number < 0 else double_bits(fraction))
    out.size += 8
    return 0


cdef int _write_datetime(Buffer* out, object moment) except -1:
    offset = moment.utcoffset()
    elapsed = moment.replace(tzinfo=None) - datetime.min + DAY  # the day keeps any zone's first instant positive
    if offset is None:
        _write_tagged(out, KEY_NAIVE, elapsed // MICROSECOND)
    else:
        _write_tagged(out, KEY_AWARE, (elapsed - offset) // MICROSECOND)
    return moment.fold or not (moment.tzinfo is None or moment.tzinfo is UTC)


cdef int _write_tagged(Buffer* out, uint8_t tag, uint64_t number) except -1:
    append_byte(out, tag)
    store_big(reserve(out, 8), number)
    out.size += 8
    return 0


cdef void _invert(Buffer* out, size_t start) noexcept:
    cdef size_t i
    for i in range(start, out.size):
        out.data[i] ^= 0xFF


cdef struct Reader:
    const uint8_t* at
    const uint8_t* end


cdef object read_key(const uint8_t* data, size_t size, bint nested):
    """Decode the key that starts at `data`. A nested one may be followed by other bytes."""
    if not nested and size:
        if data[0] == KEY_STR:
            return new_str(data + 1, size - 1, "surrogatepass")
        if data[0] == KEY_BYTES:
            return new_bytes(data + 1, size - 1)
    cdef Reader reader = Reader(data, data + size)
    return _read(&reader, 0, 0)


cdef Py_ssize_t nested_size(const uint8_t* data, size_t size) except -1:
    """The length of the nested encoding that starts at `data`."""
    cdef Reader reader = Reader(data, data + size)
    _read(&reader, 0, 0)
    return reader.at - data


cdef inline int _need(Reader* reader, size_t size) except -1:
    if size > <size_t>(reader.end - reader.at):
        raise CorruptError("a stored key is cut short")
    return 0


cdef inline uint64_t _read_number(Reader* reader, int size, uint8_t flip) except? 0xDEAD:
    cdef uint64_t number = 0
    cdef int i
    _need(reader, size)
    for i in range(size):
        number = number << 8 | (reader.at[i] ^ flip)
    reader.at += size
    return number


cdef object _read(Reader* reader, uint8_t flip, int depth):
    """`flip` is 0xFF inside an odd number of `Descending`s."""
    cdef int tag = _read_number(reader, 1, flip)
    if KEY_ZERO - INFINITE <= tag <= KEY_ZERO + INFINITE:
        if tag < KEY_ZERO:
            return -_read_magnitude(reader, KEY_ZERO - tag, flip ^ 0xFF)
        return _read_magnitude(reader, tag - KEY_ZERO, flip)
    if tag == KEY_STR or tag == KEY_BYTES:
        return _read_string(reader, tag, flip)
    if tag == KEY_TUPLE and depth < MAX_DEPTH:
        parts = []
        while _need(reader, 1) == 0 and reader.at[0] != flip:
            parts.append(_read(reader, flip, depth + 1))
        reader.at += 1
        return tuple(parts)
    if tag == KEY_DESCENDING and depth < MAX_DEPTH:
        return _read(reader, flip ^ 0xFF, depth + 1)
    if tag == KEY_NONE:
        return None
    if tag == KEY_NAN:
        return float("nan")
    if tag == KEY_DATE:
        return date.fromordinal(_read_number(reader, 8, flip))
    if tag == KEY_NAIVE or tag == KEY_AWARE:
        elapsed = _read_number(reader, 8, flip) * MICROSECOND - DAY
        # An instant just outside the years 1 to 9999 exists only in another zone, and so has a spelling.
        moment = datetime.min + min(max(elapsed, timedelta()), datetime.max - datetime.min)
        return moment if tag == KEY_NAIVE else moment.replace(tzinfo=UTC)
    raise CorruptError("a stored key is damaged")


cdef object _read_magnitude(Reader* reader, int size, uint8_t flip):
    cdef uint64_t number
    if size == INFINITE:
        return float("inf")
    if size == BIG:
        number = _read_number(reader, 8, flip)
        _need(reader, number)
        doubled = int.from_bytes(new_bytes(reader.at, number), "big")
        reader.at += number
        return (doubled ^ (((<object>1) << 8 * number) - 1) if flip else doubled) >> 1
    number = _read_number(reader, size, flip)
    if number & 1:
        return <double>(number >> 1) + bits_double(_read_number(reader, 8, flip))
    return number >> 1


cdef object _read_string(Reader* reader, int tag, uint8_t flip):
    cdef const uint8_t* start = reader.at
    cdef bint plain = flip == 0
    while _need(reader, 1) == 0 and reader.at[0] != flip:
        plain &= reader.at[0] != 1
        reader.at += 1
    cdef size_t size = reader.at - start, i = 0
    cdef uint8_t* to
    reader.at += 1
    if not plain:
        copy = bytearray(size)
        to = copy
        while i < size:
            to[0] = start[i] ^ flip
            if to[0] == 1:
                i += 1
                to[0] = (start[i] ^ flip) - 1
            to += 1
            i += 1
        start = <uint8_t*>copy
        size = to - start
    return new_str(start, size, "surrogatepass") if tag == KEY_STR else new_bytes(start, size)
