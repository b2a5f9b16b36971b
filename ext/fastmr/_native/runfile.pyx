"""Checksummed blocks of records, and the indexed run file that spills and map output are.

    block     u32 payload size, top bit set on a segment's last block | u64 checksum | records
    run file  "fastmr", u16 version | per partition: u64 offset, u64 length, u64 check | one segment per partition

A checksum is seeded with its block's place in the segment, so a block that is missing, moved or last too early is
noticed like a flipped bit. No record is given out before its whole block has been checked.

A record with no key and no values states a class. It comes before the first that needs it in each segment, or where
blocks are read by themselves, in each block.
"""

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from cpython.exc cimport PyErr_CheckSignals
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcpy
from posix.unistd cimport close, pread

from fastmr._native.buffer cimport (
    BLOCK_SIZE,
    MAX_BUFFER,
    MAX_HEADER,
    Buffer,
    Record,
    append,
    bytes_data,
    bytes_size,
    load32,
    load64,
    multiply_fold,
    prefetch,
    read_record,
    reserve,
    store32,
    store64,
    unlikely,
    write_header,
    write_record,
)
from fastmr._native.classes cimport ID_SIZE, define, definitions, load_id
from fastmr._native.streams cimport Run, write_all
from fastmr._native.values cimport VALUE_OBJECT, Cursor, next_class

import os

from xxhash import xxh3_64_intdigest

from fastmr.errors import CorruptError


cdef enum:
    ENTRY = 24
    VERSION = 1
    WRITE_SIZE = 256 * 1024

cdef uint32_t LAST = 1U << 31
cdef uint64_t NO_CLASS = 1ULL << 63
cdef bytes MAGIC = b"fastmr" + (<object>VERSION).to_bytes(2, "little")
BLOCK_BYTES = BLOCK_SIZE


@cython.final
@cython.freelist(2)
cdef class _Lent:
    """Lends bytes to a call. A memoryview takes longer to make than a small block takes to hash."""

    cdef const uint8_t* data
    cdef size_t size

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, <void*>self.data, self.size, True, flags)


cdef uint64_t _checksum(const uint8_t* data, size_t size, uint64_t sequence, bint last) except? 0:
    cdef _Lent lent = _Lent.__new__(_Lent)
    lent.data, lent.size = data, size
    return xxh3_64_intdigest(lent, sequence << 1 | last)


cdef bint is_whole_segment(const uint8_t* data, size_t size) except -1:
    """Whether these bytes are one sound block, the first and last of its segment."""
    if size <= HEADER or load32(data) != (size - HEADER) | LAST:
        return False
    return _checksum(data + HEADER, size - HEADER, 0, True) == load64(data + 4)


cdef inline uint64_t _mix(uint64_t state, uint64_t word) noexcept:
    return multiply_fold(state ^ word ^ 0x9E3779B97F4A7C15ULL, 0xD6E8FEB86659FD93ULL) + word


cdef uint64_t _entry_check(uint64_t partition, uint64_t offset, uint64_t length) noexcept:
    return _mix(_mix(_mix(VERSION, partition), offset), length)


cdef class BlockWriter:
    """Writes records in blocks to a stream that holds `written` bytes already. `offsets`, if set, lists the blocks."""

    def __init__(self, stream, int64_t written):
        self.stream = stream
        self.written = written
        self.stated, self.latest_stated = set(), NO_CLASS

    def __dealloc__(self):
        free(self.out.data)

    cdef int add(self, const Record* record) except -1:
        cdef size_t size = MAX_HEADER + record.key_size + record.values_size
        if unlikely(not self.in_block or self.out.size + size > self.block_limit):
            self.seal(False)
            reserve(&self.out, HEADER)
            self.block_start, self.block_limit, self.in_block = self.out.size, self.out.size + BLOCK_SIZE, True
            self.out.size += HEADER
        if unlikely(len(definitions)) and memchr(record.values, VALUE_OBJECT, record.values_size):
            self.state_classes(record)
        cdef uint8_t* end = write_record(reserve(&self.out, size), record)
        self.out.size = end - self.out.data
        self.values += record.count
        return 0

    cdef int state_classes(self, const Record* record) except -1:
        cdef Cursor cursor = Cursor(record.values, record.values + record.values_size)
        cdef size_t start = self.out.size, size
        cdef bytes definition
        while next_class(&cursor):
            if load_id(cursor.at - ID_SIZE) == self.latest_stated:
                continue
            key = self.latest_stated = load_id(cursor.at - ID_SIZE)
            if key not in self.stated:
                self.stated.add(key)
                definition = definitions[key]
                size = ID_SIZE + bytes_size(definition)
                self.out.size = write_header(reserve(&self.out, MAX_HEADER), 0, size, 0) - self.out.data
                append(&self.out, cursor.at - ID_SIZE, ID_SIZE)
                append(&self.out, bytes_data(definition), bytes_size(definition))
        # Where every block states it, a large class gets a large block, and so takes a fifth of the file at most.
        self.block_limit += (self.out.size - start) * (1 if self.offsets is None else 5)
        return 0

    cdef int seal(self, bint last) except -1:
        if not self.in_block:
            return 0
        cdef uint8_t* block = self.out.data + self.block_start
        cdef size_t size = self.out.size - self.block_start - HEADER
        cdef uint64_t checksum = _checksum(block + HEADER, size, self.sequence, last)
        store32(block, size | LAST if last else size)
        store64(block + 4, checksum)
        if self.offsets is not None:
            self.offsets.append(self.written + self.block_start)
        self.digest = _mix(self.digest, checksum)
        self.sequence = 0 if last else self.sequence + 1
        self.in_block = False
        if self.stated and (last or self.offsets is not None):
            self.stated, self.latest_stated = set(), NO_CLASS
        return self.flush() if self.out.size >= WRITE_SIZE else 0

    cdef int flush(self) except -1:
        write_all(self.stream, self.out.data, self.out.size)
        self.written += self.out.size
        self.out.size = 0
        return 0


cdef class RunWriter(BlockWriter):
    """Writes a run file: for each partition, records and then `end_segment`. A context manager."""

    def __init__(self, path, size_t partitions):
        self.index = bytearray(MAGIC) + bytes(ENTRY * partitions)
        BlockWriter.__init__(self, open(path, "xb", buffering=0), len(self.index))
        self.segment_start = self.stream.seek(self.written)

    cpdef int end_segment(self) except -1:
        self.seal(True)
        cdef size_t place = len(MAGIC) + ENTRY * self.partition
        if place >= <size_t>len(self.index):
            raise IndexError("more segments than partitions")
        cdef uint8_t* entry = <uint8_t*>self.index + place
        cdef int64_t length = self.written + self.out.size - self.segment_start
        store64(entry, self.segment_start)
        store64(entry + 8, length)
        store64(entry + 16, _entry_check(self.partition, self.segment_start, length))
        self.digest = _mix(self.digest, length)
        self.segment_start += length
        self.partition += 1
        return 0

    def __enter__(self):
        return self

    def __exit__(self, kind, error, _traceback):
        try:
            with self.stream:
                if kind is None:
                    self.flush()
                    self.stream.seek(0)
                    write_all(self.stream, self.index, len(self.index))
        except OSError as failure:
            failure.filename = self.stream.name
            raise
        if isinstance(error, OSError) and error.filename is None:
            error.filename = self.stream.name


def index_size(size_t partitions):
    """The bytes of a run file that come before its segments."""
    return len(MAGIC) + ENTRY * partitions


def segment_table(int fd, size_t first, size_t count):
    """The offset and length of each of `count` partitions from `first`, as native 64-bit integers."""
    cdef bytearray entries = bytearray(ENTRY * count), table = bytearray(16 * count)
    cdef uint8_t* entry = entries
    cdef size_t i, whole = read_at(fd, entry, ENTRY * count, len(MAGIC) + ENTRY * first) // ENTRY
    for i in range(count):
        if i >= whole or load64(entry + 16) != _entry_check(first + i, load64(entry), load64(entry + 8)):
            raise CorruptError(f"the index of a run file is damaged at partition {first + i}")
        memcpy(<uint8_t*>table + 16 * i, entry, 16)
        entry += ENTRY
    return table


def segment_range(int fd, size_t partition):
    """The (offset, length) of one partition in an open run file."""
    cdef bytearray table = segment_table(fd, partition, 1)
    return load64(table), load64(<uint8_t*>table + 8)


cdef Py_ssize_t read_at(int fd, uint8_t* to, size_t size, int64_t offset) except -1:
    cdef size_t filled = 0
    cdef Py_ssize_t count = 1
    cdef int failure
    while filled < size and count:
        with nogil:
            count = pread(fd, to + filled, size - filled, offset + filled)
            failure = errno
        PyErr_CheckSignals()
        if count >= 0:
            filled += count
        elif failure != EINTR:
            raise CorruptError(f"a run file cannot be read: {os.strerror(failure)}")
    return filled


cdef class BlockReader(Run):
    """The records of the blocks from `position` to `stop`. With `whole`, they must end in a last block."""

    def __dealloc__(self):
        free(self.block.data)

    cdef int advance(self) except -1:
        while True:
            if unlikely(self.at == self.end) and not self.load():
                return 0
            read_record(self.at, &self.record)
            if unlikely(<Py_ssize_t>(self.record.key_size + self.record.values_size) > self.end - self.record.key):
                self.damaged("a record overruns its block")
            self.at = self.record.values + self.record.values_size
            if not unlikely(self.record.key_size | self.record.count == 0):
                break
            if self.classes is None:
                self.classes = set()
            define(self.record.values, self.record.values_size, self.classes)
        prefetch(self.at + 64)
        prefetch(self.at + 128)
        return 1

    cdef int load(self) except -1:
        """A failure stays, so that a reducer which swallows it meets it again."""
        if self.failure is None:
            try:
                return self.read_block()
            except BaseException as error:
                self.failure = error
        raise self.failure

    cdef int read_block(self) except -1:
        """Read the next block, and with it the header of the one after."""
        if not self.have_header:
            if self.position == self.stop:
                free(self.block.data)
                self.block = Buffer(NULL, 0, 0)
                self.at = self.end = NULL
                return 0
            self.fetch(self.header, HEADER)
        cdef int64_t size = load32(self.header) & ~LAST
        cdef bint last = load32(self.header) >= LAST
        cdef int64_t after = self.stop - self.position - size
        if not 0 < size < MAX_BUFFER - 2 * HEADER or after < 0 or 0 < after <= HEADER:
            self.damaged("a block has an impossible size")
        if (last and after) or (self.whole and not last and not after):
            self.damaged("blocks are missing")
        if self.block.capacity > 4 * BLOCK_SIZE:  # give back what one large record took
            free(self.block.data)
            self.block = Buffer(NULL, 0, 0)
        self.have_header = after > 0
        self.fetch(reserve(&self.block, max(size, min(size + after, BLOCK_SIZE)) + HEADER), size + min(after, HEADER))
        if _checksum(self.block.data, size, self.sequence, last) != load64(self.header + 4):
            self.damaged("a checksum does not match")
        memcpy(self.header, self.block.data + size, HEADER)
        self.at, self.end = self.block.data, self.block.data + size
        self.sequence += 1
        return 1

    cdef int fetch(self, uint8_t* to, size_t size) except -1:
        """Read exactly `size` bytes at `position`, and move it on."""
        raise NotImplementedError

    cdef int damaged(self, str how) except -1:
        raise CorruptError(f"{self.name} is damaged near byte {self.position}: {how}", self.source)

    @property
    def consumed(self):
        return self.position - self.start


@cython.final
cdef class SegmentReader(BlockReader):
    """One segment in a file, written by map `source`. The file is open only from the first read to the last."""

    cdef int fd

    def __cinit__(self):
        self.fd = -1

    def __init__(self, path, int64_t offset, int64_t length, int source=-1):
        self.name, self.source, self.whole = path, source, True
        self.start = self.position = offset
        self.stop = offset + length

    def __dealloc__(self):
        if self.fd >= 0:
            close(self.fd)

    cdef int fetch(self, uint8_t* to, size_t size) except -1:
        if self.position + <int64_t>size > self.stop or <size_t>self.read(to, size) < size:
            self.damaged("it is cut short")
        self.position += size
        if self.position == self.stop and self.fd >= 0:
            self.close()
        return 0

    cdef Py_ssize_t read(self, uint8_t* to, size_t size) except -1:
        try:
            if self.fd < 0:
                self.fd = os.open(self.name, os.O_RDONLY)
            return read_at(self.fd, to, size, self.position)
        except (CorruptError, FileNotFoundError) as error:
            self.damaged(str(error))

    def close(self):
        if self.fd >= 0:
            close(self.fd)
        self.fd = -1
