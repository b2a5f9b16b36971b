"""Sorts the records of many tiny segments at once, which costs far less than merging them."""

cimport cython
from libc.stdint cimport uint8_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport (
    SLACK,
    Buffer,
    Record,
    bytes_data,
    bytes_size,
    load_prefix,
    prefetch,
    read_record,
    reserve,
)
from fastmr._native.classes cimport define
from fastmr._native.radix cimport Entry, sort_entries
from fastmr._native.streams cimport Run

from fastmr.errors import CorruptError


cdef enum:
    AHEAD = 8


@cython.final
cdef class Resorted(Run):
    """`records` come from blocks that have been checked, and end in SLACK zeros. Equal keys keep their order."""

    cdef bytes records
    cdef Buffer entries
    cdef size_t count, given, length

    def __init__(self, bytes records not None, size_t length, int source=-1):
        """`length` is what the segments took in their files."""
        cdef const uint8_t* start = bytes_data(records)
        cdef Py_ssize_t at = 0, size = <Py_ssize_t>bytes_size(records) - SLACK
        cdef Record record
        cdef set classes = set()
        self.records, self.length = records, length
        while at < size:
            read_record(start + at, &record)
            if <Py_ssize_t>(record.key_size + record.values_size) > start + size - record.key:
                raise CorruptError("a record overruns its block", source)
            if record.key_size | record.count == 0:
                define(record.values, record.values_size, classes)
            else:
                (<Entry*>reserve(&self.entries, sizeof(Entry)))[0] = Entry(
                    load_prefix(record.key, min(record.key_size, <size_t>7)) | min(record.key_size, <size_t>8), at, 0
                )
                self.entries.size += sizeof(Entry)
            at = record.values + record.values_size - start
        self.count = self.entries.size // sizeof(Entry)
        cdef Entry* spare = <Entry*>reserve(&self.entries, self.entries.size)
        sort_entries(<Entry*>self.entries.data, spare, self.count, start, False)

    def __dealloc__(self):
        free(self.entries.data)

    cdef int advance(self) except -1:
        if self.given == self.count:
            return 0
        cdef const Entry* entries = <Entry*>self.entries.data
        cdef const uint8_t* ahead = bytes_data(self.records) + entries[min(self.given + AHEAD, self.count - 1)].offset
        prefetch(ahead)
        prefetch(ahead + 64)
        read_record(bytes_data(self.records) + entries[self.given].offset, &self.record)
        self.given += 1
        return 1

    @property
    def consumed(self):
        return <object>self.length * self.given // self.count if self.count else self.length

    def close(self):
        pass
