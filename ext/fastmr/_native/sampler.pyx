"""Keeps a uniform sample of the keys that pass through it: reservoir sampling with a seeded generator."""

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport Buffer, append, append_byte, multiply_fold, new_bytes
from fastmr._native.keys cimport write_key
from fastmr._native.streams cimport Sink


cdef enum:
    KEPT_BYTES = 1024  # of a key; any start of a key serves as a boundary


@cython.final
cdef class Sampler(Sink):
    cdef readonly list keys
    cdef size_t size
    cdef uint64_t state
    cdef bint nested
    cdef Buffer key

    def __init__(self, size_t size, uint64_t seed, bint nested):
        self.keys, self.size, self.state, self.nested = [], size, seed << 32, nested

    def __dealloc__(self):
        free(self.key.data)

    cdef int add(self, object key, object value) except -1:
        self.key.size = 0
        write_key(&self.key, key, self.nested)
        return self.offer()

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        if self.nested:
            return Sink.put(self, tag, rest, rest_size, value, size)
        self.key.size = 0
        append_byte(&self.key, tag)
        append(&self.key, rest, rest_size)
        return self.offer()

    cdef int offer(self) except -1:
        self.records += 1
        self.state += 0x9E3779B97F4A7C15ULL
        cdef uint64_t place = multiply_fold(self.state, self.state ^ 0xD6E8FEB86659FD93ULL) % <uint64_t>self.records
        if <size_t>len(self.keys) < self.size:
            place = len(self.keys)
            self.keys.append(None)
        if place < self.size:
            self.keys[place] = new_bytes(self.key.data, min(self.key.size, <size_t>KEPT_BYTES))
        return 0
