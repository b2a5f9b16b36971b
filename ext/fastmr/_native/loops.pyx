"""The loops that feed user functions: the mapper with records, and the reducer with each key's values."""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free
from libc.string cimport memcmp
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from fastmr._native.buffer cimport Buffer, Record, add_overflows, append, likely, load_prefix, new_bytes, unlikely
from fastmr._native.guard cimport Guard, enter, leave
from fastmr._native.heavy cimport HeavyKeys, offer
from fastmr._native.keys cimport KEY_MORE, nested_size, read_key
from fastmr._native.partition cimport Partitioner
from fastmr._native.streams cimport Run, Sink, Source, emit
from fastmr._native.values cimport VALUE_IN_KEY, VALUE_SMALL, VALUE_SPELLING, Cursor, peek_int, read_value, skip_value

import builtins

from fastmr._native.heavy import describe
from fastmr.errors import UsageError


cdef enum:
    TIMED_EVERY = 251
    AUDITED = 100  # keys

AUDITED_KEYS = AUDITED


def wavering(key):
    return UsageError(
        f"the partitioner sent the key {describe(key)} here, and now sends it elsewhere. It must "
        "give the same answer in every process: use fastmr.hash_key, not hash() or random numbers"
    )


def pour(Source source not None, Sink sink not None):
    """The identity mapper, for when no record can fail by itself."""
    source.pour(sink)


def map_records(Source source not None, mapper, Sink sink not None, Guard guard not None):
    """`mapper` None is the identity."""
    while source.advance():
        key, value = source.key, source.value
        if not enter(guard):
            guard.on_error(key, value, None)
            continue
        try:
            if mapper is None:
                sink.add(key, value)
            else:
                emit(mapper(key, value), sink)
        except BaseException as error:
            guard.on_error(key, value, error)
        finally:
            leave(guard)


@cython.final
cdef class Groups:
    """A run's records, key by key. With `nested`, a record's key is the key and then the value that orders it.

    A value that cannot be decoded is kept in `failure`, so that a reducer which swallows the error gains nothing.
    `audit`, a user's partitioner, is asked again about the first keys, since one that wavers would split groups.
    """

    cdef Run run
    cdef HeavyKeys heavy
    cdef bint nested
    cdef Partitioner audit
    cdef int64_t partition
    cdef Buffer key
    cdef Cursor cursor  # over the values of the run's record
    cdef bint ahead  # the run's record, if it has one, starts the next group
    cdef bint ended
    cdef size_t size
    cdef int64_t earlier_bytes, earlier_values  # of the groups before this one
    cdef int countdown
    cdef readonly double seconds  # spent merging, by estimate
    cdef readonly object failure
    cdef readonly int64_t keys, values

    def __init__(
        self, Run run not None, HeavyKeys heavy not None, bint nested, Partitioner audit=None, int64_t partition=0
    ):
        self.run, self.heavy, self.nested, self.audit, self.partition = run, heavy, nested, audit, partition

    def __dealloc__(self):
        free(self.key.data)

    @property
    def passed_bytes(self):
        """Of the records, as they are stored, up to the next value that the reducer will take."""
        return self.earlier_bytes + self.size - (self.cursor.end - self.cursor.at)

    @property
    def passed_values(self):
        """Within a record, it goes by the share of the bytes."""
        cdef double left = self.cursor.end - self.cursor.at
        if left <= 0:
            return self.values
        return self.values - <int64_t>(left / self.run.record.values_size * self.run.record.count + 0.5)

    def current(self):
        """The encoded key of the group, and the bytes and the values that it has had so far. None if there is none."""
        if self.key.size:
            return new_bytes(self.key.data, self.key.size), self.size, self.values - self.earlier_values

    cdef inline int next_record(self) except -1:
        """Move to the group's next record, or return 0."""
        cdef Record* record = &self.run.record
        if self.ahead:
            return 0
        self.cursor.at = self.cursor.end
        self.countdown -= 1
        self.ended = not (self.run.advance() if likely(self.countdown > 0) else _timed_advance(self))
        self.ahead = self.ended or not self.holds(record)
        if self.ahead:
            return 0
        self.open(record)
        if self.is_spelled():
            self.cursor.at += 1
            skip_value(&self.cursor)
        return 1

    cdef inline bint holds(self, const Record* record) noexcept:
        cdef int64_t size = self.key.size
        if size == 0 or (record.key_size < size if self.nested else record.key_size != size):
            return False
        if record.key_size > size and record.key[size] == KEY_MORE:
            return False
        if (load_prefix(record.key, size) ^ load_prefix(self.key.data, size)) | (
            load_prefix(record.key + 8, size - 8) ^ load_prefix(self.key.data + 8, size - 8)
        ):
            return False
        return size <= 16 or memcmp(record.key + 16, self.key.data + 16, size - 16) == 0

    cdef inline void open(self, const Record* record) noexcept:
        self.cursor = Cursor(record.values, record.values + record.values_size)
        self.values += record.count
        self.size += 3 + record.key_size + record.values_size  # as stored, to compare with a segment's size

    cdef inline int next_group(self) except -1:
        """Pass what is left of this group. The cursor then stands at the next one's spelling, if it has one."""
        cdef Record* record = &self.run.record
        while self.next_record():
            pass
        offer(self.heavy, self.key.data, self.key.size, self.size, self.values - self.earlier_values)
        self.earlier_bytes += self.size
        self.earlier_values = self.values
        self.size = self.key.size = 0
        if self.ended:
            return 0
        append(&self.key, record.key, nested_size(record.key, record.key_size) if self.nested else record.key_size)
        self.open(record)
        self.ahead = False
        self.keys += 1
        if unlikely(self.keys <= AUDITED and self.audit is not None) and self.audit.of(record) != self.partition:
            raise wavering(self.take_key())
        return 1

    cdef inline bint is_spelled(self) noexcept:
        return self.cursor.at < self.cursor.end and self.cursor.at[0] == VALUE_SPELLING

    cdef object take_key(self):
        if not self.is_spelled():
            return read_key(self.key.data, self.key.size, self.nested)
        self.cursor.at += 1
        return read_value(&self.cursor)

    cdef inline int has_value(self) except -1:
        while self.cursor.at == self.cursor.end:
            if not self.next_record():
                return 0
        return 1

    cdef inline object take_value(self):
        cdef int number
        cdef Record* record = &self.run.record
        if self.cursor.at[0] >= VALUE_SMALL:
            number = self.cursor.at[0] - VALUE_SMALL
            self.cursor.at += 1
            return number
        if unlikely(self.cursor.at[0] == VALUE_IN_KEY):
            self.cursor.at += 1
            return read_key(record.key + self.key.size, record.key_size - self.key.size, True)
        try:
            return read_value(&self.cursor)
        except BaseException as error:
            self.cursor.at, self.failure = self.cursor.end, error
            raise


cdef int _timed_advance(Groups groups) except -1:
    """Time one step in many, less the time of reading the clock. The first, which opens every run, counts once."""
    cdef double before = _now(), start = _now()
    cdef int result = groups.run.advance()
    groups.seconds += max(0.0, _now() - start - (start - before)) * (TIMED_EVERY if groups.keys else 1)
    groups.countdown = TIMED_EVERY
    return result


cdef inline double _now() noexcept:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return now.tv_sec + 1e-9 * now.tv_nsec


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Values:
    """One key's values, once, while its reducer runs."""

    cdef Groups groups
    cdef bint exhausted

    def __iter__(self):
        return self

    def __next__(self):
        if likely(self.groups is not None):
            if self.groups.has_value():
                return self.groups.take_value()
            self.exhausted = True
        elif not self.exhausted:
            raise UsageError("a key's values were read after its reducer had finished; keep list(values) instead")
        raise StopIteration

    def __reduce__(self):
        raise UsageError("`values` is a one-pass iterator and cannot be stored; emit list(values) instead")


def copy_groups(Groups groups not None, Sink sink not None):
    """The identity reducer, for when no key can fail by itself. Pairs stay encoded where they can."""
    cdef const uint8_t* start
    cdef Buffer* key = &groups.key
    while groups.next_group():
        sink.start_group(key.data, key.size, groups.nested)
        if unlikely(groups.nested or groups.is_spelled()):
            _copy_decoded(groups, groups.take_key(), sink)
            continue
        while groups.has_value():
            start = groups.cursor.at
            if groups.run.record.count == 1:
                groups.cursor.at = groups.cursor.end
            else:
                skip_value(&groups.cursor)
            sink.put(key.data[0], key.data + 1, key.size - 1, start, groups.cursor.at - start)


cdef int _copy_decoded(Groups groups, key, Sink sink) except -1:
    while groups.has_value():
        sink.add(key, groups.take_value())
    return 0


cdef object _sum(Groups groups, Values values):
    """Adds ints while they fit in 64 bits, and leaves the rest to Python."""
    cdef int64_t total = 0, number = 0
    cdef Py_ssize_t size
    while groups.has_value():
        size = peek_int(groups.cursor.at, &number)
        if not 0 < size <= groups.cursor.end - groups.cursor.at or add_overflows(total, number, &number):
            return builtins.sum(values, total)
        groups.cursor.at += size
        total = number
    return total


def reduce_groups(Groups groups not None, reducer, Sink sink not None, Guard guard not None):
    """`reducer` may be None, the identity, or the built-in `sum`, `min` or `max`."""
    cdef Values values = None
    cdef object builtin_sum = builtins.sum
    cdef bint folds = reducer is builtins.min or reducer is builtins.max
    while groups.next_group():
        key = groups.take_key()
        if not enter(guard):
            guard.on_error(key, None, None)
            continue
        sink.start_group(groups.key.data, groups.key.size, groups.nested)
        values = Values.__new__(Values)
        values.groups = groups
        try:
            if reducer is builtin_sum:
                sink.add(key, _sum(groups, values))
            elif folds:
                sink.add(key, reducer(values))
            elif reducer is None:
                _copy_decoded(groups, key, sink)
            else:
                emit(reducer(key, values), sink)
        except BaseException as error:
            if groups.failure is None:
                guard.on_error(key, None, error)
        finally:
            values.groups = None
            leave(guard)
        if groups.failure is not None:
            raise groups.failure
