from libc.stdint cimport int64_t, uint8_t, uint64_t

from fastmr._native.buffer cimport Buffer, leading_zeros, reserve, store_big


cdef enum:  # the first byte of a key, in sort order
    KEY_END = 0x00
    KEY_NONE = 0x01
    KEY_ZERO = 0x20  # a number's tag is this plus or minus its size in bytes, up to 8, or one of the next two
    BIG = 9
    INFINITE = 10
    KEY_NAN = 0x2B
    KEY_STR = 0x30
    KEY_BYTES = 0x31
    KEY_DATE = 0x40
    KEY_NAIVE = 0x41
    KEY_AWARE = 0x42
    KEY_TIME = 0x43  # from here to KEY_OBJECT, nested parts follow, and then KEY_END
    KEY_AWARE_TIME = 0x44
    KEY_DURATION = 0x45
    KEY_MONTHS = 0x46
    KEY_UUID = 0x48
    KEY_PATH = 0x49
    KEY_WINDOWS_PATH = 0x4A
    KEY_TUPLE = 0x50
    KEY_SET = 0x51
    KEY_OBJECT = 0x52
    KEY_DESCENDING = 0x60
    KEY_MORE = 0x70  # starts no key: the number or time before it goes on


cdef int write_key(Buffer* out, object key, bint nested) except -1
cdef int write_string(Buffer* out, uint8_t tag, const uint8_t* data, size_t size, bint nested) except -1
cdef object read_key(const uint8_t* data, size_t size, bint nested)
cdef Py_ssize_t nested_size(const uint8_t* data, size_t size) except -1
cdef object spelling_of(object key)


cdef inline int write_magnitude(Buffer* out, uint64_t doubled, bint negative) except -1:
    cdef uint8_t* to = reserve(out, 9)
    cdef int size = (71 - leading_zeros(doubled)) >> 3 if doubled else 0
    doubled <<= (64 - 8 * size) & 63
    to[0] = KEY_ZERO - size if negative else KEY_ZERO + size
    store_big(to + 1, ~doubled if negative else doubled)
    out.size += 1 + size
    return 0


cdef inline int write_int_key(Buffer* out, int64_t number) except -1:
    """For every int64 but the least."""
    return write_magnitude(out, <uint64_t>(-number if number < 0 else number) << 1, number < 0)
