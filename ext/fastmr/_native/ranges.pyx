"""Divides a partition by key, and puts the output of its pieces together again.

A cut is an encoded key without the value that `nested` keys carry, so no key's records lie on both sides of one.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t

from fastmr._native.buffer cimport Record, compare, new_bytes
from fastmr._native.keys cimport nested_size, read_key
from fastmr._native.streams cimport Run, Sink
from fastmr._native.values cimport VALUE_IN_KEY, Cursor, read_value


@cython.final
cdef class KeyRange(Run):
    """The records of a sorted run from the key `low` up to, but without, `high`. An empty `high` is no limit."""

    cdef Run run
    cdef bytes low, high
    cdef bint reached

    def __init__(self, Run run not None, bytes low not None, bytes high not None):
        self.run, self.low, self.high = run, low, high

    cdef int advance(self) except -1:
        cdef Record* record = &self.run.record
        while self.run.advance():
            if self.reached or _compare(record, self.low) >= 0:
                self.reached, self.record = True, record[0]
                return len(self.high) == 0 or _compare(record, self.high) < 0
        return 0


cdef inline int _compare(const Record* record, bytes key) noexcept:
    return compare(record.key, record.key_size, <const uint8_t*><const char*>key, len(key))


def sample_keys(Run run not None, int64_t every, int64_t first, bint nested):
    """The key at byte `first` of the run's records, and at each `every` bytes after it."""
    cdef Record* record = &run.record
    cdef int64_t ahead = first
    keys = []
    while run.advance():
        ahead -= 3 + record.key_size + record.values_size
        while ahead < 0:
            keys.append(new_bytes(record.key, nested_size(record.key, record.key_size) if nested else record.key_size))
            ahead += every
    return keys


def replay(Run pairs not None, Sink sink not None, bint nested):
    """Give `sink` what a `PairsWriter` was given, each pair in the group that it came from."""
    cdef Record* record = &pairs.record
    cdef Cursor cursor
    while pairs.advance():
        cursor = Cursor(record.values, record.values + record.values_size)
        sink.start_group(record.key, record.key_size, nested)
        if cursor.at[0] == VALUE_IN_KEY:
            cursor.at += 1
            key = read_key(record.key, record.key_size, False)
        else:
            key = read_value(&cursor)
        sink.add(key, read_value(&cursor))
