"""Hadoop's partitions and order of keys, which are bytes.

The engine sorts by `memcmp` alone. So under a key-field comparator `Ordering` gives each pair a key that sorts as
wanted, and moves the true key into the value, from where `Restoring` takes it back:

    key     three bytes of partition, then each range: 0 if the key lacks it, or 1 and its text or number
    value   bytes: varint size of the true key | the true key | the true value, encoded
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport INT32_MAX, int8_t, int16_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport (
    Buffer,
    Record,
    append,
    append_byte,
    bytes_data,
    bytes_size,
    encode_str,
    is_all_ascii,
    load64,
    new_str,
    read_varint,
    reserve,
    store_big,
    write_varint,
)
from fastmr._native.keys cimport KEY_BYTES, write_string
from fastmr._native.partition cimport Partitioner
from fastmr._native.streams cimport Sink
from fastmr._native.values cimport VALUE_BYTES, write_count

from fastmr.errors import CorruptError


cdef extern from "string.h":
    void* memmem(const void*, size_t, const void*, size_t)

cdef struct Range:  # counted from 1. A last field of 0 is the key's end, and a last character of 0 the field's.
    int64_t first_field, first_character, last_field, last_character
    bint numeric, reverse

cdef enum:
    BELOW_ZERO = 1
    ZERO = 2
    ABOVE_ZERO = 3

cdef uint32_t TO_THE_8TH = pow(<object>31, 8, <object>1 << 32)
cdef uint32_t EIGHT_OFFSETS = sum([128 * (<object>31) ** n for n in range(8)]) & 0xFFFFFFFF
cdef uint32_t TO_THE_32ND = pow(<object>31, 32, <object>1 << 32)
cdef int16_t[32] LOW_HALVES, HIGH_HALVES  # of the powers of 31, from the 31st down


cdef void _halve_powers() noexcept:
    cdef uint32_t power = 1
    cdef int i
    for i in range(31, -1, -1):
        LOW_HALVES[i] = <int16_t>power
        HIGH_HALVES[i] = <int16_t>((power - <uint32_t>LOW_HALVES[i]) >> 16)
        power *= 31


_halve_powers()


cdef inline uint32_t _hash(uint32_t state, const uint8_t* data, int64_t size) noexcept:
    """`state = 31 * state + byte` for each signed byte.

    For 32 at a time that is two sums of 16-bit products, which compilers turn into vector code. Of the rest, eight at a
    time are raised by 128, and summed in the lanes of a word.
    """
    cdef uint64_t lanes
    cdef int low, high, i
    while size >= 32:
        low = high = 0
        for i in range(32):
            low += <int8_t>data[i] * LOW_HALVES[i]
            high += <int8_t>data[i] * HIGH_HALVES[i]
        state = state * TO_THE_32ND + <uint32_t>low + (<uint32_t>high << 16)
        data, size = data + 32, size - 32
    while size >= 8:
        lanes = load64(data) ^ 0x8080808080808080ULL
        lanes = (lanes & 0x00FF00FF00FF00FFULL) * 31 + (lanes >> 8 & 0x00FF00FF00FF00FFULL)
        lanes = (lanes & 0x0000FFFF0000FFFFULL) * (31 * 31) + (lanes >> 16 & 0x0000FFFF0000FFFFULL)
        state = state * TO_THE_8TH + (<uint32_t>lanes * 923521U + <uint32_t>(lanes >> 32) - EIGHT_OFFSETS)
        data, size = data + 8, size - 8
    for i in range(size):
        state = 31 * state + <uint32_t><int8_t>data[i]
    return state


@cython.final
cdef class KeyFields:
    """Ranges of a key, each (first field, first character, last field, last character, numeric, reverse)."""

    cdef Range* ranges
    cdef Py_ssize_t count
    cdef bytes separator

    def __cinit__(self, ranges, bytes separator not None):
        self.ranges, self.separator = <Range*>PyMem_Calloc(len(ranges) + 1, sizeof(Range)), separator
        if self.ranges == NULL:
            raise MemoryError
        for each in ranges:
            if not separator or min(each[:2]) < 1 or min(each[:4]) < 0 or max(each[:4]) > INT32_MAX:
                raise ValueError("a range counts from 1, and needs a separator")
            self.ranges[self.count] = Range(each[0], each[1], each[2], each[3], each[4], each[5])
            self.count += 1

    def __dealloc__(self):
        PyMem_Free(self.ranges)

    cdef int64_t field(self, const uint8_t* key, int64_t size, int64_t number, int64_t* end) noexcept:
        """Where the field starts, or -1.

        Hadoop looks for the next separator from the second byte of the last, and adds its whole length. So after a
        separator of several bytes, fields are taken to lie too far on; the same parts need the same sums.
        """
        cdef const uint8_t* found
        cdef int64_t start = 0, at = 0, width = bytes_size(self.separator)
        while True:
            found = <const uint8_t*>memmem(key + at, size - at, bytes_data(self.separator), width)
            end[0] = start + (size if found == NULL else found - key) - at
            number -= 1
            if number == 0 or found == NULL:
                return -1 if number else start
            start, at = end[0] + width, found - key + 1

    cdef int64_t locate(self, const Range* part, const uint8_t* key, int64_t size, int64_t* length) noexcept:
        """Where the range starts, or -1."""
        cdef int64_t end = 0, last = -1, start = self.field(key, size, part.first_field, &end)
        if start < 0 or start + part.first_character > size:
            return -1
        if part.last_field:
            last = start if part.last_field == part.first_field else self.field(key, size, part.last_field, &end)
        end = size if last < 0 else min(size, last + part.last_character if part.last_character else end)
        start += part.first_character - 1
        length[0] = max(end - start, <int64_t>0)
        return start

    cdef int64_t hash(self, const uint8_t* key, int64_t size) except -1:
        """Hadoop makes a Java string of the key first, and with no ranges takes that string's hash."""
        cdef uint32_t state = 0
        cdef int64_t i, start, length = 0
        cdef bytes again
        if not is_all_ascii(key, size):
            again = encode_str(new_str(key, size, "replace"), b"utf-8" if self.count else b"utf-16-le", NULL)
            key, size = bytes_data(again), bytes_size(again)
            if not self.count:
                for i in range(0, size, 2):
                    state = 31 * state + (key[i] | key[i + 1] << 8)
                return state
        for i in range(self.count):
            start = self.locate(&self.ranges[i], key, size, &length)
            if start >= 0:
                state = _hash(state, key + start, length)
        return state if self.count else _hash(0, key, size)

    cdef int write_order(self, Buffer* out, const uint8_t* key, int64_t size) except -1:
        cdef int64_t i, start, length = 0
        cdef size_t begun
        for i in range(self.count):
            begun, start = out.size, self.locate(&self.ranges[i], key, size, &length)
            if start < 0:
                append_byte(out, 0)
            elif self.ranges[i].numeric:
                _write_number(out, key + start, key + start + length)
            else:
                write_string(out, 1, key + start, length, True)
            if self.ranges[i].reverse:
                _invert(out, begun)
        return 0


cdef inline void _invert(Buffer* out, size_t start) noexcept:
    cdef size_t i
    for i in range(start, out.size):
        out.data[i] = ~out.data[i]


cdef inline const uint8_t* _past_digits(const uint8_t* at, const uint8_t* end) noexcept:
    while at < end and c'0' <= at[0] <= c'9':
        at += 1
    return at


cdef int _write_number(Buffer* out, const uint8_t* at, const uint8_t* end) except -1:
    """The sign, the number of whole digits, all digits, and 0. Text that starts with no number is zero."""
    cdef bint negative = at < end and at[0] == c'-'
    at += negative
    while at < end and at[0] == c'0':
        at += 1
    cdef const uint8_t* point = _past_digits(at, end)
    cdef const uint8_t* fraction = point + (point < end and point[0] == c'.')
    end = _past_digits(fraction, end)
    while end > fraction and (end - 1)[0] == c'0':
        end -= 1
    if at == point and fraction == end:
        return append_byte(out, ZERO)
    append_byte(out, BELOW_ZERO if negative else ABOVE_ZERO)
    cdef size_t begun = out.size
    append_byte(out, min(point - at, 255))
    if point - at >= 255:
        store_big(reserve(out, 8), point - at)
        out.size += 8
    append(out, at, point - at)
    append(out, fraction, end - fraction)
    append_byte(out, 0)
    if negative:
        _invert(out, begun)
    return 0


@cython.final
cdef class HadoopPartitioner(Partitioner):
    """By the hash of `fields`, or with None by that of the whole key. With `ordered`, keys come from `Ordering`."""

    cdef KeyFields fields
    cdef bint ordered

    def __init__(self, uint32_t count, KeyFields fields, bint ordered=False):
        if not 0 < count < 1 << 24:
            raise ValueError("too few or too many partitions")
        Partitioner.__init__(self, count)
        self.fields, self.ordered = fields, ordered

    cdef int64_t of(self, const Record* record) except -1:
        if not self.ordered:
            return self.of_key(record.key + 1, record.key_size - 1)
        return <uint32_t>(record.key[1] << 16 | record.key[2] << 8 | record.key[3]) % self.count

    cdef inline int64_t of_key(self, const uint8_t* key, size_t size) except -1:
        cdef uint32_t code = _hash(1, key, size) if self.fields is None else self.fields.hash(key, size)
        return (code & 0x7FFFFFFFU) % self.count

    def partition(self, bytes key not None):
        return self.of_key(bytes_data(key), bytes_size(key))


@cython.final
cdef class Ordering(Sink):
    """Keys that are equal in every range may belong to different partitions, so the new key holds that too."""

    cdef Sink sink
    cdef KeyFields fields
    cdef HadoopPartitioner partitioner
    cdef Buffer key, value

    def __init__(self, Sink sink not None, KeyFields fields not None, HadoopPartitioner partitioner not None):
        self.sink, self.fields, self.partitioner = sink, fields, partitioner

    def __dealloc__(self):
        free(self.key.data)
        free(self.value.data)

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        cdef uint8_t[32] header
        cdef size_t header_size = write_varint(header, rest_size) - header
        self.key.size = self.value.size = 0
        store_big(reserve(&self.key, 8), <uint64_t>self.partitioner.of_key(rest, rest_size) << 40)
        self.key.size = 3
        self.fields.write_order(&self.key, rest, rest_size)
        write_count(&self.value, VALUE_BYTES, header_size + rest_size + size)
        append(&self.value, header, header_size)
        append(&self.value, rest, rest_size)
        append(&self.value, value, size)
        self.records += 1
        return self.sink.put(KEY_BYTES, self.key.data, self.key.size, self.value.data, self.value.size)


@cython.final
cdef class Restoring(Sink):
    cdef Sink sink

    def __init__(self, Sink sink not None):
        self.sink = sink

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        cdef size_t key_size = 0
        cdef const uint8_t* key = read_varint(read_varint(value + 1, &key_size), &key_size)
        cdef size_t before = key - value + key_size
        if before >= size:
            raise CorruptError("a value does not hold its key")
        self.records += 1
        return self.sink.put(KEY_BYTES, key, key_size, value + before, size - before)
