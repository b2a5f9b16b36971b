# Growable byte buffers, and the record layout that the sort buffer and run files share. All inline: there is no module.

from cpython.exc cimport PyErr_NoMemory
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcmp, memcpy


cdef extern from "machine.h" nogil:
    bint likely(bint)
    bint unlikely(bint)
    void prefetch(const void*)
    void prefetch_far(const void*)
    uint32_t load32(const uint8_t*)
    uint64_t load64(const uint8_t*)
    uint64_t load_big(const uint8_t*)
    uint64_t load_prefix(const uint8_t*, int64_t)
    void store32(uint8_t*, uint32_t)
    void store64(uint8_t*, uint64_t)
    void store_big(uint8_t*, uint64_t)
    void copy_padded(uint8_t*, const uint8_t*, size_t)
    bint copy_if_plain(uint8_t*, const uint8_t*, size_t)
    void load_masked(const uint8_t*, int64_t, uint64_t* low, uint64_t* high)
    void load_padded(const uint8_t*, size_t, uint64_t* low, uint64_t* high)
    size_t first_below_two(const uint8_t*, size_t)
    uint64_t multiply_fold(uint64_t, uint64_t)
    bint is_less128(uint64_t a_high, uint64_t a_low, uint64_t b_high, uint64_t b_low)
    void swap_where(uint64_t mask, uint64_t*, uint64_t*)
    bint add_overflows(int64_t, int64_t, int64_t*)
    void prefer_huge_pages(void*, size_t)
    int leading_zeros "__builtin_clzll"(uint64_t)
    int trailing_zeros "__builtin_ctzll"(uint64_t)

cdef extern from "machine.h":
    const uint8_t* bytes_data(object)
    bytes new_bytes(const void*, Py_ssize_t)
    bint peek_small_int(object, int64_t*)
    bint is_all_ascii(const uint8_t*, size_t)
    str new_ascii(const void*, Py_ssize_t)
    str new_text(const uint8_t*, size_t)
    str new_str(const void*, Py_ssize_t, const char* errors)

cdef extern from "Python.h":
    bint is_ascii "PyUnicode_IS_COMPACT_ASCII"(object)
    const uint8_t* ascii_data "PyUnicode_1BYTE_DATA"(object)
    size_t ascii_size "PyUnicode_GET_LENGTH"(object)
    size_t bytes_size "PyBytes_GET_SIZE"(object)
    bytes encode_str "PyUnicode_AsEncodedString"(object, const char* encoding, const char* errors)

cdef enum:
    SLACK = 64  # bytes past the end of every buffer that may be read and overwritten
    MAX_BUFFER = 1 << 30
    MAX_HEADER = 15  # of a record
    BLOCK_SIZE = 32 * 1024  # of a run file; also where one key's values are cut into several records


cdef struct Buffer:  # starts zeroed; its owner frees `data`
    uint8_t* data
    size_t size
    size_t capacity


# Stored as: varint key_size | varint values_size | varint count | key | values
cdef struct Record:  # borrows its bytes, which are followed by SLACK readable ones
    const uint8_t* key
    size_t key_size
    const uint8_t* values
    size_t values_size
    size_t count


cdef inline int grow(Buffer* buffer, size_t needed) except -1:
    if needed > MAX_BUFFER:
        raise ValueError("one pair may take at most 1 GB when encoded; emit it in pieces")
    cdef size_t capacity = min(max(needed, 2 * buffer.capacity, <size_t>256), <size_t>MAX_BUFFER)
    cdef void* data = realloc(buffer.data, capacity + SLACK)
    if data == NULL:
        PyErr_NoMemory()
    buffer.data = <uint8_t*>data
    buffer.capacity = capacity
    return 0


cdef inline uint8_t* reserve(Buffer* buffer, size_t size) except NULL:
    """The end of the buffer, with room for `size` more bytes. Earlier pointers into the buffer become invalid."""
    if unlikely(buffer.size + size >= buffer.capacity):
        grow(buffer, buffer.size + size + 1)
    return buffer.data + buffer.size


cdef inline int append(Buffer* buffer, const uint8_t* data, size_t size) except -1:
    copy_padded(reserve(buffer, size), data, size)
    buffer.size += size
    return 0


cdef inline int append_byte(Buffer* buffer, uint8_t byte) except -1:
    reserve(buffer, 1)[0] = byte
    buffer.size += 1
    return 0


cdef inline uint8_t* write_varint(uint8_t* to, size_t number) noexcept nogil:
    while number >= 128:
        to[0] = <uint8_t>(number | 128)
        number >>= 7
        to += 1
    to[0] = <uint8_t>number
    return to + 1


cdef inline const uint8_t* read_varint(const uint8_t* at, size_t* number) noexcept nogil:
    """Passes at most six bytes, whatever they hold."""
    cdef size_t result = 0
    cdef int shift
    for shift in range(0, 35, 7):
        result |= <size_t>(at[0] & 127) << shift
        if at[0] < 128:
            break
        at += 1
    number[0] = result
    return at + 1


cdef inline uint8_t* write_header(uint8_t* to, size_t key_size, size_t values_size, size_t count) noexcept nogil:
    if likely((key_size | values_size | count) < 128):
        store32(to, key_size | values_size << 8 | count << 16)
        return to + 3
    return write_varint(write_varint(write_varint(to, key_size), values_size), count)


cdef inline uint8_t* write_record(uint8_t* to, const Record* record) noexcept nogil:
    to = write_header(to, record.key_size, record.values_size, record.count)
    copy_padded(to, record.key, record.key_size)
    copy_padded(to + record.key_size, record.values, record.values_size)
    return to + record.key_size + record.values_size


cdef inline void read_record(const uint8_t* at, Record* record) noexcept nogil:
    cdef uint32_t header = load32(at)
    if likely((header & 0x808080) == 0):
        record.key_size, record.values_size, record.count = header & 127, header >> 8 & 127, header >> 16 & 127
        at += 3
    else:
        at = read_varint(read_varint(read_varint(at, &record.key_size), &record.values_size), &record.count)
    record.key = at
    record.values = at + record.key_size


cdef inline int compare(const uint8_t* a, size_t a_size, const uint8_t* b, size_t b_size) noexcept nogil:
    cdef int order = memcmp(a, b, min(a_size, b_size))
    return order if order else (a_size > b_size) - (a_size < b_size)


cdef inline uint64_t double_bits(double number) noexcept nogil:
    cdef uint64_t bits = 0
    memcpy(&bits, &number, 8)
    return bits


cdef inline double bits_double(uint64_t bits) noexcept nogil:
    cdef double number = 0
    memcpy(&number, &bits, 8)
    return number
