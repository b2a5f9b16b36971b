from libc.stdint cimport uint8_t


cdef class HeavyKeys:
    cdef size_t least_size, least_count
    cdef list by_size, by_count
    cdef bint nested

    cdef int keep(self, const uint8_t* key, size_t key_size, size_t size, size_t count) except -1


cdef inline int offer(HeavyKeys heavy, const uint8_t* key, size_t key_size, size_t size, size_t count) except -1:
    """Note that this key, offered once, has `count` values in `size` bytes."""
    return heavy.keep(key, key_size, size, count) if size > heavy.least_size or count > heavy.least_count else 0
