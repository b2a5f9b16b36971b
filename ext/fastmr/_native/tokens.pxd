# Numbers and UTF-8, as the JSON and CSV scanners read them. All inline: there is no module.

from libc.math cimport ldexp
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastmr._native.buffer cimport leading_zeros, likely, load64, trailing_zeros


cdef extern from *:
    """
    static const uint32_t powers_of_ten[9] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    """
    const uint32_t[9] powers_of_ten
    ctypedef unsigned long long uint128_t "unsigned __int128"


cdef enum:
    MOST_DIGITS = 19  # that always fit in 64 bits
    MOST_FIVES = 27  # the highest power of five that does


cdef struct Number:  # digits * 10 ** exponent
    uint64_t digits
    int64_t exponent
    bint negative
    bint whole  # written without a fraction or an exponent
    bint long  # `digits` has overflowed


cdef inline uint64_t each_byte(uint8_t byte) noexcept:
    return 0x0101010101010101ULL * byte


cdef inline uint64_t bytes_below(uint64_t word, uint8_t limit) noexcept:
    """The top bit of the first byte that is below `limit`, and perhaps those of later bytes."""
    return (word - each_byte(limit)) & ~word & each_byte(128)


cdef inline uint64_t bytes_equal(uint64_t word, uint8_t byte) noexcept:
    return bytes_below(word ^ each_byte(byte), 1)


cdef inline bint is_digit(uint8_t byte) noexcept:
    return <uint8_t>(byte - 48) < 10


cdef inline const uint8_t* add_digits(const uint8_t* at, const uint8_t* readable, uint64_t* digits) noexcept:
    """Up to eight at once, since the CPU cannot predict how many there are."""
    cdef uint64_t total = digits[0], word, others
    cdef int count
    while likely(readable - at >= 8):
        word = load64(at) ^ each_byte(48)
        others = (word + each_byte(118) | word) & each_byte(128)
        count = trailing_zeros(others) >> 3 if others else 8
        if count:
            word <<= 64 - 8 * count
            word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFULL
            word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFULL
            total = total * powers_of_ten[count] + <uint32_t>(word * 10000 + (word >> 32))
        at += count
        if others:
            digits[0] = total
            return at
    while is_digit(at[0]):
        total = total * 10 + (at[0] - 48)
        at += 1
    digits[0] = total
    return at


cdef inline const uint8_t* scan_number(
    const uint8_t* at, const uint8_t* readable, uint8_t mark, Number* number
) noexcept:
    """The end of the number at `at`, or NULL. `mark` is the decimal mark.

    A line end or NUL must follow somewhere. Bytes past that are read only if they are before `readable`.
    """
    cdef const uint8_t* start
    cdef int64_t count
    cdef uint64_t power = 0
    number[0] = Number(0, 0, at[0] == ord("-"), True, False)
    start = at + number.negative
    at = add_digits(start, readable, &number.digits)
    count = at - start
    if count == 0:
        return NULL
    if at[0] == mark:
        start = at = at + 1
        while number.digits == 0 and count <= MOST_DIGITS and at[0] == ord("0"):
            at += 1
        count -= at - start + (number.digits == 0 and count == 1)
        at = add_digits(at, readable, &number.digits)
        if at == start:
            return NULL
        number.whole, number.exponent = False, start - at
        count += at - start
    number.long = count > MOST_DIGITS
    if at[0] | 32 == ord("e"):
        start = at + 1 + (at[1] == ord("-") or at[1] == ord("+"))
        at = add_digits(start, readable, &power)
        if not 0 < at - start < 5:
            return NULL
        number.whole = False
        number.exponent += -<int64_t>power if (start - 1)[0] == ord("-") else <int64_t>power
    return at


cdef inline bint to_int(const Number* number, int64_t* result) noexcept:
    if not number.whole or number.long or number.digits >> 63:
        return False
    result[0] = -<int64_t>number.digits if number.negative else <int64_t>number.digits
    return True


cdef inline bint to_float(const Number* number, double* result) noexcept:
    """The nearest double, if one rounding gives it."""
    cdef uint64_t fives = 1
    cdef int64_t power = -number.exponent if number.exponent < 0 else number.exponent
    cdef int shift
    cdef uint128_t wide
    cdef double value
    if number.long or power > MOST_FIVES:
        return False
    for _ in range(power):
        fives *= 5
    if number.exponent >= 0:
        value = <double>(<uint128_t>number.digits * fives) * (1 << power)
    elif likely((number.digits | fives) >> 53 == 0) or number.digits == 0:
        value = <double><int64_t>number.digits / (<double><int64_t>fives * (1 << power))
    else:  # The quotient has 64 bits or more, and its last says whether anything remained.
        shift = 64 + leading_zeros(number.digits)
        wide = <uint128_t>number.digits << shift
        value = ldexp(<double>(wide // fives | (wide % fives != 0)), -shift - power)
    result[0] = -value if number.negative else value
    return True


cdef inline int character_size(const uint8_t* at) noexcept:
    """Of the UTF-8 character that starts with a byte above 127, or 0 if it is invalid. Stops at an ASCII byte."""
    cdef uint8_t lead = at[0], second = at[1]
    if not 0xC2 <= lead <= 0xF4 or second >> 6 != 2:
        return 0
    if lead < 0xE0:
        return 2
    if at[2] >> 6 != 2 or (lead == 0xE0 and second < 0xA0) or (lead == 0xED and second >= 0xA0):
        return 0
    if lead < 0xF0:
        return 3
    return 0 if at[3] >> 6 != 2 or (lead == 0xF0 and second < 0x90) or (lead == 0xF4 and second >= 0x90) else 4


cdef inline bint is_utf8(const uint8_t* at, const uint8_t* end) noexcept:
    """An ASCII byte must stand at `end`."""
    cdef int size
    while at < end:
        if at[0] < 128 and end - at >= 8 and load64(at) & each_byte(128) == 0:
            at += 8
            continue
        size = 1 if at[0] < 128 else character_size(at)
        if size == 0:
            return False
        at += size
    return True
