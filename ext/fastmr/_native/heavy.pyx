"""Remembers the few keys with the most bytes, and the most values, at the cost of two comparisons for any other key."""

from libc.stdint cimport uint8_t

from fastmr._native.buffer cimport new_bytes
from fastmr._native.keys cimport nested_size

from heapq import heappop, heappush

from xxhash import xxh32_intdigest

from fastmr._native.keys import decode_key


cdef enum:
    KEPT = 5
    SHOWN = 120  # characters of a key


cdef class HeavyKeys:
    def __init__(self, bint nested=False):
        self.by_size, self.by_count, self.least_count, self.nested = [], [], 1, nested

    cdef int keep(self, const uint8_t* key, size_t key_size, size_t size, size_t count) except -1:
        name, checksum = identify(new_bytes(key, nested_size(key, key_size) if self.nested else key_size), self.nested)
        entry = name, size, count, checksum
        if size > self.least_size:
            self.least_size = _push(self.by_size, size, entry)
        if count > self.least_count:
            self.least_count = max(_push(self.by_count, count, entry), 1)
        return 0

    def largest(self):
        """(shortened repr, bytes, values, checksum), those with the most bytes first."""
        entries = [entry for heap in (self.by_size, self.by_count) for _, entry in sorted(heap, reverse=True)]
        return list(dict.fromkeys(entries))


cdef size_t _push(list heap, size_t weight, tuple entry) except? 0:
    """Returns the weight that the next entry must exceed."""
    heappush(heap, (weight, entry))
    if len(heap) > KEPT:
        heappop(heap)
    return heap[0][0] if len(heap) == KEPT else 0


def identify(bytes encoded not None, bint nested):
    """A key's shortened repr, and a checksum that tells it from others that are shortened alike."""
    return describe(decode_key(encoded, nested)), xxh32_intdigest(encoded)


def describe(thing, Py_ssize_t limit=SHOWN):
    """`repr(thing)` in at most `limit` characters, whatever `thing` is."""
    try:
        text = repr(thing[:limit] if type(thing) in (str, bytes) else thing)
    except Exception:  # such as an int with too many digits
        text = f"<{type(thing).__name__}>"
    return text if len(text) <= limit else text[:limit - 3] + "..."
