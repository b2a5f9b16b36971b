"""Sinks that divide a task's pairs over several files: by size, and by the values of some columns."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastmr._native.buffer cimport Buffer, append, bytes_data, bytes_size
from fastmr._native.classes cimport Pickling
from fastmr._native.streams cimport Sink, StreamSink
from fastmr._native.values cimport Cursor, read_value, write_value

from datetime import date

from fastmr._native.pairs import pickler


cdef extern from "Python.h":
    char* PyByteArray_AS_STRING(object array)
    int PyByteArray_Resize(object array, Py_ssize_t size) except -1


@cython.final
cdef class RollingSink(Sink):
    """Passes pairs on, and calls `begin()` for the next (sink, file) when `file.size` has reached `limit`.

    With `plain`, the bytes that a sink has gathered will reach the file as they are, and so they count.
    """

    cdef object begin, file
    cdef Sink sink
    cdef int64_t limit
    cdef bint plain, counts_gathered, has_pairs, nested
    cdef Buffer group

    def __init__(self, begin, int64_t limit, bint plain):
        self.begin, self.limit, self.plain = begin, limit, plain
        self.roll()

    def __dealloc__(self):
        free(self.group.data)

    cdef int roll(self) except -1:
        self.broken = True
        self.sink, self.file = self.begin()
        self.broken = self.has_pairs = False
        self.counts_gathered = self.plain and isinstance(self.sink, StreamSink)
        return self.sink.start_group(self.group.data, self.group.size, self.nested) if self.group.size else 0

    cdef inline int make_room(self) except -1:
        cdef int64_t gathered = (<StreamSink>self.sink).out.size if self.counts_gathered else 0
        return self.roll() if self.has_pairs and <int64_t>self.file.size + gathered >= self.limit else 0

    cdef int start_group(self, const uint8_t* encoded, size_t size, bint nested) except -1:
        self.group.size, self.nested = 0, nested
        append(&self.group, encoded, size)
        return self.sink.start_group(encoded, size, nested)

    cdef int add(self, object key, object value) except -1:
        self.make_room()
        try:
            self.sink.add(key, value)
        finally:
            self.broken = self.sink.broken
        self.records, self.has_pairs = self.records + 1, True
        return 0

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        self.make_room()
        try:
            self.sink.put(tag, rest, rest_size, value, size)
        finally:
            self.broken = self.sink.broken
        self.records, self.has_pairs = self.records + 1, True
        return 0


@cython.final
cdef class PartitionSink(Sink):
    """Encodes each row, without its partition columns, into the bytearray that `bucket_for(their values)` gives.

    `row_of(key, value)` gives a list of cells or a dict of its own, and `places` are indexes or keys in that. After
    each `limit` bytes `spill()` empties the buckets. A row goes to `trial` first, if there is one, which may refuse it.
    """

    cdef object row_of, bucket_for, spill
    cdef list places, others
    cdef dict known
    cdef Sink trial
    cdef Pickling dumps
    cdef Buffer encoded
    cdef size_t held, limit
    cdef readonly dict lacking  # key -> the number of dicts without it

    def __init__(self, row_of, list places not None, bucket_for, spill, size_t limit, Sink trial):
        self.row_of, self.places, self.bucket_for, self.spill = row_of, places, bucket_for, spill
        self.limit, self.trial = limit, trial
        self.known, self.lacking, self.dumps = {}, {}, Pickling(pickler.get())

    def __dealloc__(self):
        free(self.encoded.data)

    cdef int add(self, object key, object value) except -1:
        row = self.row_of(key, value)
        if type(row) is dict:
            for place in self.places:
                if place not in <dict>row:
                    self.lacking[place] = self.lacking.get(place, 0) + 1
            labels = tuple([(<dict>row).pop(place, None) for place in self.places])
        else:
            if self.others is None:
                self.others = [place for place in range(len(row)) if place not in self.places]
            labels = tuple([row[place] for place in self.places])
            row = tuple([row[place] for place in self.others])
        if self.trial is not None:
            self.trial.add(None, row)
        self.encoded.size = 0
        write_value(&self.encoded, row, self.dumps)
        cdef bytearray bucket = self.bucket(labels)
        cdef Py_ssize_t used = len(bucket)
        self.broken = True
        PyByteArray_Resize(bucket, used + self.encoded.size)
        memcpy(PyByteArray_AS_STRING(bucket) + used, self.encoded.data, self.encoded.size)
        self.records += 1
        self.held += self.encoded.size
        if self.held >= self.limit:
            self.spill()
            self.held = 0
        self.broken = False
        return 0

    cdef bytearray bucket(self, tuple labels):
        for label in labels:  # Values of other types can be equal and spelled differently, as 1.0 and True are.
            if not (type(label) is str or type(label) is int or label is None or type(label) is date):
                return self.bucket_for(labels)
        found = self.known.get(labels)
        if found is None:
            found = self.known[labels] = self.bucket_for(labels)
        return found


def replay(bytes rows not None, Sink sink not None):
    """Give `sink` the rows that a bucket held, as values."""
    cdef Cursor cursor = Cursor(bytes_data(rows), bytes_data(rows) + bytes_size(rows))
    while cursor.at < cursor.end:
        sink.add(None, read_value(&cursor))
