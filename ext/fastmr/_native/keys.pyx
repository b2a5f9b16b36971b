"""The key codec: keys that are equal in Python have equal bytes, and `memcmp` orders the bytes as Python would.

Nested encodings can be joined (tuples) and inverted (`Descending`). Only strings differ at the top level, where they
need no end mark. docs/file-format.md draws the layout.

No nested encoding starts another, unless that goes on with KEY_MORE: see exactkeys.pyx.

Decoding gives the canonical one of all equal keys: 1, not 1.0 or True. `write_key` says when a key is spelled
otherwise, and the spelling then travels with the values.
"""

cimport cython
from cpython.datetime cimport (
    PyDateTime_DATE_GET_FOLD,
    date_day,
    date_month,
    date_year,
    datetime_hour,
    datetime_microsecond,
    datetime_minute,
    datetime_second,
    datetime_tzinfo,
)
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.math cimport fabs, isinf, isnan, trunc
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    ascii_data,
    ascii_size,
    bytes_data,
    bytes_size,
    copy_if_plain,
    copy_padded,
    double_bits,
    encode_str,
    first_below_two,
    is_ascii,
    likely,
    new_bytes,
    new_text,
    peek_small_int,
    reserve,
    store_big,
)
from fastmr._native.exactkeys cimport (
    Reader,
    built,
    invert,
    need,
    read_any_number,
    read_moment,
    read_word,
    write_any_int,
    write_moment,
    write_ratio,
    write_tagged,
)
from fastmr._native.objects cimport compares_as_tuple

import sys
from datetime import UTC, date, datetime, timedelta

from fastmr._native.keytypes import RATIO, SAME_AS, form_of, from_parts, numpy_spelling
from fastmr.errors import CorruptError, UsageError


cdef enum:
    MAX_DEPTH = 100

cdef object MICROSECOND = timedelta(microseconds=1)
cdef object DATE = date, DATETIME = datetime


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
    if type(key) is tuple:
        return _write_parts(out, KEY_TUPLE, key, 0)
    return _write_part(out, key, nested, 0)


cdef inline int _write_part(Buffer* out, object key, bint nested, int depth) except -1:
    cdef int64_t number = 0
    if type(key) is str and is_ascii(key):
        return _write_string(out, KEY_STR, ascii_data(key), ascii_size(key), nested)
    if peek_small_int(key, &number):
        return write_int_key(out, number)
    return _write(out, key, nested, depth, False)


cdef int _write(Buffer* out, object key, bint nested, int depth, bint down) except -1:
    """`down` says that an odd number of `Descending`s lie between the key and the enclosing tuple."""
    cdef int spelled = 0
    cdef size_t start = out.size
    cdef type kind = type(key)
    if kind is str:
        if is_ascii(key):
            return write_string(out, KEY_STR, ascii_data(key), ascii_size(key), nested)
        key = encode_str(key, "utf-8", "surrogatepass")
        return write_string(out, KEY_STR, bytes_data(key), bytes_size(key), nested)
    if kind is int:
        return write_any_int(out, key)
    if kind is bytes:
        return write_string(out, KEY_BYTES, bytes_data(key), bytes_size(key), nested)
    if kind is float:
        return _write_float(out, key)
    if key is None:
        return append_byte(out, KEY_NONE)
    if depth >= MAX_DEPTH:
        raise UsageError(f"a key may nest at most {<int>MAX_DEPTH} deep")
    if kind is tuple:
        return _write_parts(out, KEY_TUPLE, key, depth)
    if kind is Descending:
        append_byte(out, KEY_DESCENDING)
        spelled = _write(out, (<Descending>key).value, True, depth + 1, not down)
        invert(out, start + 1)
        return spelled
    if kind is bool:
        return write_int_key(out, key is True) | 1
    if kind is DATE:
        return write_tagged(out, KEY_DATE, _ordinal(key))
    if kind is DATETIME:
        return _write_datetime(out, key)
    if isinstance(key, tuple) and compares_as_tuple(key):
        return _write_parts(out, KEY_TUPLE, key, depth) | 1
    return _write_form(out, key, nested, depth, down)


cdef int _write_parts(Buffer* out, uint8_t tag, object parts, int depth) except -1:
    """`parts` is a tuple."""
    cdef int spelled = 0
    cdef Py_ssize_t i
    cdef PyObject* part
    append_byte(out, tag)
    for i in range(PyTuple_GET_SIZE(parts)):
        part = PyTuple_GET_ITEM(parts, i)
        if type(<object>part) is str and is_ascii(<object>part):
            _write_string(out, KEY_STR, ascii_data(<object>part), ascii_size(<object>part), True)
        else:
            spelled |= _write_part(out, <object>part, True, depth + 1)
    append_byte(out, KEY_END)
    return spelled


cdef int _write_form(Buffer* out, object key, bint nested, int depth, bint down) except -1:
    cdef bint spelled
    tag, spelled, content = form_of(key)
    if tag == SAME_AS:
        return _write(out, content, nested, depth + 1, down) | spelled
    if tag == RATIO:
        return write_ratio(out, content[0], content[1], down) | spelled
    if tag <= KEY_AWARE:
        return write_moment(out, tag, content[0], content[1], down) | spelled
    if tag == KEY_SET:
        return _write_set(out, content, depth) | spelled
    return _write_parts(out, tag, <tuple?>content, depth) | spelled


cdef int _write_set(Buffer* out, object members, int depth) except -1:
    """The size comes first, so that a subset sorts before its supersets."""
    cdef int spelled = 0
    append_byte(out, KEY_SET)
    write_int_key(out, len(members))
    cdef size_t start = out.size
    cdef list encoded = []
    for member in members:
        spelled |= _write(out, member, True, depth + 1, False)
        encoded.append(new_bytes(out.data + start, out.size - start))
        out.size = start
    for member in sorted(encoded):
        append(out, bytes_data(member), bytes_size(member))
    append_byte(out, KEY_END)
    return spelled


cdef object spelling_of(object key):
    """The key as a reducer should see it: without `Descending`, and with NumPy scalars as Python values."""
    if type(key) in (str, int, float, bytes):
        return key
    if type(key) is Descending:
        return spelling_of((<Descending>key).value)
    if isinstance(key, tuple):
        parts = [spelling_of(part) for part in key]
        return tuple.__new__(type(key), parts) if type(key) is not tuple and hasattr(key, "_make") else tuple(parts)
    if type(key) is frozenset:
        return frozenset([spelling_of(member) for member in key])
    numpy = sys.modules.get("numpy")
    return numpy_spelling(key) if numpy is not None and isinstance(key, numpy.generic) else key


cdef int write_string(Buffer* out, uint8_t tag, const uint8_t* data, size_t size, bint nested) except -1:
    return _write_string(out, tag, data, size, nested)


cdef inline int _write_string(Buffer* out, uint8_t tag, const uint8_t* data, size_t size, bint nested) except -1:
    cdef uint8_t* to = reserve(out, size + 2)
    to[0] = tag
    if not nested:
        copy_padded(to + 1, data, size)
    elif not likely(copy_if_plain(to + 1, data, size)):
        out.size += 1
        return _write_escaped(out, data, size)
    to[1 + size] = KEY_END
    out.size += 1 + size + (nested != 0)
    return 0


cdef int _write_escaped(Buffer* out, const uint8_t* data, size_t size) except -1:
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


cdef int _write_float(Buffer* out, double number) except -1:
    if isnan(number):
        return append_byte(out, KEY_NAN)
    if isinf(number):
        return append_byte(out, KEY_ZERO - INFINITE if number < 0 else KEY_ZERO + INFINITE)
    cdef double whole = trunc(fabs(number)), fraction = fabs(number) - whole
    if whole >= 9223372036854775808.0:
        write_any_int(out, int(<object>number))
        return 1
    write_magnitude(out, <uint64_t>whole << 1 | (fraction != 0), number < 0)
    if fraction == 0:
        return 1
    store_big(reserve(out, 8), ~double_bits(fraction) if number < 0 else double_bits(fraction))
    out.size += 8
    return 0


cdef inline int64_t _ordinal(object day) noexcept:
    cdef int64_t year = date_year(day) - (date_month(day) < 3), month = (date_month(day) + 9) % 12  # from March
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + date_day(day) - 306


cdef int _write_datetime(Buffer* out, object moment) except -1:
    """Counted from the day before year 1, which keeps any zone's first instant positive."""
    cdef int64_t hours = 24 * _ordinal(moment) + datetime_hour(moment)
    cdef int64_t seconds = 60 * (60 * hours + datetime_minute(moment)) + datetime_second(moment)
    cdef int64_t count = 1_000_000 * seconds + datetime_microsecond(moment)
    zone = datetime_tzinfo(moment)
    if zone is None or zone is UTC:
        write_tagged(out, KEY_NAIVE if zone is None else KEY_AWARE, count)
        return PyDateTime_DATE_GET_FOLD(moment)
    offset = moment.utcoffset()
    if offset is None:
        return write_tagged(out, KEY_NAIVE, count) | 1
    return write_tagged(out, KEY_AWARE, count - <int64_t>(offset // MICROSECOND)) | 1


cdef object read_key(const uint8_t* data, size_t size, bint nested):
    """Decode the key that starts at `data`. A nested one may be followed by other bytes."""
    if not nested and size:
        if data[0] == KEY_STR:
            return new_text(data + 1, size - 1)
        if data[0] == KEY_BYTES:
            return new_bytes(data + 1, size - 1)
    cdef Reader reader = Reader(data, data + size)
    return _read(&reader, 0, 0, 0)


cdef Py_ssize_t nested_size(const uint8_t* data, size_t size) except -1:
    """The length of the nested encoding that starts at `data`."""
    cdef Reader reader = Reader(data, data + size)
    cdef size_t end
    if size and (data[0] == KEY_STR or data[0] == KEY_BYTES):
        end = first_below_two(data, size)
        if end < size and data[end] == KEY_END:
            return end + 1
    _read(&reader, 0, 0, 0)
    return reader.at - data


cdef object _read(Reader* reader, uint8_t flip, uint8_t outer, int depth):
    """`flip` is 0xFF inside an odd number of `Descending`s, and `outer` is what it was for the enclosing tuple."""
    cdef int tag = read_word(reader, 1, flip)
    cdef int size = abs(tag - KEY_ZERO)
    cdef uint8_t sign = 0xFF if tag < KEY_ZERO else 0
    cdef int64_t number
    if tag == KEY_STR or tag == KEY_BYTES:
        return _read_string(reader, tag, flip)
    if size <= INFINITE:
        if size <= 8 and need(reader, size) == 0 and not (size and (reader.at[size - 1] ^ flip ^ sign) & 1):
            number = read_word(reader, size, flip ^ sign) >> 1
            return -number if sign else number
        return read_any_number(reader, size, flip ^ sign, outer, sign)
    if KEY_TIME <= tag <= KEY_OBJECT and depth < MAX_DEPTH:
        parts = _read_parts(reader, flip, depth + 1)
        return parts if tag == KEY_TUPLE else built(from_parts, (tag, parts))
    if tag == KEY_DESCENDING and depth < MAX_DEPTH:
        return _read(reader, flip ^ 0xFF, outer, depth + 1)
    if tag == KEY_NONE:
        return None
    if tag == KEY_NAN:
        return float("nan")
    if KEY_DATE <= tag <= KEY_AWARE:
        return read_moment(reader, tag, flip, outer)
    raise CorruptError("a stored key is damaged")


cdef inline int _ends(Reader* reader, uint8_t flip) except -1:
    need(reader, 1)
    if reader.at[0] != flip:
        return 0
    reader.at += 1
    return 1


cdef tuple _read_parts(Reader* reader, uint8_t flip, int depth):
    if _ends(reader, flip):
        return ()
    first = _read(reader, flip, flip, depth)
    if _ends(reader, flip):
        return (first,)
    second = _read(reader, flip, flip, depth)
    if _ends(reader, flip):
        return first, second
    parts = [first, second, _read(reader, flip, flip, depth)]
    while not _ends(reader, flip):
        parts.append(_read(reader, flip, flip, depth))
    return tuple(parts)


cdef object _read_string(Reader* reader, int tag, uint8_t flip):
    cdef const uint8_t* start = reader.at
    if flip == 0:
        reader.at += first_below_two(start, reader.end - start)
    cdef bint plain = flip == 0
    while need(reader, 1) == 0 and reader.at[0] != flip:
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
    return new_text(start, size) if tag == KEY_STR else new_bytes(start, size)
