from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t

from fastmr._native.buffer cimport (
    Buffer,
    append,
    double_bits,
    load32,
    load64,
    reserve,
    store64,
    write_varint,
)


cdef enum:  # the first byte of a value
    VALUE_NONE = 0
    VALUE_FALSE = 1
    VALUE_TRUE = 2
    VALUE_INT16 = 3
    VALUE_INT32 = 4
    VALUE_INT64 = 5
    VALUE_FLOAT = 6
    VALUE_STR = 7
    VALUE_BYTES = 8
    VALUE_PICKLE = 9
    VALUE_TUPLE = 10
    VALUE_LIST = 11
    VALUE_DICT = 12
    VALUE_SPELLING = 13  # not a value: the value after it is how the key was spelled
    VALUE_IN_KEY = 14  # stands for what the record's key holds
    VALUE_OBJECT = 15  # an instance of a class that classes.pyx takes apart
    VALUE_SET = 16
    VALUE_FROZENSET = 17
    VALUE_LARGE_INT = 18  # from here on, those of scalars.pyx
    VALUE_DATE = 19
    VALUE_TIME = 20
    VALUE_DATETIME = 21
    VALUE_DURATION = 22
    VALUE_DECIMAL = 23
    VALUE_UUID = 24
    VALUE_PATH = 25
    VALUE_NUMPY = 26
    VALUE_ARRAY = 27
    VALUE_SMALL = 0x80  # plus an int from 0 to 127


cdef struct Cursor:  # borrows bytes that are followed by SLACK readable ones
    const uint8_t* at
    const uint8_t* end


cdef int write_value(Buffer* out, object value, object dumps) except -1
cdef object read_value(Cursor* cursor)
cdef int skip_value(Cursor* cursor) except -1
cdef int next_class(Cursor* cursor) except -1


cdef inline int write_int_value(Buffer* out, int64_t number) except -1:
    cdef uint8_t* to = reserve(out, 9)
    if 0 <= number < 128:
        to[0] = VALUE_SMALL + number
        out.size += 1
        return 0
    cdef int width = (number != <int16_t>number) + (number != <int32_t>number)
    to[0] = VALUE_INT16 + width
    store64(to + 1, number)
    out.size += 1 + (2 << width)
    return 0


cdef inline int peek_int(const uint8_t* at, int64_t* number) noexcept nogil:
    """If the value at `at` is an int64, put it in `number` and return its size; otherwise 0."""
    if at[0] >= VALUE_SMALL:
        number[0] = at[0] - VALUE_SMALL
        return 1
    if at[0] == VALUE_INT16:
        number[0] = <int16_t>load32(at + 1)
    elif at[0] == VALUE_INT32:
        number[0] = <int32_t>load32(at + 1)
    elif at[0] == VALUE_INT64:
        number[0] = <int64_t>load64(at + 1)
    else:
        return 0
    return 1 + (2 << (at[0] - VALUE_INT16))


cdef inline int write_float_value(Buffer* out, double number) except -1:
    cdef uint8_t* to = reserve(out, 9)
    to[0] = VALUE_FLOAT
    store64(to + 1, double_bits(number))
    out.size += 9
    return 0


cdef inline int write_count(Buffer* out, uint8_t tag, size_t count) except -1:
    cdef uint8_t* to = reserve(out, 11)
    to[0] = tag
    out.size = write_varint(to + 1, count) - out.data
    return 0


cdef inline int write_sized(Buffer* out, uint8_t tag, const uint8_t* data, size_t size) except -1:
    write_count(out, tag, size)
    return append(out, data, size)
