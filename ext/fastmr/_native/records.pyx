"""Splits a byte range of a stream into records of one size."""

cimport cython
from libc.stdint cimport INT64_MAX, int64_t, uint8_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport Buffer, new_bytes, reserve
from fastmr._native.keys cimport KEY_BYTES
from fastmr._native.streams cimport Sink, Source, read_into
from fastmr._native.values cimport VALUE_BYTES, write_sized

from fastmr.errors import InputError


cdef enum:
    READ_SIZE = 256 * 1024


@cython.final
cdef class FixedRecords(Source):
    """(first `key_size` bytes, the rest). Owns `stream`, which is at its start, and closes it."""

    cdef object stream, name
    cdef int64_t start, end
    cdef size_t size, key_size, at
    cdef Buffer block, encoded

    def __init__(self, stream, name, int64_t start, end, size_t size, size_t key_size):
        if size == 0 or key_size > size:
            raise ValueError("a record must have a size, and hold its key")
        self.stream, self.name, self.size, self.key_size = stream, name, size, key_size
        self.start, self.end = start, INT64_MAX if end is None else end
        if start:
            stream.seek(start)

    def __dealloc__(self):
        free(self.block.data)
        free(self.encoded.data)

    cdef int next_block(self) except -1:
        cdef int64_t position = self.start + self.consumed
        cdef size_t size = min(<int64_t>(max(READ_SIZE // self.size, 1) * self.size), self.end - position)
        self.at = self.block.size = 0
        size = read_into(self.stream, reserve(&self.block, size), size)
        if size % self.size:
            raise InputError(
                f"{self.name}: the last record, at offset {position + size - size % self.size}, has only "
                f"{size % self.size} of {self.size} bytes. Is the file cut short, or the record size wrong?"
            )
        self.block.size = size
        self.consumed += size
        if size == 0:
            self.end = position
            self.close()
        return size > 0

    cdef int advance(self) except -1:
        if self.at == self.block.size and not self.next_block():
            return 0
        cdef const uint8_t* record = self.block.data + self.at
        self.key = new_bytes(record, self.key_size)
        self.value = new_bytes(record + self.key_size, self.size - self.key_size)
        self.at += self.size
        self.records += 1
        return 1

    cdef int pour(self, Sink sink) except -1:
        cdef const uint8_t* record
        while self.at < self.block.size or self.next_block():
            record = self.block.data + self.at
            self.at += self.size
            self.records += 1
            self.encoded.size = 0
            write_sized(&self.encoded, VALUE_BYTES, record + self.key_size, self.size - self.key_size)
            sink.put(KEY_BYTES, record, self.key_size, self.encoded.data, self.encoded.size)
        return 0

    @property
    def offset(self):
        """Of the latest record."""
        return self.start + self.consumed - self.block.size + self.at - self.size

    def close(self):
        self.stream.close()
