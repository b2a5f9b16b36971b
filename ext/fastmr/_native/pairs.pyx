"""The `pairs` format: typed pairs, in checksummed blocks that can be read from any byte range.

    "fastmrP", u8 version | blocks | u64 offset of each block | u64 number of blocks | u64 checksum of the offsets

Each pair is one record. Its key is the encoded key that the reducer was given, which orders the file; its values are
the pair's key (or a mark, if that is the record's key) and the pair's value.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport Buffer, Record, append, append_byte, compare, new_bytes
from fastmr._native.classes cimport Pickling
from fastmr._native.keys cimport read_key, spelling_of, write_key
from fastmr._native.recode cimport key_from_simple, recode, recode_simple
from fastmr._native.runfile cimport BlockReader, BlockWriter
from fastmr._native.streams cimport Run, Sink, Source, read_into
from fastmr._native.values cimport VALUE_BYTES, VALUE_IN_KEY, VALUE_SMALL, Cursor, read_value, skip_value, write_value

import os
from array import array
from bisect import bisect_left

from xxhash import xxh3_64_intdigest

from fastmr._native.cells import Cells
from fastmr._native.classes import pickler
from fastmr._native.keys import Descending
from fastmr._native.merge import Merger
from fastmr.errors import InputError

cdef bytes MAGIC = b"fastmrP\x02"
cdef int FAN_IN = 32


def _dumps(value):
    """With whatever classes the value needs that a later reader could not import."""
    return pickler.get()(value)


@cython.final
cdef class PairsWriter(Sink):
    cdef BlockWriter blocks
    cdef Buffer group, values
    cdef bint nested
    cdef Pickling dumps

    def __init__(self, stream):
        stream.write(MAGIC)
        self.blocks = BlockWriter(stream, len(MAGIC))
        self.blocks.offsets, self.dumps = [], Pickling(_dumps)
        self.start_group(MAGIC, 0, False)

    def __dealloc__(self):
        free(self.group.data)
        free(self.values.data)

    cdef int start_group(self, const uint8_t* encoded, size_t size, bint nested) except -1:
        self.group.size, self.nested = 0, nested
        return append(&self.group, encoded, size)

    cdef int add(self, object key, object value) except -1:
        self.values.size = 0
        same = type(key) in (int, str, bytes) and self.group.size and not self.nested
        if same:
            write_key(&self.values, key, False)
            same = compare(self.values.data, self.values.size, self.group.data, self.group.size) == 0
            self.values.size = 0
        if same:
            append_byte(&self.values, VALUE_IN_KEY)
        else:
            write_value(&self.values, spelling_of(key) if type(key) is Descending else key, self.dumps)
        write_value(&self.values, value, self.dumps)
        cdef Record record = Record(self.group.data, self.group.size, self.values.data, self.values.size, 2)
        return self.store(&record)

    cdef int put(self, uint8_t tag, const uint8_t* rest, size_t rest_size, const uint8_t* value, size_t size) except -1:
        cdef Buffer* group = &self.group
        self.values.size = 0
        if not recode_simple(&self.values, tag, rest, rest_size):
            return Sink.put(self, tag, rest, rest_size, value, size)
        if not self.nested and group.size == 1 + rest_size and group.data[0] == tag:
            if compare(group.data + 1, rest_size, rest, rest_size) == 0:
                self.values.data[0], self.values.size = VALUE_IN_KEY, 1
        append(&self.values, value, size)
        cdef Record record = Record(group.data, group.size, self.values.data, self.values.size, 2)
        return self.store(&record)

    cdef int store(self, const Record* record) except -1:
        self.broken = True
        self.blocks.add(record)
        self.broken = False
        self.records += 1
        return 0

    def close(self):
        self.blocks.seal(True)
        self.blocks.flush()
        offsets = array("Q", self.blocks.offsets)
        self.blocks.stream.write(offsets.tobytes() + array("Q", [len(offsets), xxh3_64_intdigest(offsets)]).tobytes())


@cython.final
cdef class PairsBlocks(BlockReader):
    """The blocks that start in a byte range of a seekable stream."""

    cdef object stream

    def __init__(self, stream, name, int64_t start=0, end=None):
        self.stream, self.name = stream, name
        try:
            offsets = self.read_offsets()
        except BaseException:
            stream.close()
            raise
        first = bisect_left(offsets, start, hi=len(offsets) - 1)
        last = len(offsets) - 1 if end is None else bisect_left(offsets, end, first, len(offsets) - 1)
        self.sequence, self.start, self.stop = first, offsets[first], offsets[last]
        self.position = self.start
        stream.seek(self.start)

    cdef object read_offsets(self):
        """Where each block starts, and then where the last ends."""
        magic = self.stream.read(len(MAGIC))
        if magic != MAGIC and magic != b"fastmrP\x01":  # version 2 only adds kinds of values
            if len(magic) == len(MAGIC) and magic[:7] == MAGIC[:7]:
                raise InputError(f"{self.name} is in version {magic[7]} of the pairs format. Upgrade fastmr.")
            raise InputError(f'{self.name} is not a pairs file. Only output_format="pairs" writes those.')
        self.stream.seek(0, os.SEEK_END)
        self.position = self.stream.tell() - 16
        if self.position >= len(MAGIC):
            self.stream.seek(self.position)
            count, checksum = array("Q", self.stream.read(16))
            if 8 * count <= self.position - len(MAGIC):
                self.stream.seek(self.position - 8 * count)
                offsets = array("Q", self.stream.read(8 * count))
                if xxh3_64_intdigest(offsets) == checksum:
                    return [*offsets, self.position - 8 * count]
        self.damaged("its index is missing or does not match its checksum")

    cdef int fetch(self, uint8_t* to, size_t size) except -1:
        if <size_t>read_into(self.stream, to, size) < size:
            self.damaged("it is cut short")
        self.position += size
        return 0

    cdef int damaged(self, str how) except -1:
        raise InputError(f"{self.name} is damaged near byte {max(self.position, 0)}: {how}")

    def close(self):
        self.stream.close()


@cython.final
cdef class PairRecords(Source):
    """The pairs in a run of `parts`, which it closes."""

    cdef Run run
    cdef list parts

    def __init__(self, list parts):
        self.parts = parts
        self.run = parts[0] if len(parts) == 1 else Merger(parts)

    cdef int advance(self) except -1:
        if not self.run.advance():
            self.close()
            return 0
        return self.decode()

    cdef int decode(self) except -1:
        cdef Record* record = &self.run.record
        cdef Cursor cursor = Cursor(record.values, record.values + record.values_size)
        if cursor.at[0] == VALUE_IN_KEY:
            cursor.at += 1
            self.key = read_key(record.key, record.key_size, False)
        else:
            self.key = read_value(&cursor)
        self.value = read_value(&cursor)
        self.records += 1
        return 1

    cdef int pour(self, Sink sink) except -1:
        """Pairs of ints and strings stay encoded."""
        cdef Record* record = &self.run.record
        cdef Buffer key = Buffer(NULL, 0, 0)
        cdef Cursor cursor
        try:
            while self.run.advance():
                key.size, cursor = 0, Cursor(record.values, record.values + record.values_size)
                if record.values_size and record.key_size and cursor.at[0] == VALUE_IN_KEY:
                    cursor.at += 1
                    append(&key, record.key, record.key_size)
                else:
                    key_from_simple(&key, &cursor, False)
                if key.size and cursor.at < cursor.end and not VALUE_BYTES < cursor.at[0] < VALUE_SMALL:
                    sink.put(key.data[0], key.data + 1, key.size - 1, cursor.at, cursor.end - cursor.at)
                    self.records += 1
                else:
                    self.decode()
                    sink.add(self.key, self.value)
        finally:
            free(key.data)
        return 0

    @property
    def share(self):
        """How much of the first part lies before the next pair."""
        cdef BlockReader part = self.parts[0]
        return (part.position - part.start - (part.end - part.at)) / <double>max(part.stop - part.start, 1)

    def cells(self, size_t size):
        """The keys and the values of the next pairs, about `size` bytes of them; or None at the end."""
        cdef Record* record = &self.run.record
        cdef Buffer keys = Buffer(NULL, 0, 0), values = Buffer(NULL, 0, 0)
        cdef Cursor cursor
        cdef size_t count = 0
        try:
            while keys.size + values.size + 16 * count < size and self.run.advance():
                cursor = Cursor(record.values, record.values + record.values_size)
                if record.values_size and cursor.at[0] == VALUE_IN_KEY:
                    cursor.at += 1
                    recode(&keys, record.key, record.key_size, False, _dumps)
                else:
                    skip_value(&cursor)
                    append(&keys, record.values, cursor.at - record.values)
                append(&values, cursor.at, cursor.end - cursor.at)
                count += 1
            if count:
                return Cells(new_bytes(keys.data, keys.size), count), Cells(new_bytes(values.data, values.size), count)
        finally:
            free(keys.data)
            free(values.data)

    def close(self):
        for part in self.parts:
            part.close()


def read_pairs(stream, name, start=0, end=None):
    """The pairs of the blocks that start in this byte range. Owns `stream` and closes it."""
    return PairRecords([PairsBlocks(stream, name, start, end)])


cdef PairRecords _open(paths):
    return PairRecords([PairsBlocks(open(path, "rb"), path) for path in paths])


def merge_pairs(paths, folder):
    """The pairs of all these parts, in the order of their reducers' keys. Earlier passes are kept in `folder`."""
    cdef PairRecords records
    cdef PairsWriter writer
    paths, made = list(paths), []
    while len(paths) > FAN_IN:
        groups = [paths[start:start + FAN_IN] for start in range(0, len(paths), FAN_IN)]
        paths = [os.path.join(folder, f"_merged-{len(made) + index}") for index in range(len(groups))]
        for group, path in zip(groups, paths):
            records = _open(group)
            with open(path, "wb") as stream:
                writer = PairsWriter(stream)
                while records.run.advance():
                    writer.store(&records.run.record)
                writer.close()
            records.close()
        made += paths
    return _open(paths)
