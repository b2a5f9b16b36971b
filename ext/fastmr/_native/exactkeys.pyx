"""The part of the key codec for numbers and times that no machine word holds.

No bytes lie between those of neighbouring floats, or microseconds. So a value between two is written as the one that
sorts before it, then KEY_MORE, which is above whatever else can follow, and then exactly. Which neighbour that is
depends on `down`: whether an odd number of `Descending`s lie between the key and the enclosing tuple.
"""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport nextafter
from libc.stdint cimport INT64_MIN, UINT64_MAX, int64_t, uint8_t, uint64_t

from fastmr._native.buffer cimport (
    Buffer,
    append,
    append_byte,
    bits_double,
    bytes_data,
    bytes_size,
    double_bits,
    new_bytes,
    reserve,
    store_big,
)
from fastmr._native.keys cimport BIG, INFINITE, KEY_MORE, KEY_ZERO, write_int_key, write_magnitude

from fastmr._native.keytypes import from_moment, from_ratio
from fastmr.errors import CorruptError


cdef object ATTOS = 1_000_000_000_000  # in a microsecond


cdef int write_any_int(Buffer* out, object number) except -1:
    cdef int overflow = 0
    cdef int64_t small = PyLong_AsLongLongAndOverflow(number, &overflow)
    if not overflow and small != INT64_MIN:
        return write_int_key(out, small)
    return _write_large(out, abs(number) << 1, number < 0)


cdef int _write_large(Buffer* out, object doubled, bint negative) except -1:
    cdef size_t start = out.size
    digits = doubled.to_bytes((doubled.bit_length() + 7) // 8, "big")
    write_tagged(out, KEY_ZERO - BIG if negative else KEY_ZERO + BIG, bytes_size(digits))
    append(out, bytes_data(digits), bytes_size(digits))
    if negative:
        invert(out, start + 1)
    return 0


cdef int write_ratio(Buffer* out, object numerator, object denominator, bint down) except -1:
    """As an int or a float would be. A fraction that is no double goes on as a continued fraction."""
    if denominator == 1:
        return write_any_int(out, numerator)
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
            write_any_int(out, denominator // rest)
            denominator, rest = rest, denominator % rest
        else:
            append_byte(out, KEY_ZERO + INFINITE)
            denominator = 0
        if inverted:
            invert(out, start)
        inverted = not inverted
    return 0


cdef int write_moment(Buffer* out, uint8_t tag, object count, object attoseconds, bint down) except -1:
    """What falls between two counts, or outside all, goes on with its distance from the count that is written."""
    written = min(max(count + (down and attoseconds > 0), 0), <object>UINT64_MAX)
    write_tagged(out, tag, written)
    if attoseconds or written == 0 or written == <object>UINT64_MAX:
        append_byte(out, KEY_MORE ^ 0xFF if down else KEY_MORE)
        write_any_int(out, (count - written) * ATTOS + attoseconds)
    return 0


cdef int cut_short() except -1:
    raise CorruptError("a stored key is cut short")


cdef inline bint _goes_on(Reader* reader, uint8_t outer) noexcept:
    if reader.at == reader.end or reader.at[0] != KEY_MORE ^ outer:
        return False
    reader.at += 1
    return True


cdef object read_moment(Reader* reader, int tag, uint8_t flip, uint8_t outer):
    count = read_word(reader, 8, flip)
    more, attoseconds = divmod(_read_whole(reader, flip), ATTOS) if _goes_on(reader, outer) else (0, 0)
    return built(from_moment, (tag, more + count, attoseconds))


cdef object built(object build, tuple arguments):
    try:
        return build(*arguments)
    except (TypeError, ValueError, IndexError, ArithmeticError, AssertionError):
        raise CorruptError("a stored key is damaged") from None


cdef object _read_whole(Reader* reader, uint8_t flip):
    cdef int size = <int>read_word(reader, 1, flip) - KEY_ZERO
    if not -BIG <= size <= BIG:
        raise CorruptError("a stored key is damaged")
    return -(_read_doubled(reader, -size, flip ^ 0xFF) >> 1) if size < 0 else _read_doubled(reader, size, flip) >> 1


cdef object _read_doubled(Reader* reader, int size, uint8_t flip):
    if size != BIG:
        return read_word(reader, size, flip)
    cdef uint64_t length = read_word(reader, 8, flip)
    need(reader, length)
    doubled = int.from_bytes(new_bytes(reader.at, length), "big")
    reader.at += length
    return doubled ^ (((<object>1) << 8 * length) - 1) if flip else doubled


cdef object read_any_number(Reader* reader, int size, uint8_t flip, uint8_t outer, bint negative):
    cdef uint64_t number = 0
    cdef double fraction, total
    if size == INFINITE:
        return float("-inf" if negative else "inf")
    if size == BIG:
        whole, odd = divmod(_read_doubled(reader, size, flip), 2)
        if not odd:
            return -whole if negative else whole
    else:
        number = read_word(reader, size, flip)
        if not number & 1:
            return -<int64_t>(number >> 1) if negative else <int64_t>(number >> 1)
        whole = number >> 1
    fraction = bits_double(read_word(reader, 8, flip))
    if _goes_on(reader, outer):
        above, below = _read_continued(reader, flip ^ 0xFF)
    else:
        total = <double>(number >> 1) + fraction
        if size < 8 and number >> 53 == 0 and total - <double>(number >> 1) == fraction:
            return -total if negative else total
        above, below = built(float.as_integer_ratio, (fraction,))
    above += whole * below
    return built(from_ratio, (-above if negative else above, below))


cdef tuple _read_continued(Reader* reader, uint8_t flip):
    cdef object above = 0, below = 1, last_above = 1, last_below = 0
    while need(reader, 1) == 0 and reader.at[0] ^ flip != KEY_ZERO + INFINITE:
        term = _read_whole(reader, flip)
        above, last_above, below, last_below = term * above + last_above, above, term * below + last_below, below
        flip ^= 0xFF
    reader.at += 1
    return above, below
