"""The key codec: keys that are equal in Python have equal bytes, and `memcmp` orders the bytes as Python would.

Nested encodings can be joined (tuples) and inverted (`Descending`). Only strings differ at the top level, where they
need no end mark. docs/file-format.md draws the layout.

No nested encoding starts another, with one exception. No bytes lie between those of neighbouring floats, or
microseconds. So a value between two is written as the one that sorts before it, then KEY_MORE, which is above whatever
else can follow, and then exactly. Which neighbour that is depends on the `Descending`s since the enclosing tuple.

Decoding gives the canonical one of all equal keys: 1, not 1.0 or True. `write_key` says when a key is spelled
otherwise, and the spelling then travels with the values.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport fabs, isinf, isnan, nextafter, trunc
from libc.stdint cimport INT64_MIN, UINT64_MAX, int64_t, uint8_t, uint64_t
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

from fastmr._native.keytypes import RATIO, SAME_AS, form_of, from_moment, from_parts, from_ratio, numpy_spelling
from fastmr.errors import CorruptError, UsageError


cdef enum:
    MAX_DEPTH = 100

cdef object MICROSECOND = timedelta(microseconds=1)
cdef object DAY = timedelta(days=1)
cdef object ATTOS = 1_000_000_000_000  # in a microsecond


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
    return _write(out, key, nested, 0, False)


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
        return _write_parts(out, KEY_TUPLE, <tuple>key, depth)
    if kind is Descending:
        append_byte(out, KEY_DESCENDING)
        spelled = _write(out, (<Descending>key).value, True, depth + 1, not down)
        _invert(out, start + 1)
        return spelled
    if kind is bool:
        return write_int_key(out, key is True) | 1
    if kind is date:
        return _write_tagged(out, KEY_DATE, key.toordinal())
    if kind is datetime:
        return _write_datetime(out, key)
    return _write_form(out, key, nested, depth, down)


cdef inline int _write_parts(Buffer* out, uint8_t tag, tuple parts, int depth) except -1:
    cdef int spelled = 0
    append_byte(out, tag)
    for part in parts:
        spelled |= _write(out, part, True, depth + 1, False)
    append_byte(out, KEY_END)
    return spelled


cdef int _write_form(Buffer* out, object key, bint nested, int depth, bint down) except -1:
    cdef bint spelled
    tag, spelled, content = form_of(key)
    if tag == SAME_AS:
        return _write(out, content, nested, depth + 1, down) | spelled
    if tag == RATIO:
        return _write_ratio(out, content[0], content[1], down) | spelled
    if tag <= KEY_AWARE:
        return _write_moment(out, tag, content[0], content[1], down) | spelled
    if tag == KEY_SET:
        return _write_set(out, content, depth) | spelled
    return _write_parts(out, tag, content, depth) | spelled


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
    return _write_large(out, abs(number) << 1, number < 0)


cdef int _write_large(Buffer* out, object doubled, bint negative) except -1:
    cdef size_t start = out.size
    digits = doubled.to_bytes((doubled.bit_length() + 7) // 8, "big")
    _write_tagged(out, KEY_ZERO - BIG if negative else KEY_ZERO + BIG, bytes_size(digits))
    append(out, bytes_data(digits), bytes_size(digits))
    if negative:
        _invert(out, start + 1)
    return 0


cdef int _write_ratio(Buffer* out, object numerator, object denominator, bint down) except -1:
    """As an int or a float would be. A fraction that is no double goes on as a continued fraction."""
    if denominator == 1:
        return _write_int(out, numerator)
    cdef bint negative = numerator < 0, inverted = not negative
    cdef size_t start
    whole, rest = divmod(abs(numerator), denominator)
    if whole >> 63:
        _write_large(out, whole << 1 | 1, negative)
    else:
        write_magnitude(out, whole << 1 | 1, negative)
    nearest = rest / denominator
    above, below = nearest.as_integer_ratio()
    excess = above * denominator - rest * below
    if excess and (excess > 0) != (negative != down):
        nearest = nextafter(nearest, 0 if excess > 0 else 1)
    store_big(reserve(out, 8), ~double_bits(nearest) if negative else double_bits(nearest))
    out.size += 8
    if not excess:
        return 0
    append_byte(out, KEY_MORE ^ 0xFF if down else KEY_MORE)
    while denominator:
        start = out.size
        if rest:
            _write_int(out, denominator // rest)
            denominator, rest = rest, denominator % rest
        else:
            append_byte(out, KEY_ZERO + INFINITE)
            denominator = 0
        if inverted:
            _invert(out, start)
        inverted = not inverted
    return 0


cdef int _write_moment(Buffer* out, uint8_t tag, object count, object attoseconds, bint down) except -1:
    """What falls between two counts, or outside all, goes on with its distance from the count that is written."""
    written = min(max(count + (down and attoseconds > 0), 0), <object>UINT64_MAX)
    _write_tagged(out, tag, written)
    if attoseconds or written == 0 or written == <object>UINT64_MAX:
        append_byte(out, KEY_MORE ^ 0xFF if down else KEY_MORE)
        _write_int(out, (count - written) * ATTOS + attoseconds)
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
    return _read(&reader, 0, 0, 0)


cdef Py_ssize_t nested_size(const uint8_t* data, size_t size) except -1:
    """The length of the nested encoding that starts at `data`."""
    cdef Reader reader = Reader(data, data + size)
    _read(&reader, 0, 0, 0)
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


cdef inline bint _goes_on(Reader* reader, uint8_t outer) noexcept:
    if reader.at == reader.end or reader.at[0] != KEY_MORE ^ outer:
        return False
    reader.at += 1
    return True


cdef object _read(Reader* reader, uint8_t flip, uint8_t outer, int depth):
    """`flip` is 0xFF inside an odd number of `Descending`s, and `outer` is what it was for the enclosing tuple."""
    cdef int tag = _read_number(reader, 1, flip)
    if KEY_ZERO - INFINITE <= tag <= KEY_ZERO + INFINITE:
        if tag < KEY_ZERO:
            return _read_magnitude(reader, KEY_ZERO - tag, flip ^ 0xFF, outer, True)
        return _read_magnitude(reader, tag - KEY_ZERO, flip, outer, False)
    if tag == KEY_STR or tag == KEY_BYTES:
        return _read_string(reader, tag, flip)
    if KEY_TIME <= tag <= KEY_OBJECT and depth < MAX_DEPTH:
        parts = []
        while _need(reader, 1) == 0 and reader.at[0] != flip:
            parts.append(_read(reader, flip, flip, depth + 1))
        reader.at += 1
        return tuple(parts) if tag == KEY_TUPLE else _built(from_parts, (tag, tuple(parts)))
    if tag == KEY_DESCENDING and depth < MAX_DEPTH:
        return _read(reader, flip ^ 0xFF, outer, depth + 1)
    if tag == KEY_NONE:
        return None
    if tag == KEY_NAN:
        return float("nan")
    if KEY_DATE <= tag <= KEY_AWARE:
        count = _read_number(reader, 8, flip)
        more, attoseconds = divmod(_read_whole(reader, flip), ATTOS) if _goes_on(reader, outer) else (0, 0)
        return _built(from_moment, (tag, more + count, attoseconds))
    raise CorruptError("a stored key is damaged")


cdef object _built(object build, tuple arguments):
    try:
        return build(*arguments)
    except (TypeError, ValueError, IndexError, ArithmeticError, AssertionError):
        raise CorruptError("a stored key is damaged") from None


cdef object _read_whole(Reader* reader, uint8_t flip):
    cdef int size = <int>_read_number(reader, 1, flip) - KEY_ZERO
    if not -BIG <= size <= BIG:
        raise CorruptError("a stored key is damaged")
    return -(_read_doubled(reader, -size, flip ^ 0xFF) >> 1) if size < 0 else _read_doubled(reader, size, flip) >> 1


cdef object _read_doubled(Reader* reader, int size, uint8_t flip):
    if size != BIG:
        return _read_number(reader, size, flip)
    cdef uint64_t length = _read_number(reader, 8, flip)
    _need(reader, length)
    doubled = int.from_bytes(new_bytes(reader.at, length), "big")
    reader.at += length
    return doubled ^ (((<object>1) << 8 * length) - 1) if flip else doubled


cdef object _read_magnitude(Reader* reader, int size, uint8_t flip, uint8_t outer, bint negative):
    cdef uint64_t number = 0
    cdef double fraction, total
    if size == INFINITE:
        return float("-inf" if negative else "inf")
    if size == BIG:
        whole, odd = divmod(_read_doubled(reader, size, flip), 2)
        if not odd:
            return -whole if negative else whole
    else:
        number = _read_number(reader, size, flip)
        if not number & 1:
            return -<int64_t>(number >> 1) if negative else <int64_t>(number >> 1)
        whole = number >> 1
    fraction = bits_double(_read_number(reader, 8, flip))
    if _goes_on(reader, outer):
        above, below = _read_continued(reader, flip ^ 0xFF)
    else:
        total = <double>(number >> 1) + fraction
        if size < 8 and number >> 53 == 0 and total - <double>(number >> 1) == fraction:
            return -total if negative else total
        above, below = _built(float.as_integer_ratio, (fraction,))
    above += whole * below
    return _built(from_ratio, (-above if negative else above, below))


cdef tuple _read_continued(Reader* reader, uint8_t flip):
    cdef object above = 0, below = 1, last_above = 1, last_below = 0
    while _need(reader, 1) == 0 and reader.at[0] ^ flip != KEY_ZERO + INFINITE:
        term = _read_whole(reader, flip)
        above, last_above, below, last_below = term * above + last_above, above, term * below + last_below, below
        flip ^= 0xFF
    reader.at += 1
    return above, below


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
