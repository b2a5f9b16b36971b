"""The k-way merge: a tree of losers on cached key prefixes. Equal keys come out in the order of their runs.

`losers[0]` is the winner; node i holds the loser of the match between its children 2i and 2i + 1, and run r plays
from place `count + r`.
"""

cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free

from fastmr._native.buffer cimport (
    Buffer,
    Record,
    append,
    compare,
    is_less128,
    likely,
    load_prefix,
    swap_where,
    unlikely,
)
from fastmr._native.heavy cimport HeavyKeys, offer
from fastmr._native.joiner cimport Joiner
from fastmr._native.keys cimport KEY_MORE, nested_size
from fastmr._native.runfile cimport RunWriter
from fastmr._native.streams cimport Run


cdef enum:
    PREFIX = 13
    LONG = 14  # as a size: there is more than the prefix
    ENDED = 255  # as a size: the run has no more records
    RUN_BITS = 0xFFFF

MAX_RUNS = RUN_BITS + 1


cdef inline Record* _record(Merger merger, size_t run) noexcept:
    return &(<Run>PyList_GET_ITEM(merger.runs, run)).record


@cython.final
cdef class Merger(Run):
    def __init__(self, runs):
        self.runs = [<Run?>run for run in runs]
        self.count = len(self.runs)
        if self.count > MAX_RUNS:
            raise ValueError("too many runs for one merge")
        self.losers = <Node*>PyMem_Calloc(3 * self.count + 1, sizeof(Node))
        if self.losers == NULL:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.losers)

    cdef int start(self) except -1:
        cdef Node* winners = self.losers + self.count
        cdef Node a, b
        cdef size_t i
        for i in range(self.count):
            self.step(i, &winners[self.count + i])
        for i in range(self.count - 1, 0, -1):
            a, b = winners[2 * i], winners[2 * i + 1]
            if self.beats(b, a):
                a, b = b, a
            winners[i], self.losers[i] = a, b
        self.losers[0] = winners[1]
        self.started = True
        return 0

    cdef inline int step(self, size_t run, Node* node) except -1:
        """Move the run on, and make `node` stand for its record. A run that has ended loses to all others."""
        cdef Record* record = _record(self, run)
        if unlikely(not (<Run>PyList_GET_ITEM(self.runs, run)).advance()):
            node[0] = Node(UINT64_MAX, ~<uint64_t>RUN_BITS | run)
            return 0
        cdef int64_t size = min(record.key_size, <size_t>LONG)
        node.high = load_prefix(record.key, size)
        node.low = load_prefix(record.key + 8, min(size, <int64_t>PREFIX) - 8) | size << 16 | run
        return 0

    cdef inline bint beats(self, Node a, Node b) noexcept:
        if unlikely((a.high ^ b.high) | (a.low ^ b.low) >> 16 | ((a.low >> 16 & 0xFF) ^ LONG) == 0):
            return self.wins_tie(a.low & RUN_BITS, b.low & RUN_BITS)
        return is_less128(a.high, a.low, b.high, b.low)

    cdef bint wins_tie(self, size_t a, size_t b) noexcept:
        cdef Record* x = _record(self, a)
        cdef Record* y = _record(self, b)
        cdef int order = compare(x.key + PREFIX, x.key_size - PREFIX, y.key + PREFIX, y.key_size - PREFIX)
        return (order < 0) | ((order == 0) & (a < b))

    cdef int advance(self) except -1:
        cdef Node* losers = self.losers
        cdef Node winner = losers[0]
        cdef Node rival
        cdef uint64_t swap
        cdef bint quick
        cdef size_t place = (self.count + (winner.low & RUN_BITS)) >> 1
        if unlikely(not self.started):
            if self.count == 0:
                return 0
            self.start()
            winner = losers[0]
        elif winner.low >> 16 & 0xFF != ENDED:
            self.step(winner.low & RUN_BITS, &winner)
            quick = self.credit > 0
            # Who wins cannot be predicted, so no branch depends on it. Where ties are rare, one word decides.
            while quick and place and likely(losers[place].high != winner.high):
                swap = -<uint64_t>(losers[place].high < winner.high)
                swap_where(swap, &losers[place].high, &winner.high)
                swap_where(swap, &losers[place].low, &winner.low)
                place >>= 1
            self.credit = min(self.credit, 64) + 1 if not (quick and place) else self.credit - 32
            while place:
                rival = losers[place]
                swap = -<uint64_t>self.beats(rival, winner)
                swap_where(swap, &rival.high, &winner.high)
                swap_where(swap, &rival.low, &winner.low)
                losers[place] = rival
                place >>= 1
            losers[0] = winner
        self.record = _record(self, winner.low & RUN_BITS)[0]
        return winner.low >> 16 & 0xFF != ENDED


def write_segment(Run run not None, RunWriter writer not None):
    """Write the run, record for record, as the writer's next segment."""
    while run.advance():
        writer.add(&run.record)
    writer.end_segment()


def join_segment(Run run not None, Joiner joiner not None, HeavyKeys heavy not None):
    """Write the run as the next segment of a map's output. `heavy` learns the size of each key's values."""
    cdef Record* record = &run.record
    cdef Buffer key = Buffer(NULL, 0, 0)  # without the value that `sort_values` adds
    cdef size_t size = 0, count = 0
    try:
        while run.advance():
            if key.size and compare(joiner.key.data, joiner.key.size, record.key, record.key_size) == 0:
                joiner.extend(record)
            else:
                if key.size:
                    joiner.end()
                joiner.begin(record)
                if not (heavy.nested and _starts_with(record, &key)):
                    offer(heavy, key.data, key.size, size, count)
                    size = nested_size(record.key, record.key_size) if heavy.nested else record.key_size
                    key.size = 0
                    append(&key, record.key, size)
                    size = count = 0
            size += record.values_size + (record.key_size - key.size) * record.count
            count += record.count
        if key.size:
            joiner.end()
        offer(heavy, key.data, key.size, size, count)
        joiner.writer.end_segment()
    finally:
        free(key.data)


cdef inline bint _starts_with(const Record* record, const Buffer* key) noexcept:
    return (
        0 < key.size < record.key_size
        and record.key[key.size] != KEY_MORE
        and compare(key.data, key.size, record.key, key.size) == 0
    )
