from libc.stdint cimport uint8_t


cdef class HeavyKeys:
    cdef size_t threshold
    cdef list heap
    cdef bint nested

    cdef int keep(self, const uint8_t* key, size_t key_size, size_t size) except -1


cdef inline int offer(HeavyKeys heavy, const uint8_t* key, size_t key_size, size_t size) except -1:
    """Note that this key, offered once, has `size` bytes of values."""
    return heavy.keep(key, key_size, size) if size > heavy.threshold else 0
