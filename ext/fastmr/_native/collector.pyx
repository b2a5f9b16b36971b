"""Where a map's pairs go: encoded as they are emitted, then through the table or straight into the sort buffer.

The table pays only where keys repeat. So it is tried first, gives its half of the arena to the sort buffer if they
do not, and is tried again after each spill.

Columns of int keys that are to be folded go to `Totals`, which then has half of the table's memory. Only one of the two
holds numbers as keys at a time, so a key's values stay in order.

Under `sort_values` a record's key is the nested key and then the nested value. Each key also gets a record without
values, which sorts first and so carries the key's first spelling; the table serves only to drop repeats of these.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from fastmr._native.buffer cimport (
    Buffer,
    Record,
    append_byte,
    ascii_data,
    ascii_size,
    copy_padded,
    is_ascii,
    likely,
    load_padded,
    load_prefix,
    peek_small_int,
    reserve,
    unlikely,
    write_header,
)
from fastmr._native.classes cimport Pickling
from fastmr._native.combiner cimport NO_FOLD, Combiner
from fastmr._native.keys cimport INFINITE, KEY_BYTES, KEY_STR, KEY_ZERO, spelling_of, write_key, write_string
from fastmr._native.recode cimport key_from_simple
from fastmr._native.sortbuffer cimport has_room, register
from fastmr._native.spiller cimport Spiller
from fastmr._native.streams cimport Sink
from fastmr._native.table cimport BATCH, IN_PLACE, GroupTable, Pending, key_of, values_of
from fastmr._native.totals cimport Totals
from fastmr._native.values cimport VALUE_IN_KEY, VALUE_SMALL, VALUE_SPELLING, Cursor, write_int_value, write_value

from fastmr.errors import UsageError


cdef enum:
    BATCH_BYTES = 32 * 1024
    TRIAL = 8192  # pairs after which a table without a combiner is judged
    EARLY_TRIAL = 1024  # or after these, if next to none repeat
    LEAST_FOR_TOTALS = 16 * 1024


@cython.final
cdef class Collector(Sink):
    cdef Spiller spiller
    cdef GroupTable table
    cdef Totals totals  # None if they are of no use, or no longer
    cdef bint totalling
    cdef object dumps
    cdef bint sort_values, grouping, on_trial, direct
    cdef Py_ssize_t spills_seen
    cdef Buffer staged
    cdef size_t staged_size  # up to the end of the last whole pair
    cdef Pending[BATCH + 1] pending  # one more, as slack
    cdef size_t waiting
    cdef readonly int64_t bytes

    def __init__(self, Spiller spiller not None, combiner, dumps, bint sort_values=False):
        self.spiller, self.dumps, self.sort_values = spiller, Pickling(dumps), sort_values
        self.table = GroupTable(spiller, None if combiner is None or sort_values else Combiner(combiner, dumps))
        if self.table.fold != NO_FOLD and spiller.buffer.arena.size >= LEAST_FOR_TOTALS:
            self.totals = Totals(spiller, self.table.fold, spiller.buffer.arena.size // 4 - 64)
        self.start_grouping()

    def __dealloc__(self):
        free(self.staged.data)

    cdef int add(self, object key, object value) except -1:
        cdef int64_t number = 0
        cdef uint8_t small
        if likely(type(key) is str and is_ascii(key) and peek_small_int(value, &number) and 0 <= number < 128):
            if likely(not self.sort_values):  # as a count is emitted
                small = VALUE_SMALL + number
                return self.stage(KEY_STR, ascii_data(key), ascii_size(key), &small, 1)
        return self.add_any(key, value)

    cdef int add_any(self, object key, object value) except -1:
        cdef size_t key_size, spelling_size = 0
        cdef int64_t number = 0
        self.staged.size = self.staged_size
        if unlikely(self.sort_values):
            return self.add_ordered(key, value)
        key_size = self.stage_key(key, False, &spelling_size)
        if peek_small_int(value, &number):
            write_int_value(&self.staged, number)
        else:
            write_value(&self.staged, value, self.dumps)
        return self.queue(key_size, spelling_size)

    cdef inline Py_ssize_t stage_key(self, object key, bint nested, size_t* spelling_size) except -1:
        cdef bint spelled = write_key(&self.staged, key, nested)
        cdef size_t key_end = self.staged.size
        if spelled:
            append_byte(&self.staged, VALUE_SPELLING)
            write_value(&self.staged, spelling_of(key), self.dumps)
        spelling_size[0] = self.staged.size - key_end
        return key_end - self.staged_size

    cdef int add_ordered(self, object key, object value) except -1:
        cdef Buffer* staged = &self.staged
        cdef size_t spelling_size = 0, key_size = self.stage_key(key, True, &spelling_size)
        cdef size_t start = staged.size
        cdef bint spelled
        cdef uint8_t* to = reserve(staged, key_size)
        memcpy(to, staged.data + self.staged_size, key_size)
        staged.size += key_size
        try:
            spelled = write_key(staged, value, True)
        except UsageError as error:
            raise UsageError(f"with sort_values, each value must be fit to be a key, and {error}") from None
        cdef size_t values_start = staged.size
        to = reserve(staged, spelling_size)  # for the partitioner
        memcpy(to, staged.data + self.staged_size + key_size, spelling_size)
        staged.size += spelling_size
        if spelled:
            write_value(staged, spelling_of(value), self.dumps)
        else:
            append_byte(staged, VALUE_IN_KEY)
        return self.accept_ordered(start, values_start, key_size, spelling_size)

    cdef inline int accept_ordered(
        self, size_t start, size_t values_start, size_t key_size, size_t spelling_size
    ) except -1:
        """Pass on the record from `start` in `staged`, and queue the key before it."""
        cdef Buffer* staged = &self.staged
        cdef Record record = Record(
            staged.data + start, values_start - start, staged.data + values_start, staged.size - values_start, 1
        )
        self.broken = True
        self.spiller.accept(&record)
        self.broken = False
        self.bytes += staged.size - start - key_size - spelling_size
        staged.size = start
        return self.queue(key_size, spelling_size)

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        cdef uint8_t* to
        cdef size_t key_size = 1 + rest_size
        cdef uint32_t partition = 0
        cdef Record record
        if self.direct and has_room(self.spiller.buffer, key_size + size):
            to = write_header(self.spiller.buffer.next_record, key_size, size, 1)
            _write_pair(to, tag, rest, rest_size, value, size)
            if self.spiller.buffer.partitioner.per_record:
                record = Record(to, key_size, to + key_size, size, 1)
                partition = self.spiller.buffer.partitioner.of(&record)
            register(self.spiller.buffer, to + key_size + size, _head(tag, rest, rest_size, to), key_size, partition)
            self.records += 1
            self.bytes += key_size + size
            return 0
        if unlikely(self.sort_values):
            return self.put_ordered(tag, rest, rest_size, value, size)
        return self.stage(tag, rest, rest_size, value, size)

    cdef int put_ordered(
        self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size
    ) except -1:
        cdef Buffer* staged = &self.staged
        cdef Cursor cursor = Cursor(value, value + size)
        cdef size_t _copy, start = 0
        staged.size = self.staged_size
        for _copy in range(2):
            start = staged.size
            write_string(staged, tag, rest, rest_size, tag == KEY_STR or tag == KEY_BYTES)
        cdef size_t key_end = staged.size
        key_from_simple(staged, &cursor, True)
        if staged.size == key_end:
            return Sink.put(self, tag, rest, rest_size, value, size)
        append_byte(staged, VALUE_IN_KEY)
        return self.accept_ordered(start, staged.size - 1, key_end - start, 0)

    cdef int put_counts(self, uint8_t tag, const uint8_t* data, const uint32_t* bounds, size_t count) except -1:
        cdef const uint32_t* last = bounds + 2 * count
        cdef uint8_t one = VALUE_SMALL + 1
        cdef size_t i, room, total
        cdef Pending* pairs
        if self.direct or self.sort_values:
            return Sink.put_counts(self, tag, data, bounds, count)
        while bounds < last:
            pairs, room = self.pending + self.waiting, min(BATCH - self.waiting, <size_t>(last - bounds) // 2)
            i = total = 0
            while i < room and likely(bounds[1] - bounds[0] <= 15):
                _hold(pairs + i, tag, data + bounds[0], bounds[1] - bounds[0], &one, 1)
                total += bounds[1] - bounds[0] + 2
                bounds += 2
                i += 1
            self.count(total, i)
            if i < room:
                self.stage_long(tag, data + bounds[0], bounds[1] - bounds[0], &one, 1)
                bounds += 2
        return 0

    cdef int put_numbers(self, const uint8_t* keys, const uint8_t* values, bint real, size_t count) except -1:
        cdef size_t start, middle
        if self.waiting:
            self.drain()
        if self.totals is None or not self.grouping or not self.totals.survey(keys, values, real, count):
            return 0
        self.broken = True
        if not self.totalling:
            self.table.flush()
            start = self.table.memory - self.spiller.buffer.arena.data
            middle = (start + self.spiller.buffer.arena.size // 4) & ~<size_t>63
            self.table.attach(self.table.memory, middle - start)
            self.totals.attach(self.spiller.buffer.arena.data + middle)
            self.totalling = True
        self.bytes += self.totals.absorb(keys, values, real, count)
        self.records += count
        self.broken = False
        return 1

    cdef int stop_totalling(self) except -1:
        if self.totalling:
            self.totals.flush()
            self.totals, self.totalling = None, False
        return 0

    cdef inline int stage(
        self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size
    ) except -1:
        if unlikely(rest_size > 15 or size > 16):
            return self.stage_long(tag, rest, rest_size, value, size)
        _hold(&self.pending[self.waiting], tag, rest, rest_size, value, size)
        return self.count(1 + rest_size + size, 1)

    cdef int stage_long(
        self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size
    ) except -1:
        self.staged.size = self.staged_size
        _write_pair(reserve(&self.staged, 1 + rest_size + size), tag, rest, rest_size, value, size)
        self.staged.size += 1 + rest_size + size
        return self.queue(1 + rest_size, 0)

    cdef inline int queue(self, size_t key_size, size_t spelling_size) except -1:
        """Take in the pair at the end of `staged`."""
        cdef Pending* pair = &self.pending[self.waiting]
        cdef size_t size = self.staged.size - self.staged_size
        pair.start, pair.key_size, pair.spelling_size = self.staged_size, key_size, spelling_size
        pair.value_size = size - key_size - spelling_size
        self.staged_size += size
        self.count(size, 1)
        return self.drain() if self.staged_size > BATCH_BYTES else 0

    cdef inline int count(self, size_t size, size_t pairs) except -1:
        self.bytes += size
        self.records += pairs
        self.waiting += pairs
        self.direct = False
        return self.drain() if unlikely(self.waiting == BATCH) else 0

    cdef int drain(self) except -1:
        cdef size_t done = 0
        cdef Pending* pair
        cdef Record record
        cdef size_t i
        self.broken = True
        for i in range(self.waiting if self.totalling else 0):
            if KEY_ZERO - INFINITE <= key_of(&self.pending[i], self.staged.data)[0] <= KEY_ZERO + INFINITE:
                self.stop_totalling()
        while done < self.waiting:
            if self.grouping:
                done += self.table.absorb(self.staged.data, self.pending + done, self.waiting - done)
                if done == self.waiting:
                    break
                if self.table.count:
                    self.empty_table(4 * self.table.count < 3 * self.table.seen)
                    continue
            pair = &self.pending[done]
            record.key, record.key_size = key_of(pair, self.staged.data), pair.key_size
            record.values, record.values_size = values_of(pair, self.staged.data), pair.spelling_size + pair.value_size
            record.count = pair.value_size != 0
            self.spiller.accept(&record)
            done += 1
        self.waiting = self.staged_size = 0

        if self.grouping and self.on_trial and self.table.seen >= EARLY_TRIAL:
            self.on_trial = self.table.seen < TRIAL
            if 32 * self.table.count > (31 if self.on_trial else 16) * self.table.seen:
                self.empty_table(False)
        elif not self.grouping and len(self.spiller.paths) > self.spills_seen:
            self.start_grouping()
        self.direct = not (self.grouping or self.sort_values or self.spiller.buffer.partitioner.function is not None)
        self.broken = False
        return 0

    cdef int start_grouping(self) except -1:
        cdef size_t size = self.spiller.buffer.arena.size, half = (size // 2) & ~<size_t>63
        self.spills_seen = len(self.spiller.paths)
        if self.spiller.buffer.resize(half):
            self.table.attach(self.spiller.buffer.arena.data + half, size - half)
            self.grouping, self.on_trial = True, self.table.combiner is None
        return 0

    cdef int empty_table(self, bint go_on) except -1:
        self.table.flush()
        self.on_trial = False
        if not go_on:
            self.stop_totalling()
            self.grouping, self.spills_seen = False, len(self.spiller.paths)
            self.spiller.buffer.resize(self.spiller.buffer.arena.size)
        return 0

    def close(self):
        """Pass every pair on to the spiller. Pairs added after this are passed on by the next `close`, uncombined."""
        self.drain()
        self.broken = True
        if self.grouping:
            self.empty_table(False)
        self.spills_seen = 1 << 62
        self.broken = False


cdef inline void _hold(
    Pending* pair, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size
) noexcept:
    """For a key and a value of at most 16 bytes each."""
    cdef uint64_t low = 0, high = 0
    load_padded(rest, rest_size, &low, &high)
    pair.head, pair.neck = low << 8 | tag, high << 8 | low >> 56
    if size == 1:
        pair.value[0] = value[0]
    else:
        copy_padded(pair.value, value, size)
    pair.start, pair.key_size, pair.spelling_size, pair.value_size = IN_PLACE, 1 + rest_size, 0, size


cdef inline void _write_pair(
    uint8_t* to, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size
) noexcept:
    to[0] = tag
    copy_padded(to + 1, rest, rest_size)
    if size == 1:
        to[1 + rest_size] = value[0]
    else:
        copy_padded(to + 1 + rest_size, value, size)


cdef inline uint64_t _head(uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* copy) noexcept:
    """The key's first seven bytes. Reading the source, where it is long enough, avoids waiting for the copy."""
    if likely(rest_size >= 8):
        return <uint64_t>tag << 56 | load_prefix(rest, 6) >> 8
    return load_prefix(copy, min(1 + rest_size, <size_t>7))
