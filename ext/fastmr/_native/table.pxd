cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastmr._native.buffer cimport Buffer, Record
from fastmr._native.combiner cimport Combiner, Fold
from fastmr._native.spiller cimport Spiller


cdef enum:
    BATCH = 512


cdef struct Pending:  # a pair waiting in a buffer as key | spelling, if any | value, if any
    uint32_t start, key_size, spelling_size, value_size
    uint64_t head, neck  # the table's notes: the key's first 16 bytes
    uint32_t hash, guess  # and the place of what is probably its group


cdef struct Slot:
    uint32_t hash
    uint32_t place  # of the group in the table's memory; 0 if free


cdef struct Group:
    uint32_t key_size
    uint32_t state
    int64_t number  # an int, a float's bits, or the place of a chain
    uint64_t head, neck  # the key starts here, and runs on past the struct


cdef struct Chain:  # followed by `capacity` bytes, of which `size` hold the spelling and `count` values
    uint32_t size, capacity, count, spelling_size


@cython.final
cdef class GroupTable:
    cdef Spiller spiller
    cdef Combiner combiner
    cdef Fold fold
    cdef uint8_t* memory
    cdef size_t size, first_group, groups_end, chains_start
    cdef Slot* slots
    cdef size_t mask, most_slots
    cdef size_t count, seen
    cdef uint64_t seed
    cdef Buffer scratch

    cdef void attach(self, uint8_t* memory, size_t size) noexcept
    cdef void clear(self, size_t slots) noexcept
    cdef inline uint32_t hash_of(self, const uint8_t* key, size_t size, uint64_t head, uint64_t neck) noexcept
    cdef Py_ssize_t absorb(self, const uint8_t* base, Pending* pairs, Py_ssize_t count) except -1
    cdef int insert(self, Slot* slot, const uint8_t* key, const Pending* pair) except -1
    cdef void grow(self) noexcept
    cdef int extend(self, Group* group, const uint8_t* value, size_t size) except -1
    cdef Chain* new_chain(self, size_t capacity) noexcept
    cdef int view(self, Group* group, Record* record) except -1
    cdef int relieve(self, Group* group) except -1
    cdef int flush(self) except -1
