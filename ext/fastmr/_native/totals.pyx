"""Folds a column of numbers under a column of int keys that lie close together, as ids usually do.

A key's total is at the key modulo the capacity, so nothing is hashed or compared, and the keys held may span any range
no wider than that. They come out in order. The totals are exactly those that the hash combiner would reach.
"""

cimport cython
from libc.stdint cimport INT64_MAX, INT64_MIN, int16_t, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from fastmr._native.buffer cimport (
    Record,
    add_overflows,
    bits_double,
    double_bits,
    leading_zeros,
    load64,
    prefetch,
    unlikely,
)
from fastmr._native.combiner cimport FLOAT, INT, MAX, MIN, SUM, Fold, write_total
from fastmr._native.keys cimport write_int_key
from fastmr._native.spiller cimport Spiller


cdef enum:
    AHEAD = 64
    SPARSEST = 64  # keys in the range for each row; a wider one costs more to touch and scan than hashing does


@cython.final
cdef class Totals:
    def __init__(self, Spiller spiller not None, Fold fold, size_t size):
        """It will be attached to `size` bytes."""
        self.spiller, self.fold, self.empty, self.capacity = spiller, fold, True, 64
        while 2 * self.capacity * 65 // 8 <= size:
            self.capacity *= 2

    def __dealloc__(self):
        free(self.pair.data)

    cdef void attach(self, uint8_t* memory) noexcept:
        """The memory is aligned, and stays ours until after the last `flush`."""
        self.seen, self.totals = <uint64_t*>memory, <int64_t*>(memory + self.capacity // 8)
        memset(self.seen, 0, self.capacity // 8)

    cdef bint survey(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) noexcept:
        """Whether `absorb` can take these rows, each of eight bytes."""
        cdef int64_t key, least = INT64_MAX, most = INT64_MIN
        cdef size_t i
        cdef bint unordered = False
        for i in range(count):
            key = load64(keys + 8 * i)
            least, most = min(least, key), max(most, key)
        for i in range(count if real and self.fold != SUM else 0):  # what a NaN does depends on its place among all
            unordered |= load64(values + 8 * i) << 1 > 0xFFE0000000000000ULL
        self.next_least, self.next_most = least, most
        self.offered += count
        return count and least != INT64_MIN and not unordered and _fits(self, least, most)

    cdef int64_t absorb(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) except -1:
        """Take the rows that were just surveyed. Returns the bytes that they would have taken as pairs."""
        cdef int64_t least = min(self.least, self.next_least), most = max(self.most, self.next_most)
        cdef size_t done = 0
        cdef int64_t size = 0
        if self.empty or real != self.real or not _fits(self, least, most):
            self.flush()
            least, most = self.next_least, self.next_most
        while done < count:
            self.least, self.most, self.real, self.empty = least, most, real, False
            if real:
                done += _fold_floats(self, keys, values, count, &size)
            else:
                done += _fold_ints(self, keys + 8 * done, values + 8 * done, count - done, &size)
            if done < count:  # a sum has outgrown 64 bits
                self.flush()
        return size

    cdef int flush(self) except -1:
        """Pass every total on, and become empty."""
        cdef uint64_t step, place
        cdef size_t key_size
        cdef Record record
        for step in range(0 if self.empty else <uint64_t>self.most - <uint64_t>self.least + 1):
            place = (<uint64_t>self.least + step) & (self.capacity - 1)
            if self.seen[place >> 6] >> (place & 63) & 1:
                self.seen[place >> 6] ^= <uint64_t>1 << (place & 63)
                self.pair.size = 0
                write_int_key(&self.pair, <uint64_t>self.least + step)
                key_size = self.pair.size
                write_total(&self.pair, FLOAT if self.real else INT, self.totals[place])
                record = Record(self.pair.data, key_size, self.pair.data + key_size, self.pair.size - key_size, 1)
                self.spiller.accept(&record)
        self.empty = True
        return 0


cdef inline bint _fits(Totals totals, int64_t least, int64_t most) noexcept:
    return <uint64_t>most - <uint64_t>least < min(<uint64_t>totals.capacity, SPARSEST * totals.offered)


cdef inline int64_t _mark(uint64_t* seen, size_t place) noexcept:
    """All ones if the place had been seen before. Whether it had cannot be predicted."""
    cdef uint64_t word = seen[place >> 6]
    seen[place >> 6] = word | <uint64_t>1 << (place & 63)
    return -<int64_t>(word >> (place & 63) & 1)


cdef inline int64_t _key_size(int64_t key) noexcept:
    return 1 + ((71 - leading_zeros(<uint64_t>max(key, -key) << 1 | 1)) >> 3) - (key == 0)


cdef inline int64_t _int_size(int64_t value) noexcept:
    return 1 + 2 * (<uint64_t>value > 127) + 2 * (value != <int16_t>value) + 4 * (value != <int32_t>value)


cdef size_t _fold_ints(Totals self, const uint8_t* keys, const uint8_t* values, size_t count, int64_t* size) noexcept:
    """Returns how many rows it took before a sum overflowed. Their size is added up here, while memory is awaited."""
    cdef int64_t* totals = self.totals
    cdef uint64_t* seen = self.seen
    cdef Fold fold = self.fold
    cdef size_t i, place, mask = self.capacity - 1
    cdef int64_t value, held, known, total_size = size[0]
    for i in range(count):
        if i + AHEAD < count:
            prefetch(totals + (load64(keys + 8 * (i + AHEAD)) & mask))
        place, value = load64(keys + 8 * i) & mask, load64(values + 8 * i)
        known = _mark(seen, place)
        held = totals[place] & known
        if fold != SUM:
            held |= value & ~known
            held = min(held, value) if fold == MIN else max(held, value)
        elif unlikely(add_overflows(held, value, &held)):
            count = i
            break
        totals[place] = held
        total_size += _key_size(load64(keys + 8 * i)) + _int_size(value)
    size[0] = total_size
    return count


cdef size_t _fold_floats(Totals self, const uint8_t* keys, const uint8_t* values, size_t count, int64_t* size) noexcept:
    cdef int64_t* totals = self.totals
    cdef uint64_t* seen = self.seen
    cdef Fold fold = self.fold
    cdef size_t i, place, mask = self.capacity - 1
    cdef int64_t known, total_size = size[0]
    cdef double value, held
    for i in range(count):
        if i + AHEAD < count:
            prefetch(totals + (load64(keys + 8 * (i + AHEAD)) & mask))
        place, value = load64(keys + 8 * i) & mask, bits_double(load64(values + 8 * i))
        known = _mark(seen, place)
        held = bits_double(totals[place] & known)
        if fold == SUM:
            held += value
        elif fold == MAX:
            held = value if value > held else held
        else:
            held = value if value < held else held
        totals[place] = (double_bits(held) & known) | (double_bits(value) & ~known)
        total_size += _key_size(load64(keys + 8 * i)) + 9
    size[0] = total_size
    return count
