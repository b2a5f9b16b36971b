"""Gathers a run's records into batches of whole groups, still encoded, for a `batch_reducer`.

Where a batch ends depends only on the keys and values, and not on how spills and merges cut them into records.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcmp

from fastmr._native.buffer cimport Buffer, Record, append, append_byte, compare, new_bytes, reserve, unlikely
from fastmr._native.heavy cimport HeavyKeys, offer
from fastmr._native.keys cimport KEY_BYTES, KEY_STR, nested_size, write_key, write_string
from fastmr._native.partition cimport Partitioner
from fastmr._native.recode cimport recode
from fastmr._native.streams cimport Run, Sink
from fastmr._native.values cimport VALUE_IN_KEY, VALUE_SPELLING, Cursor, skip_value

from fastmr._native.cells import Cells
from fastmr._native.keys import decode_key
from fastmr._native.loops import AUDITED_KEYS, wavering
from fastmr.errors import UsageError


cdef enum:
    WORD = 8  # what a value weighs beyond its bytes, since the smallest takes that much in a column


cdef struct Start:  # of a group, in each of the batch's buffers
    size_t encoded, key, values


cdef object _cells(Buffer* buffer, size_t start, size_t end, Py_ssize_t count):
    return Cells(PyMemoryView_FromMemory(<char*>buffer.data + start, end - start, PyBUF_READ), count)


@cython.final
cdef class GroupBatches:
    """`advance` gathers groups until they weigh `target`. It stops short at a group that weighs more than `limit`.

    That group is then the batch's last, `overflowing` is set, and only `replay` can give all of its values.
    `nested`, `heavy` and `audit` are as for `Groups`.
    """

    cdef Run run
    cdef HeavyKeys heavy
    cdef Partitioner audit
    cdef object dumps
    cdef bint nested, started, ended
    cdef int64_t partition
    cdef size_t target, limit
    cdef size_t stored  # bytes of the last group's records
    cdef int64_t earlier_bytes, earlier_values  # of the groups before it
    cdef Buffer encoded  # the keys, as records have them
    cdef Buffer spelled  # the keys, as values
    cdef Buffer joined  # the values
    cdef Buffer starts  # a Start for each group, and one for the end
    cdef Buffer counts  # as an int32, how many values come before each of those
    cdef int32_t count
    cdef readonly Py_ssize_t size
    cdef readonly bint overflowing
    cdef readonly int64_t keys, values
    cdef readonly int64_t passed_bytes, passed_values  # of the batches before this one

    def __init__(
        self,
        Run run not None,
        HeavyKeys heavy not None,
        bint nested,
        Partitioner audit,
        int64_t partition,
        *,
        dumps,
        size_t target,
        size_t limit,
    ):
        self.run, self.heavy, self.nested, self.audit, self.partition = run, heavy, nested, audit, partition
        self.dumps, self.target, self.limit = dumps, target, limit
        reserve(&self.joined, 1)

    def __dealloc__(self):
        free(self.encoded.data)
        free(self.spelled.data)
        free(self.joined.data)
        free(self.starts.data)
        free(self.counts.data)

    cdef inline Start* start(self, Py_ssize_t group) noexcept:
        return <Start*>self.starts.data + group

    cdef inline int32_t before(self, Py_ssize_t group) noexcept:
        return (<int32_t*>self.counts.data)[group]

    cdef inline size_t weight(self) noexcept:
        return self.joined.size + WORD * <size_t>self.count

    def advance(self):
        """Gather the next batch, or return False."""
        cdef size_t most
        while self.overflowing and self.refill():  # the reducer left these unread
            pass
        self.passed_bytes, self.passed_values = self.earlier_bytes, self.values
        if not self.started:
            self.started, self.ended = True, not self.run.advance()
        self.encoded.size = self.spelled.size = self.joined.size = self.starts.size = self.counts.size = 0
        self.count = self.size = 0
        self.overflowing = False
        self.mark()
        while not (self.ended or self.overflowing) and self.weight() + self.spelled.size < self.target:
            most = self.weight() + self.limit
            self.open_group()
            while not self.overflowing and self.take_record():
                self.overflowing = self.weight() > most
            self.mark()
        return self.size > 0

    cdef int mark(self) except -1:
        (<Start*>reserve(&self.starts, sizeof(Start)))[0] = Start(
            self.encoded.size, self.spelled.size, self.joined.size
        )
        (<int32_t*>reserve(&self.counts, 4))[0] = self.count
        self.starts.size += sizeof(Start)
        self.counts.size += 4
        return 0

    cdef int open_group(self) except -1:
        cdef Record* record = &self.run.record
        cdef size_t size = nested_size(record.key, record.key_size) if self.nested else record.key_size
        cdef const uint8_t* values = _past_spelling(record)
        append(&self.encoded, record.key, size)
        if values == record.values:
            recode(&self.spelled, record.key, size, self.nested, self.dumps)
        else:
            append(&self.spelled, record.values + 1, values - record.values - 1)
        self.size += 1
        self.keys += 1
        if unlikely(self.audit is not None) and self.keys <= AUDITED_KEYS and self.audit.of(record) != self.partition:
            raise wavering(decode_key(new_bytes(record.key, size), self.nested))
        return 0

    cdef inline int take_record(self) except -1:
        """Add the values of the run's record and move on, or return 0 if it is not of the last group."""
        cdef Record* record = &self.run.record
        cdef const uint8_t* key = self.encoded.data + self.start(self.size - 1).encoded
        cdef size_t size = self.encoded.data + self.encoded.size - key
        cdef bint longer = self.nested and record.count > 0  # there, a group opens with a record that has no value
        if self.ended or (record.key_size < size if longer else record.key_size != size) or (
            memcmp(record.key, key, size)
        ):
            offer(self.heavy, key, size, self.stored, self.values - self.earlier_values)
            self.earlier_bytes += self.stored
            self.stored, self.earlier_values = 0, self.values
            return 0
        cdef Cursor cursor = Cursor(_past_spelling(record), record.values + record.values_size)
        cdef const uint8_t* value
        if not self.nested:
            append(&self.joined, cursor.at, cursor.end - cursor.at)
        while self.nested and cursor.at < cursor.end:
            value = cursor.at
            if value[0] == VALUE_IN_KEY:
                cursor.at += 1
                recode(&self.joined, record.key + size, record.key_size - size, True, self.dumps)
            else:
                skip_value(&cursor)
                append(&self.joined, value, cursor.at - value)
        self.count += record.count
        self.values += record.count
        self.stored += 3 + record.key_size + record.values_size
        self.ended = not self.run.advance()
        return 1

    cdef int refill(self) except -1:
        """Put the next values of the overflowing group in the place of the batch's, or return 0."""
        self.joined.size = self.count = 0
        self.overflowing = self.take_record()
        return self.overflowing

    cdef int check(self, Py_ssize_t start, Py_ssize_t end) except -1:
        if not 0 <= start < end <= self.size:
            raise IndexError("no such groups in the batch")
        return 0

    def key_cells(self, Py_ssize_t start, Py_ssize_t end):
        self.check(start, end)
        return _cells(&self.spelled, self.start(start).key, self.start(end).key, end - start)

    def value_cells(self, Py_ssize_t start, Py_ssize_t end):
        """As 32-bit ints, how many values come before each of these groups and before their end; and the values."""
        cdef Py_ssize_t group
        self.check(start, end)
        offsets = bytearray(4 * (end - start + 1))
        for group in range(start, end + 1):
            (<int32_t*><char*>offsets)[group - start] = self.before(group) - self.before(start)
        count = self.before(end) - self.before(start)
        return offsets, _cells(&self.joined, self.start(start).values, self.start(end).values, count)

    def replay(self, Py_ssize_t start, Py_ssize_t end):
        """These groups as a run, for the plain reducer. Once an overflowing group is read, the others are gone."""
        self.check(start, end)
        cdef Replay replay = Replay.__new__(Replay)
        replay.batches, replay.group, replay.end = self, start, end
        return replay

    def tracking(self, Py_ssize_t start, Py_ssize_t end, Sink sink not None):
        """`sink`, told for each pair which of these groups it comes from."""
        self.check(start, end)
        cdef Tracking tracking = Tracking.__new__(Tracking)
        tracking.batches, tracking.group, tracking.end, tracking.sink = self, start, end, sink
        tracking.announce()
        return tracking


cdef inline const uint8_t* _past_spelling(const Record* record) except NULL:
    cdef Cursor cursor = Cursor(record.values, record.values + record.values_size)
    if unlikely(record.values_size and record.values[0] == VALUE_SPELLING):
        cursor.at += 1
        skip_value(&cursor)
    return cursor.at


@cython.final
cdef class Replay(Run):
    """For each group, a record with the key's spelling, and then one or more with its values."""

    cdef GroupBatches batches
    cdef Py_ssize_t group, end
    cdef bint opened
    cdef Buffer spelling

    def __dealloc__(self):
        free(self.spelling.data)

    cdef int advance(self) except -1:
        cdef GroupBatches batches = self.batches
        cdef Start* start = batches.start(self.group)
        cdef Record* record = &self.record
        if self.group == self.end:
            if not (self.end == batches.size and batches.overflowing and batches.refill()):
                return 0
            record.values, record.values_size, record.count = batches.joined.data, batches.joined.size, batches.count
        elif self.opened:
            record.values, record.values_size = batches.joined.data + start.values, start[1].values - start.values
            record.count = batches.before(self.group + 1) - batches.before(self.group)
            self.group += 1
        else:
            self.spelling.size = 0
            append_byte(&self.spelling, VALUE_SPELLING)
            append(&self.spelling, batches.spelled.data + start.key, start[1].key - start.key)
            record.key, record.key_size = batches.encoded.data + start.encoded, start[1].encoded - start.encoded
            record.values, record.values_size, record.count = self.spelling.data, self.spelling.size, 0
        self.opened = not self.opened
        return 1


@cython.final
cdef class Tracking(Sink):
    """Takes a pair to come from the last group whose key is not above any key so far.

    That is exact for a reducer that keeps its keys, and for any other it still keeps the groups in order.
    """

    cdef GroupBatches batches
    cdef Py_ssize_t group, end
    cdef Sink sink
    cdef Buffer key

    def __dealloc__(self):
        free(self.key.data)

    cdef int announce(self) except -1:
        cdef Start* start = self.batches.start(self.group)
        return self.sink.start_group(
            self.batches.encoded.data + start.encoded, start[1].encoded - start.encoded, self.batches.nested
        )

    cdef int follow(self) except -1:
        cdef Py_ssize_t first = self.group
        cdef Start* start
        while self.group + 1 < self.end:
            start = self.batches.start(self.group + 1)
            if compare(
                self.batches.encoded.data + start.encoded,
                start[1].encoded - start.encoded,
                self.key.data,
                self.key.size,
            ) > 0:
                break
            self.group += 1
        return self.announce() if self.group != first else 0

    cdef int add(self, object key, object value) except -1:
        self.key.size = 0
        try:
            write_key(&self.key, key, self.batches.nested)
        except UsageError:  # what a reducer writes need not be fit to be a key
            pass
        else:
            self.follow()
        return self.sink.add(key, value)

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        if self.group + 1 < self.end:
            self.key.size = 0
            write_string(&self.key, tag, rest, rest_size, self.batches.nested and (tag == KEY_STR or tag == KEY_BYTES))
            self.follow()
        return self.sink.put(tag, rest, rest_size, value, size)
