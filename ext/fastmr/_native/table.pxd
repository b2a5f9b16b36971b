cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

from fastmr._native.buffer cimport Buffer, Record
from fastmr._native.combiner cimport Combiner, Fold
from fastmr._native.spiller cimport Spiller


cdef enum:
    BATCH = 256
    IN_PLACE = 0x7FFFFFFF


cdef struct Pending:  # a pair that waits for its batch
    uint64_t head, neck  # the key's first 16 bytes; unless it is IN_PLACE, the table sets them
    uint8_t[16] value
    uint32_t start  # of key | spelling, if any | value, if any, in a buffer; or IN_PLACE, if all is in this struct
    uint32_t key_size, spelling_size, value_size
    uint32_t hash
    uint32_t guess  # the place of what is probably its group, or 0


ctypedef uint32_t Slot  # 0 if free; else a group's place in units of 16 bytes, and then the top byte of its hash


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
    cdef Py_ssize_t absorb(self, const uint8_t* base, Pending* pairs, Py_ssize_t count) except -1
    cdef int insert(self, Slot* slot, const uint8_t* base, const Pending* pair) except -1
    cdef void grow(self) noexcept
    cdef int extend(self, Group* group, const uint8_t* value, size_t size) except -1
    cdef Chain* new_chain(self, size_t capacity) noexcept
    cdef int view(self, Group* group, Record* record) except -1
    cdef int relieve(self, Group* group) except -1
    cdef int flush(self) except -1


cdef inline const uint8_t* key_of(const Pending* pair, const uint8_t* base) noexcept:
    return <const uint8_t*>&pair.head if pair.start == IN_PLACE else base + pair.start


cdef inline const uint8_t* values_of(const Pending* pair, const uint8_t* base) noexcept:
    """With the spelling."""
    return <const uint8_t*>pair.value if pair.start == IN_PLACE else base + pair.start + pair.key_size
