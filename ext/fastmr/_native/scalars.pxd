from libc.stdint cimport uint8_t

from fastmr._native.buffer cimport Buffer


cdef int scalar_code(object kind) except -2
cdef int write_scalar(Buffer* out, int code, object value) except -1
cdef object read_scalar(uint8_t tag, const uint8_t* data, size_t size)
