cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

from fastmr._native.buffer cimport MAX_HEADER, SLACK, Record
from fastmr._native.heavy cimport HeavyKeys
from fastmr._native.joiner cimport Joiner
from fastmr._native.partition cimport Partitioner
from fastmr._native.radix cimport Entry


@cython.final
cdef class Arena:
    cdef uint8_t* data
    cdef readonly size_t size


@cython.final
cdef class SortBuffer:
    cdef Arena arena
    cdef Partitioner partitioner
    cdef uint8_t* next_record
    cdef Entry* entries
    cdef Entry* ordered  # from `sort` until `write`
    cdef size_t count

    cdef bint resize(self, size_t size) noexcept
    cdef int add(self, const Record* record) except -1
    cdef list sort(self)
    cdef int write(self, list ends, Joiner joiner, HeavyKeys heavy) except -1
    cdef size_t first_from(self, bytes key, size_t low) noexcept
    cdef int write_range(self, size_t start, size_t end, Joiner joiner, HeavyKeys heavy) except -1


cdef inline size_t room_for(size_t size) noexcept:
    """The room that a record with `size` bytes of key and values needs in an empty buffer."""
    return size + MAX_HEADER + 2 * sizeof(Entry) + 2 * SLACK


cdef inline bint has_room(SortBuffer buffer, size_t size) noexcept:
    return room_for(size) + buffer.count * sizeof(Entry) <= <size_t>(<uint8_t*>buffer.entries - buffer.next_record)


cdef inline void register(
    SortBuffer buffer, uint8_t* end, uint64_t head, size_t key_size, uint32_t partition
) noexcept:
    """Take in the record written from `next_record` to `end`. `head` is its key's first seven bytes."""
    buffer.entries -= 1
    buffer.entries[0] = Entry(head | min(key_size, <size_t>8), buffer.next_record - buffer.arena.data, partition)
    buffer.next_record = end
    buffer.count += 1
