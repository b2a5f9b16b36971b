"""Runs a combiner on the encoded values of one key."""

cimport cython
from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport Buffer, Record, compare
from fastmr._native.classes cimport Pickling
from fastmr._native.keys cimport read_key, write_key
from fastmr._native.streams cimport Sink, emit
from fastmr._native.values cimport VALUE_SPELLING, Cursor, read_value, skip_value, write_value

import builtins
import operator
from functools import partial, reduce

from fastmr._native.heavy import describe
from fastmr.errors import UsageError


cdef int _fold_numbers(Fold fold, Cursor cursor, Buffer* out) except -1:
    """Returns 0, and writes nothing, if Python is needed."""
    cdef uint32_t state = INT
    cdef int64_t total = 0
    if cursor.at[0] == VALUE_SPELLING:
        cursor.at += 1
        skip_value(&cursor)
    cdef int size = start_total(&state, &total, cursor.at)
    while size and cursor.at + size < cursor.end:
        cursor.at += size
        size = fold_into(fold, &state, &total, cursor.at)
    return size > 0 and write_total(out, state, total) == 0


@cython.final
cdef class Combiner(Sink):
    """`function` is a user's combiner, the built-in `sum`, `min` or `max`, or `operator.add`: a sum with no zero."""

    def __init__(self, function, dumps):
        self.function, self.dumps = function, Pickling(dumps)
        if function is builtins.sum:
            self.fold = SUM
        elif function is operator.add:
            self.fold, self.function = SUM, partial(reduce, function)
        elif function is builtins.min or function is builtins.max:
            self.fold = MIN if function is builtins.min else MAX

    def __dealloc__(self):
        free(self.other_key.data)

    cdef Py_ssize_t combine(self, const Record* record, Buffer* out) except -1:
        """Append the combined values to `out`, and return their number."""
        cdef Cursor cursor = Cursor(record.values, record.values + record.values_size)
        cdef size_t _i
        if self.fold != NO_FOLD and _fold_numbers(self.fold, cursor, out):
            return 1
        if cursor.at[0] == VALUE_SPELLING:
            cursor.at += 1
            self.key = read_value(&cursor)
        else:
            self.key = read_key(record.key, record.key_size, False)
        values = [read_value(&cursor) for _i in range(record.count)]
        self.record, self.out, self.records = record, out, 0
        if self.fold == NO_FOLD:
            emit(self.function(self.key, iter(values)), self)
            return self.records
        # `min` and `max` keep a NaN only if it comes first of all, which is not known here. So keep it and the rest.
        if self.fold != SUM and values[0] != values[0]:
            self.add(self.key, values[0])
            values = [value for value in values if value == value]
        if values:
            self.add(self.key, self.function(values))
        return self.records

    cdef int add(self, object key, object value) except -1:
        if key is not self.key:
            self.other_key.size = 0
            write_key(&self.other_key, key, False)
            if compare(self.other_key.data, self.other_key.size, self.record.key, self.record.key_size) and (
                key != self.key  # as it is for a key that was `Descending`
            ):
                raise UsageError(f"a combiner may not change the key, but {describe(self.key)} became {describe(key)}")
        write_value(self.out, value, self.dumps)
        self.records += 1
        return 0
