"""Remembers the few keys with the most bytes of values, at the cost of one comparison for every other key."""

from libc.stdint cimport uint8_t

from fastmr._native.keys cimport read_key

from heapq import heappop, heappush


cdef enum:
    KEPT = 5
    SHOWN = 120  # characters of a key


cdef class HeavyKeys:
    def __init__(self, bint nested=False):
        self.heap = []
        self.nested = nested

    cdef int keep(self, const uint8_t* key, size_t key_size, size_t size) except -1:
        heappush(self.heap, (size, describe(read_key(key, key_size, self.nested))))
        if len(self.heap) > KEPT:
            heappop(self.heap)
        if len(self.heap) == KEPT:
            self.threshold = self.heap[0][0]
        return 0

    def largest(self):
        """(shortened repr, bytes), the heaviest first."""
        return [(key, size) for size, key in sorted(self.heap, reverse=True)]


def describe(thing, Py_ssize_t limit=SHOWN):
    """`repr(thing)` in at most `limit` characters, whatever `thing` is."""
    try:
        text = repr(thing[:limit] if type(thing) in (str, bytes) else thing)
    except Exception:  # such as an int with too many digits
        text = f"<{type(thing).__name__}>"
    return text if len(text) <= limit else text[:limit - 3] + "..."
