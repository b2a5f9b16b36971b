"""The sort buffer: records in an arena that counts its own bytes.

    records -> | room for the entries in sorted order | <- entries, the newest first | not ours
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport uint8_t, uint32_t, uintptr_t
from libc.string cimport memmove
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from fastmr._native.buffer cimport (
    SLACK,
    Record,
    bytes_data,
    bytes_size,
    compare,
    load_prefix,
    prefer_huge_pages,
    prefetch_far,
    read_record,
    write_record,
)
from fastmr._native.heavy cimport HeavyKeys, offer
from fastmr._native.joiner cimport FULL_RECORD, Joiner
from fastmr._native.partition cimport Partitioner
from fastmr._native.radix cimport REPEAT, Entry, sort_entries


cdef enum:
    AHEAD = 24  # records to prefetch ahead


@cython.final
cdef class Arena:
    """Memory that costs nothing until it is touched. The first touch is dear, so tasks reuse one arena."""

    def __cinit__(self, size_t size):
        if not 1024 <= size < 1 << 31:
            raise ValueError("an arena holds from 1 KB to 2 GB")
        cdef void* data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
        if data == MAP_FAILED:
            raise MemoryError(f"no {size} bytes are free for the sort buffer")
        prefer_huge_pages(data, size)
        self.data, self.size = <uint8_t*>data, size

    def __dealloc__(self):
        if self.data != NULL:
            munmap(self.data, self.size)


@cython.final
cdef class SortBuffer:
    def __init__(self, Arena arena not None, Partitioner partitioner not None):
        self.arena, self.partitioner = arena, partitioner
        self.next_record = arena.data
        self.entries = <Entry*>arena.data
        self.resize(arena.size)

    cdef bint resize(self, size_t size) noexcept:
        """Use the arena's first `size` bytes, if the records held fit in them."""
        if self.next_record - self.arena.data + 2 * self.count * sizeof(Entry) + 2 * SLACK > size:
            return False
        cdef Entry* entries = <Entry*>self.arena.data + size // sizeof(Entry) - self.count
        memmove(entries, self.entries, self.count * sizeof(Entry))
        self.entries = entries
        return True

    cdef int add(self, const Record* record) except -1:
        """The caller has asked `has_room`."""
        cdef uint32_t partition = self.partitioner.of(record) if self.partitioner.per_record else 0
        cdef uint8_t* end = write_record(self.next_record, record)
        register(self, end, load_prefix(record.key, min(record.key_size, 7)), record.key_size, partition)
        return 0

    cdef list sort(self):
        """Order the entries by partition, key and arrival. Returns where each partition ends."""
        cdef Entry* ordered = <Entry*>((<uintptr_t>self.next_record + SLACK) & ~<uintptr_t>15)
        cdef Entry* entries = self.entries
        cdef size_t i, start = 0, size, count = self.count
        self.ordered = ordered
        if not self.partitioner.per_record:
            sort_entries(ordered, entries, count, self.arena.data, True)
            ends = []
            for boundary in self.partitioner.boundaries:
                start = self.first_from(boundary, start)
                ends.append(start)
            return ends + [count] * (self.partitioner.count - len(ends))

        storage = bytearray(self.partitioner.count * sizeof(uint32_t))
        cdef uint32_t* places = <uint32_t*><uint8_t*>storage
        for i in range(count):
            places[entries[i].mark] += 1
        for i in range(self.partitioner.count):
            size, places[i] = places[i], start
            start += size
        for i in range(count, 0, -1):
            ordered[places[entries[i - 1].mark]] = entries[i - 1]
            places[entries[i - 1].mark] += 1
        start = 0
        for i in range(self.partitioner.count):
            sort_entries(ordered + start, entries, places[i] - start, self.arena.data, False)
            start = places[i]
            PyErr_CheckSignals()
        return [places[i] for i in range(self.partitioner.count)]

    cdef size_t first_from(self, bytes key, size_t low) noexcept:
        """Looks at the entries next to `low` first, and then in steps that grow."""
        cdef Record record
        cdef size_t middle, first = low, high = self.count
        while low < high:
            middle = min(low + (low - first) // 8, (low + high) // 2)
            read_record(self.arena.data + self.ordered[middle].offset, &record)
            if compare(record.key, record.key_size, bytes_data(key), bytes_size(key)) < 0:
                low = middle + 1
            else:
                high = middle
        return low

    cdef int write(self, list ends, Joiner joiner, HeavyKeys heavy) except -1:
        """Write what `sort` ordered, and become empty."""
        cdef size_t end, start = 0
        for end in ends:
            self.write_range(start, end, joiner, heavy)
            joiner.writer.end_segment()
            start = end
        self.entries += self.count
        self.count = 0
        self.next_record = self.arena.data
        return 0

    cdef int write_range(self, size_t start, size_t end, Joiner joiner, HeavyKeys heavy) except -1:
        cdef const uint8_t* arena = self.arena.data
        cdef const uint8_t* ahead
        cdef Entry* entries = self.ordered
        cdef Record record, repeat
        cdef size_t size, count, i = start
        while i < end:
            if i + AHEAD < self.count:
                ahead = arena + entries[i + AHEAD].offset
                prefetch_far(ahead)
                prefetch_far(ahead + 64)
                prefetch_far(ahead + 112)
            read_record(arena + entries[i].offset, &record)
            size, count = record.values_size, record.count
            i += 1
            if (i < end and entries[i].mark == REPEAT) or size > FULL_RECORD:
                joiner.begin(&record)
                while i < end and entries[i].mark == REPEAT:
                    if i + AHEAD < end:
                        prefetch_far(arena + entries[i + AHEAD].offset)
                    read_record(arena + entries[i].offset, &repeat)
                    joiner.extend(&repeat)
                    size += repeat.values_size
                    count += repeat.count
                    i += 1
                joiner.end()
            else:
                joiner.writer.add(&record)
            if heavy is not None:
                offer(heavy, record.key, record.key_size, size, count)
        return 0
