"""The k-way merge: a tree of losers on cached key prefixes. Equal keys come out in the order of their runs.

`losers[0]` is the winner; node i holds the loser of the match between its children 2i and 2i + 1, and run r plays
from place `count + r`.
"""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport Buffer, Record, append, compare, load_prefix, unlikely
from fastmr._native.heavy cimport HeavyKeys, offer
from fastmr._native.keys cimport nested_size
from fastmr._native.runfile cimport RunWriter
from fastmr._native.streams cimport Run


@cython.final
cdef class Merger(Run):
    def __init__(self, runs):
        self.runs = [<Run?>run for run in runs]
        self.count = len(self.runs)
        self.leaves = <Leaf*>PyMem_Calloc(self.count + 1, sizeof(Leaf))
        self.losers = <Node*>PyMem_Calloc(3 * self.count + 1, sizeof(Node))
        if self.leaves == NULL or self.losers == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.leaves)
        PyMem_Free(self.losers)

    cdef int start(self) except -1:
        cdef Node* winners = self.losers + self.count
        cdef Node a, b
        cdef size_t i
        for i in range(self.count):
            self.leaves[i].run = <PyObject*>self.runs[i]
            winners[self.count + i].leaf = i
            self.step(&winners[self.count + i])
        for i in range(self.count - 1, 0, -1):
            a, b = winners[2 * i], winners[2 * i + 1]
            if b.prefix < a.prefix or (b.prefix == a.prefix and self.wins_tie(b.leaf, a.leaf)):
                a, b = b, a
            winners[i], self.losers[i] = a, b
        self.losers[0] = winners[1]
        self.started = True
        return 0

    cdef inline int step(self, Node* node) except -1:
        """Move the node's run on, and cache its prefix. A run that has ended loses to all others."""
        cdef Leaf* leaf = &self.leaves[node.leaf]
        cdef Record* record = &(<Run>leaf.run).record
        if (<Run>leaf.run).advance():
            node.prefix = load_prefix(record.key, record.key_size)
            leaf.second_prefix = load_prefix(record.key + 8, <int64_t>record.key_size - 8)
        else:
            node.prefix = leaf.second_prefix = UINT64_MAX
            leaf.ended = True
        return 0

    cdef bint wins_tie(self, size_t a, size_t b) noexcept:
        cdef Leaf* x = &self.leaves[a]
        cdef Leaf* y = &self.leaves[b]
        if x.second_prefix != y.second_prefix:
            return x.second_prefix < y.second_prefix
        if x.ended or y.ended:
            return y.ended
        cdef Record* left = &(<Run>x.run).record
        cdef Record* right = &(<Run>y.run).record
        cdef int order
        if left.key_size <= 16 or right.key_size <= 16:
            order = <int>left.key_size - <int>right.key_size
        else:
            order = compare(left.key + 16, left.key_size - 16, right.key + 16, right.key_size - 16)
        return (order < 0) | ((order == 0) & (a < b))

    cdef int advance(self) except -1:
        cdef Node winner = self.losers[0]
        cdef Node* rival
        cdef uint64_t swap, prefix, leaf, change
        cdef size_t place
        if unlikely(not self.started):
            if self.count == 0:
                return 0
            self.start()
        elif not self.leaves[winner.leaf].ended:
            self.step(&winner)
            prefix, leaf = winner.prefix, winner.leaf
            place = (self.count + leaf) >> 1
            while place:  # without branches, since who wins cannot be predicted
                rival = &self.losers[place]
                swap = -<uint64_t>(rival.prefix < prefix)
                if unlikely(rival.prefix == prefix):
                    swap = -<uint64_t>self.wins_tie(rival.leaf, leaf)
                change = (rival.prefix ^ prefix) & swap
                rival.prefix ^= change
                prefix ^= change
                change = (rival.leaf ^ leaf) & swap
                rival.leaf ^= change
                leaf ^= change
                place >>= 1
            self.losers[0] = Node(prefix, leaf)
        cdef Leaf* best = &self.leaves[self.losers[0].leaf]
        self.record = (<Run>best.run).record
        return not best.ended


def write_segment(Run run not None, RunWriter writer not None, HeavyKeys heavy=None):
    """Write the run as the writer's next segment. `heavy`, if given, learns the size of each key's values."""
    cdef Record* record = &run.record
    cdef Buffer key = Buffer(NULL, 0, 0)
    cdef size_t size = 0, key_size
    try:
        while run.advance():
            writer.add(record)
            if heavy is None:
                continue
            key_size = min(key.size, record.key_size) if heavy.nested else record.key_size
            if key.size == 0 or compare(key.data, key.size, record.key, key_size):
                offer(heavy, key.data, key.size, size)
                size = key.size = 0
                append(&key, record.key, nested_size(record.key, record.key_size) if heavy.nested else record.key_size)
            size += record.values_size + (record.key_size - key.size) * record.count
        if heavy is not None:
            offer(heavy, key.data, key.size, size)
        writer.end_segment()
    finally:
        free(key.data)
