"""A stable most-significant-digit radix sort of (key prefix, offset) entries.

Each pass starts at the first bit in which its entries differ, with a digit as wide as their number can fill. Entries
whose prefixes tie load the next seven bytes of their keys. Work waits on the heap, so no input overflows the stack.
"""

from libc.stdint cimport uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from fastmr._native.buffer cimport (
    Buffer,
    Record,
    leading_zeros,
    load64,
    load_prefix,
    prefetch,
    read_record,
    reserve,
    trailing_zeros,
)


cdef enum:
    SMALL = 24  # entries that insertion sorts faster
    MAX_BITS = 12
    AHEAD = 32  # entries


cdef struct Range:
    Entry* entries
    uint32_t count
    uint32_t depth  # key bytes before the prefix


cdef int sort_entries(Entry* entries, Entry* spare, size_t count, const uint8_t* arena, bint in_spare) except -1:
    """Sort by key, with `spare`, of the same size, as working room. With `in_spare` they start there, last first."""
    cdef Buffer work = Buffer(NULL, 0, 0)
    cdef Range part = Range(entries, count, 0)
    if count == 0:
        return 0
    try:
        if count > SMALL and _take_if_ordered(entries, spare, count, in_spare):
            _settle_ties(&work, part, arena)
            part.count = in_spare = 0
        while True:
            if part.count <= SMALL and not in_spare:
                _insertion_sort(part.entries, part.count)
                _settle_ties(&work, part, arena)
            else:
                _split(&work, part, spare, arena, in_spare)
                in_spare = False
            if work.size == 0:
                return 0
            work.size -= sizeof(Range)
            part = (<Range*>(work.data + work.size))[0]
    finally:
        free(work.data)


cdef bint _take_if_ordered(Entry* entries, const Entry* spare, size_t count, bint in_spare) noexcept:
    """Whether the prefixes arrived in order. If so, they are now in `entries`."""
    cdef size_t i
    for i in range(1, count):
        if spare[i].prefix > spare[i - 1].prefix if in_spare else entries[i].prefix < entries[i - 1].prefix:
            return False
    for i in range(count if in_spare else 0):
        entries[i] = spare[count - 1 - i]
    return True


cdef inline int _postpone(Buffer* work, Range part) except -1:
    (<Range*>reserve(work, sizeof(Range)))[0] = part
    work.size += sizeof(Range)
    return 0


cdef int _split(Buffer* work, Range part, Entry* spare, const uint8_t* arena, bint in_spare) except -1:
    cdef Entry* entries = part.entries
    cdef const Entry* source = spare if in_spare else entries
    cdef uint32_t[(1 << MAX_BITS) + 1] ends
    cdef uint64_t differing = 0, first = source[0].prefix
    cdef size_t i, digit, count = part.count
    for i in range(count):
        differing |= source[i].prefix ^ first
    if differing == 0 and not in_spare:
        return _deepen(work, part, arena)

    cdef int bits = min(MAX_BITS, 65 - leading_zeros(count))
    cdef int shift = max(0, 64 - leading_zeros(differing | 1) - bits)
    cdef size_t mask = (1 << bits) - 1
    cdef uint32_t size, total = 0, largest = 0
    memset(ends, 0, (mask + 1) * sizeof(uint32_t))
    for i in range(count):
        ends[source[i].prefix >> shift & mask] += 1
    for digit in range(mask + 1):
        size = ends[digit]
        ends[digit] = total
        total += size
        largest = max(largest, size)
    if in_spare:
        for i in range(count, 0, -1):
            digit = spare[i - 1].prefix >> shift & mask
            entries[ends[digit]] = spare[i - 1]
            ends[digit] += 1
    else:
        for i in range(count):
            digit = entries[i].prefix >> shift & mask
            spare[ends[digit]] = entries[i]
            ends[digit] += 1
        memcpy(entries, spare, count * sizeof(Entry))

    # Neighbouring small buckets are finished together, in one pass of insertion.
    cdef uint32_t done = 0, start = 0
    if largest > SMALL:
        for digit in range(mask + 1):
            if ends[digit] - start > SMALL:
                _insertion_sort(entries + done, start - done)
                _settle_ties(work, Range(entries + done, start - done, part.depth), arena)
                _postpone(work, Range(entries + start, ends[digit] - start, part.depth))
                done = ends[digit]
            start = ends[digit]
    _insertion_sort(entries + done, count - done)
    return _settle_ties(work, Range(entries + done, count - done, part.depth), arena)


cdef inline void _insertion_sort(Entry* entries, size_t count) noexcept:
    cdef Entry moving
    cdef size_t i, j
    for i in range(1, count):
        if entries[i].prefix < entries[i - 1].prefix:
            moving = entries[i]
            j = i
            while j and moving.prefix < entries[j - 1].prefix:
                entries[j] = entries[j - 1]
                j -= 1
            entries[j] = moving


cdef inline void _prefetch_tie(const Entry* entry, const uint8_t* arena) noexcept:
    """Fetch the records of this entry and the one before, if their keys must be read on."""
    cdef uint32_t tied = -<uint32_t>((entry.prefix == (entry - 1).prefix) & (entry.prefix & 0xFF == 8))
    prefetch(arena + ((entry - 1).offset & tied) + 10)
    prefetch(arena + (entry.offset & tied) + 10)


cdef inline int _settle_ties(Buffer* work, Range part, const uint8_t* arena) except -1:
    cdef size_t start, i = 1, fetched = 1
    while i < part.count:
        if part.entries[i].prefix == part.entries[i - 1].prefix:
            start, fetched = i - 1, max(fetched, i)
            while fetched < min(i + AHEAD, <size_t>part.count):  # ties come in small groups, and in numbers
                _prefetch_tie(part.entries + fetched, arena)
                fetched += 1
            while i < part.count and part.entries[i].prefix == part.entries[start].prefix:
                i += 1
            _deepen(work, Range(part.entries + start, i - start, part.depth), arena)
        i += 1
    return 0


cdef int _deepen(Buffer* work, Range part, const uint8_t* arena) except -1:
    """All these prefixes are equal: either the keys are too, or their next bytes decide."""
    cdef Entry* entries = part.entries
    cdef size_t i
    while entries[0].prefix & 0xFF == 8:
        part.depth += 7
        if _load_prefixes(part, arena):
            return _postpone(work, part)
        if entries[0].prefix & 0xFF == 8:
            part.depth = _shared_bytes(part, arena) - 7
    for i in range(1, part.count):
        entries[i].mark = REPEAT
    return 0


cdef bint _load_prefixes(Range part, const uint8_t* arena) noexcept:
    """Returns whether they differ."""
    cdef Record record
    cdef uint64_t differing = 0
    cdef size_t i, left
    for i in range(part.count):
        if i + 8 < part.count:
            prefetch(arena + part.entries[i + 8].offset)
        read_record(arena + part.entries[i].offset, &record)
        left = record.key_size - part.depth
        part.entries[i].prefix = load_prefix(record.key + part.depth, min(left, 7)) | min(left, 8)
        differing |= part.entries[i].prefix ^ part.entries[0].prefix
    return differing != 0


cdef size_t _shared_bytes(Range part, const uint8_t* arena) noexcept:
    """The length of the start that all these keys share, which is known to pass their prefixes."""
    cdef Record first, other
    cdef uint64_t differing
    cdef size_t i, at
    read_record(arena + part.entries[0].offset, &first)
    cdef size_t shared = first.key_size
    for i in range(1, part.count):
        read_record(arena + part.entries[i].offset, &other)
        shared = min(shared, other.key_size)
        at = part.depth + 7
        while at < shared:
            differing = load64(first.key + at) ^ load64(other.key + at)
            if differing:
                shared = min(shared, at + (trailing_zeros(differing) >> 3))
            at += 8
    return shared
