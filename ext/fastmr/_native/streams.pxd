from libc.stdint cimport int64_t, uint8_t, uint32_t

from fastmr._native.buffer cimport Buffer, Record


cdef class Sink:
    cdef readonly int64_t records
    cdef readonly bint broken

    cdef int add(self, object key, object value) except -1
    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1
    cdef int put_counts(self, uint8_t tag, const uint8_t* data, const uint32_t* bounds, size_t count) except -1
    cdef int put_numbers(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) except -1
    cdef int start_group(self, const uint8_t* encoded, size_t size, bint nested) except -1


cdef class StreamSink(Sink):
    cdef object stream
    cdef Buffer out

    cdef int flush(self) except -1


cdef class Source:
    cdef readonly object key, value
    cdef readonly int64_t records, consumed

    cdef int advance(self) except -1
    cdef int pour(self, Sink sink) except -1


cdef class Run:
    cdef Record record

    cdef int advance(self) except -1


cpdef int emit(object pairs, Sink sink) except -1
cdef Py_ssize_t read_into(object stream, uint8_t* to, size_t size) except -1
cdef int write_all(object stream, const uint8_t* data, size_t size) except -1
