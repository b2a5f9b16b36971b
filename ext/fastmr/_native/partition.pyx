"""Chooses each key's reducer: by MurmurHash3, by the user's function, or by ranges."""

from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport Record, bytes_data, bytes_size, first_below_two, load32
from fastmr._native.keys cimport KEY_BYTES, KEY_END, KEY_STR, nested_size, read_key, write_key
from fastmr._native.values cimport VALUE_SPELLING, Cursor, read_value

from enum import Enum
from operator import index

from fastmr._native.keys import decode_key, encode_key
from fastmr._native.keytypes import Unspelled
from fastmr.errors import UsageError


cdef inline uint32_t _rotate(uint32_t x, int bits) noexcept nogil:
    return x << bits | x >> (32 - bits)


cdef inline uint32_t _scramble(uint32_t word) noexcept nogil:
    return _rotate(word * 0xCC9E2D51U, 15) * 0x1B873593U


cdef uint32_t _murmur3(const uint8_t* data, size_t size) noexcept nogil:
    """Austin Appleby's MurmurHash3, the x86 32-bit variant, with seed 0. Reads up to four bytes past the end."""
    cdef uint32_t state = 0
    cdef size_t i, words = size // 4
    for i in range(words):
        state = _rotate(state ^ _scramble(load32(data + 4 * i)), 13) * 5 + 0xE6546B64U
    state ^= _scramble(load32(data + 4 * words) & ((1U << 8 * (size % 4)) - 1)) ^ <uint32_t>size
    state = (state ^ state >> 16) * 0x85EBCA6BU
    state = (state ^ state >> 13) * 0xC2B2AE35U
    return state ^ state >> 16


def hash_key(key):
    """A hash from 0 to 2**32 - 1 that is the same for equal keys, in every process and on every host."""
    padded = encode_key(key) + bytes(4)
    return _murmur3(bytes_data(padded), bytes_size(padded) - 4)


cdef class Partitioner:
    """With `boundaries`, partition p starts at the encoded key `boundaries[p - 1]`, and is cut after sorting.

    A `function` that gives ranges of keys may state them itself, as `_boundaries(count)`. Otherwise `of` is asked for
    each record. `nested` says that record keys are a nested key and then a value.
    """

    def __init__(self, uint32_t count, function=None, boundaries=None, bint nested=False):
        if hasattr(function, "_boundaries"):
            boundaries = function._boundaries(count)
        self.count = count
        self.function = function
        self.boundaries = list(boundaries or ())
        self.per_record = boundaries is None and (count > 1 or function is not None)
        self.nested = nested

    def __dealloc__(self):
        free(self.scratch.data)

    cdef int64_t of(self, const Record* record) except -1:
        if self.function is not None:
            return _checked(self.function(_argument(record, self.nested), self.count), self.count)
        if not self.nested:
            return _murmur3(record.key, record.key_size) % self.count
        if record.key[0] != KEY_STR and record.key[0] != KEY_BYTES:  # only strings differ when nested
            return _murmur3(record.key, nested_size(record.key, record.key_size)) % self.count
        cdef size_t size = first_below_two(record.key, record.key_size)
        if record.key[size] == KEY_END:
            return _murmur3(record.key, size) % self.count
        self.scratch.size = 0
        write_key(&self.scratch, read_key(record.key, record.key_size, True), False)
        return _murmur3(self.scratch.data, self.scratch.size) % self.count


cdef object _argument(const Record* record, bint nested):
    cdef Cursor cursor = Cursor(record.values + 1, record.values + record.values_size)
    if record.values_size and record.values[0] == VALUE_SPELLING:
        return _canonical(read_value(&cursor))
    return read_key(record.key, record.key_size, nested)


cdef object _canonical(object key):
    """So that 1 and 1.0 go the same way. Named tuples, enums and dataclasses keep their attributes."""
    if type(key) is tuple or type(key) is frozenset:
        return type(key)([_canonical(part) for part in key])
    if isinstance(key, (tuple, Enum)):
        return key
    canonical = decode_key(encode_key(key))
    return key if type(canonical) is Unspelled else canonical


cdef int64_t _checked(object partition, uint32_t count) except -1:
    if hasattr(partition, "__index__") and 0 <= index(partition) < count:
        return index(partition)
    raise UsageError(f"the partitioner returned {partition!r}, but must return an int from 0 to {count - 1}")
