from libc.stdint cimport uint8_t, uint32_t, uint64_t


cdef struct Entry:
    uint64_t prefix  # seven key bytes, then how many bytes the key has from there on, up to 8
    uint32_t offset  # of the record in the arena
    uint32_t mark  # before sorting the partition; afterwards REPEAT if the key equals the one before


cdef extern from *:
    const uint32_t REPEAT "0xFFFFFFFFu"


cdef int sort_entries(Entry* entries, Entry* spare, size_t count, const uint8_t* arena, bint in_spare) except -1
