from libc.stdint cimport int64_t, uint8_t

from fastmr._native.buffer cimport Buffer


cpdef bytes to_json(object thing)
cdef int _write_decimal(Buffer* out, int64_t number) except -1
cdef int _write_escaped(Buffer* out, const uint8_t* data, size_t size, bint tabs) except -1
