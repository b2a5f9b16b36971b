"""Writes the records of one key in a form that does not depend on where they were cut before.

The values are joined, combined again if there is a combiner, and cut anew: a record takes as many as fit in
FULL_RECORD, and at least one. Only the first record's spelling is kept. So a map's output, and with it its digest, is
the same with any memory, unless its combiner gives another result when it is applied in other steps.
"""

cimport cython
from libc.stdint cimport uint8_t
from libc.stdlib cimport free
from libc.string cimport memmove

from fastmr._native.buffer cimport Record, append
from fastmr._native.combiner cimport Combiner
from fastmr._native.runfile cimport RunWriter
from fastmr._native.values cimport VALUE_SPELLING, Cursor, skip_value


cdef inline Py_ssize_t _spelling_size(const Record* record) except -1:
    cdef Cursor cursor = Cursor(record.values + 1, record.values + record.values_size)
    if record.values_size == 0 or record.values[0] != VALUE_SPELLING:
        return 0
    skip_value(&cursor)
    return cursor.at - record.values


@cython.final
cdef class Joiner:
    """Takes `begin`, any number of `extend`, and `end`, for each key. It copies what it needs of a record."""

    def __init__(self, RunWriter writer not None, Combiner combiner=None):
        self.writer, self.combiner = writer, combiner

    def __dealloc__(self):
        free(self.key.data)
        free(self.values.data)
        free(self.combined.data)

    cdef int begin(self, const Record* record) except -1:
        self.key.size = self.values.size = self.count = 0
        self.spelling_size = _spelling_size(record)
        self.combining, self.mixed = self.combiner is not None, False
        self.wanted = record.count == 0  # as `sort_values` announces a key
        append(&self.key, record.key, record.key_size)
        return self.take(record.values, record.values_size, record.count)

    cdef int extend(self, const Record* record) except -1:
        cdef size_t skipped = _spelling_size(record)
        self.mixed = True
        return self.take(record.values + skipped, record.values_size - skipped, record.count)

    cdef int end(self) except -1:
        if self.combining and self.mixed and self.count > 1:
            self.combine()
            self.cut()
        return self.write(self.values.data, self.values.size, self.count) if self.count or self.wanted else 0

    cdef int take(self, const uint8_t* values, size_t size, size_t count) except -1:
        if count == 1 and size > FULL_RECORD and (self.count or self.values.size == 0):  # too large to copy
            if self.count:
                self.end()
            self.values.size = self.count = self.spelling_size = 0
            self.combining = self.wanted = False
            return self.write(values, size, 1)
        append(&self.values, values, size)
        self.count += count
        if self.values.size > FULL_RECORD and self.combining and self.mixed and self.count > 1:
            self.combine()
            self.combining = self.values.size <= FULL_RECORD // 2
        return self.cut()

    cdef int combine(self) except -1:
        cdef Record record = Record(self.key.data, self.key.size, self.values.data, self.values.size, self.count)
        self.combined.size = 0
        append(&self.combined, self.values.data, self.spelling_size)
        self.count = self.combiner.combine(&record, &self.combined)
        self.values, self.combined = self.combined, self.values
        self.mixed = self.wanted = False
        return 0

    cdef int cut(self) except -1:
        """Write the records that are full."""
        cdef const uint8_t* start = self.values.data
        cdef Cursor cursor = Cursor(start + self.spelling_size, start + self.values.size)
        cdef const uint8_t* end
        cdef size_t count
        while cursor.end - start > FULL_RECORD and self.count > 1:
            if self.spelling_size == 0 and <size_t>(cursor.end - start) == self.count:  # a byte each
                end, count = start + FULL_RECORD, FULL_RECORD
            else:
                skip_value(&cursor)
                end, count = cursor.at, 1
                while skip_value(&cursor) == 0 and cursor.at - start <= FULL_RECORD:
                    end, count = cursor.at, count + 1
            self.write(start, end - start, count)
            start = cursor.at = end
            self.count -= count
            self.spelling_size = self.combining = self.wanted = 0
        if start != self.values.data:
            self.values.size = cursor.end - start
            memmove(self.values.data, start, self.values.size)
        return 0

    cdef int write(self, const uint8_t* values, size_t size, size_t count) except -1:
        cdef Record record = Record(self.key.data, self.key.size, values, size, count)
        return self.writer.add(&record)
