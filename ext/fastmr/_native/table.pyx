"""The hash combiner: gathers each key's values before they reach the sort buffer, so that a key is sorted once.

    slots | groups, in order of arrival -> | free | <- chains of values

A group holds either one number, which `sum`, `min` or `max` updates in place, or a chain of encoded values. A chain
that reaches a block's size is combined or passed on. Whatever is passed on is older than what stays, so the stable
sort keeps values in input order. Pairs come in batches, so that their cache misses overlap.
"""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy, memset

from fastmr._native.buffer cimport (
    BLOCK_SIZE,
    SLACK,
    Record,
    append,
    copy_padded,
    likely,
    load_masked,
    multiply_fold,
    prefetch,
)
from fastmr._native.combiner cimport NO_FOLD, Combiner, fold_into, start_total, write_total
from fastmr._native.spiller cimport Spiller

import os


cdef enum:
    CHAIN = 2  # a group's state, if it holds no total
    FIRST_SLOTS = 1 << 14
    FULL_CHAIN = BLOCK_SIZE // 2
    AHEAD = 16
    LARGEST = 1 << 28  # bytes that a slot can point into


cdef inline size_t _group_size(size_t key_size) noexcept:
    return 16 + ((key_size + 15) & ~<size_t>15)


cdef inline uint8_t* _data(Chain* chain) noexcept:
    return <uint8_t*>(chain + 1)


cdef inline Slot _slot(uint32_t hash, size_t place) noexcept:
    return place << 4 | hash >> 24


cdef inline bint _may_hold(Slot slot, uint32_t hash) noexcept:
    return slot & 0xFF == hash >> 24


cdef inline size_t _place(Slot slot) noexcept:
    return slot >> 8 << 4


cdef inline uint64_t _stir(uint64_t seed, uint64_t state, uint64_t low, uint64_t high) noexcept:
    return multiply_fold(low ^ seed, high ^ state ^ 0xA0761D6478BD642FULL)


cdef inline uint32_t _finish(uint64_t state) noexcept:
    return (state * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline uint32_t _hash(uint64_t seed, const uint8_t* key, int64_t size, uint64_t head, uint64_t neck) noexcept:
    """Of a key that SLACK bytes follow. Sizes vary beyond prediction, so up to 32 bytes no branch depends on one."""
    cdef uint64_t state = _stir(seed, size, head, neck)
    cdef int64_t at = 32
    load_masked(key + 16, size - 16, &head, &neck)
    state ^= _stir(seed, state, head, neck) & -<uint64_t>(size > 16)
    while at < size:
        load_masked(key + at, size - at, &head, &neck)
        state = _stir(seed, state, head, neck)
        at += 16
    return _finish(state)


cdef inline bint _is_of(const Group* group, const Pending* pair, const uint8_t* base) noexcept:
    cdef uint64_t differing = (group.head ^ pair.head) | (group.neck ^ pair.neck) | (group.key_size ^ pair.key_size)
    cdef uint64_t low = 0, high = 0, own_low = 0, own_high = 0
    if pair.start == IN_PLACE:
        return differing == 0
    load_masked(base + pair.start + 16, <int64_t>pair.key_size - 16, &low, &high)
    load_masked(<const uint8_t*>(group + 1), <int64_t>pair.key_size - 16, &own_low, &own_high)
    return differing | (low ^ own_low) | (high ^ own_high) == 0 and (
        pair.key_size <= 32 or memcmp(<const uint8_t*>(group + 1) + 16, base + pair.start + 32, pair.key_size - 32) == 0
    )


@cython.final
cdef class GroupTable:
    def __init__(self, Spiller spiller not None, Combiner combiner):
        self.spiller, self.combiner = spiller, combiner
        self.fold = NO_FOLD if combiner is None else combiner.fold
        self.seed = int.from_bytes(os.urandom(8))  # the order of output does not depend on it

    def __dealloc__(self):
        free(self.scratch.data)

    cdef void attach(self, uint8_t* memory, size_t size) noexcept:
        """Start empty in this memory, which is aligned and stays the table's until after the next `flush`."""
        size = min(size, <size_t>LARGEST)
        self.memory, self.size, self.slots = memory, (size - SLACK) & ~<size_t>15, <Slot*>memory
        self.most_slots = 16
        while self.most_slots * sizeof(Slot) * 10 <= size:
            self.most_slots *= 2
        self.first_group = self.most_slots * sizeof(Slot)
        self.clear(min(self.most_slots, <size_t>FIRST_SLOTS))

    cdef void clear(self, size_t slots) noexcept:
        memset(self.slots, 0, slots * sizeof(Slot))
        self.mask = slots - 1
        self.groups_end, self.chains_start = self.first_group, self.size
        self.count = self.seen = 0

    cdef Py_ssize_t absorb(self, const uint8_t* base, Pending* pairs, Py_ssize_t count) except -1:
        """Take these pairs in order, until one does not fit. Returns how many were taken."""
        cdef Slot* slots = self.slots
        cdef uint8_t* memory = self.memory
        cdef size_t place, mask = self.mask
        cdef uint64_t seed = self.seed
        cdef Fold fold = self.fold
        cdef Pending* pair
        cdef const uint8_t* value
        cdef Group* group
        cdef Py_ssize_t i
        for i in range(count):
            pair = &pairs[i]
            if pair.start == IN_PLACE:
                pair.hash = _finish(_stir(seed, pair.key_size, pair.head, pair.neck))
            else:
                load_masked(base + pair.start, pair.key_size, &pair.head, &pair.neck)
                pair.hash = _hash(seed, base + pair.start, pair.key_size, pair.head, pair.neck)
            prefetch(&slots[pair.hash & mask])
        for i in range(count):  # a key's slot is most likely the first or the second that it could have
            pair = &pairs[i]
            place = (pair.hash + (not _may_hold(slots[pair.hash & mask], pair.hash))) & mask
            pair.guess = _place(slots[place]) & -<size_t>_may_hold(slots[place], pair.hash)
            prefetch(memory + pair.guess)
            prefetch(memory + pair.guess + (16 if pair.start == IN_PLACE else 32))
        for i in range(count if fold == NO_FOLD else 0):
            prefetch(memory + <uint32_t>(<Group*>(memory + pairs[i].guess)).number)

        for i in range(count):
            pair = &pairs[i]
            group = <Group*>(memory + pair.guess)
            if not likely(pair.guess and _is_of(group, pair, base)):
                place = pair.hash & self.mask
                while slots[place]:
                    group = <Group*>(memory + _place(slots[place]))
                    if _may_hold(slots[place], pair.hash) and _is_of(group, pair, base):
                        break
                    place = (place + 1) & self.mask
                if slots[place] == 0:
                    if self.insert(&slots[place], base, pair):
                        continue
                    self.seen += i
                    return i
            value = values_of(pair, base) + pair.spelling_size
            if not (group.state != CHAIN and fold_into(fold, &group.state, &group.number, value)):
                if pair.value_size and not self.extend(group, value, pair.value_size):
                    self.seen += i
                    return i
        self.seen += count
        return count

    cdef int insert(self, Slot* slot, const uint8_t* base, const Pending* pair) except -1:
        cdef size_t size = _group_size(pair.key_size), values_size = pair.spelling_size + pair.value_size
        if 4 * self.count > 3 * self.mask or self.groups_end + size + values_size + SLACK > self.chains_start:
            return 0
        cdef Group* group = <Group*>(self.memory + self.groups_end)
        cdef const uint8_t* value = values_of(pair, base)
        cdef Chain* chain
        slot[0] = _slot(pair.hash, self.groups_end)
        self.groups_end += size
        group.key_size, group.head, group.neck = pair.key_size, pair.head, pair.neck
        if pair.start != IN_PLACE:
            memcpy(group + 1, base + pair.start + 16, 16)  # there is room, whether or not the key is so long
            if pair.key_size > 32:
                memcpy(<uint8_t*>(group + 1) + 16, base + pair.start + 32, pair.key_size - 32)
        if self.fold == NO_FOLD or not start_total(&group.state, &group.number, value):
            chain = self.new_chain(values_size)
            chain.size, chain.count, chain.spelling_size = values_size, pair.value_size != 0, pair.spelling_size
            memcpy(_data(chain), value, values_size)
            group.state, group.number = CHAIN, self.chains_start
        self.count += 1
        if 2 * self.count > self.mask and self.mask + 1 < self.most_slots:
            self.grow()
        return 1

    cdef void grow(self) noexcept:
        cdef size_t slots = min(4 * (self.mask + 1), self.most_slots), place, i, at = self.first_group
        cdef uint32_t[AHEAD] hashes, places
        cdef Group* group
        memset(self.slots, 0, slots * sizeof(Slot))
        self.mask = slots - 1
        for i in range(self.count + AHEAD):
            if i >= AHEAD:
                place = hashes[i % AHEAD] & self.mask
                while self.slots[place]:
                    place = (place + 1) & self.mask
                self.slots[place] = _slot(hashes[i % AHEAD], places[i % AHEAD])
            if i < self.count:
                group = <Group*>(self.memory + at)
                hashes[i % AHEAD] = _hash(self.seed, <uint8_t*>group + 16, group.key_size, group.head, group.neck)
                places[i % AHEAD] = at
                prefetch(&self.slots[hashes[i % AHEAD] & self.mask])
                at += _group_size(group.key_size)

    cdef Chain* new_chain(self, size_t capacity) noexcept:
        """An empty chain at `chains_start`, or NULL if there is no room."""
        capacity = (capacity + 15) & ~<size_t>15
        if self.groups_end + sizeof(Chain) + capacity > self.chains_start:
            return NULL
        self.chains_start -= sizeof(Chain) + capacity
        cdef Chain* chain = <Chain*>(self.memory + self.chains_start)
        chain[0] = Chain(0, capacity, 0, 0)
        return chain

    cdef int extend(self, Group* group, const uint8_t* value, size_t size) except -1:
        """Add a value to the group's chain. Returns 0 if there is no room."""
        cdef Chain* chain = <Chain*>(self.memory + group.number) if group.state == CHAIN else NULL
        cdef Chain* larger
        cdef Record held
        cdef size_t needed = size
        if chain != NULL and chain.size + size > chain.capacity and chain.size + size > FULL_CHAIN:
            self.relieve(group)
            needed += chain.size if chain.count else 0  # room enough that combining again and again stays linear
        if chain == NULL or chain.size + needed > chain.capacity:
            self.view(group, &held)
            larger = self.new_chain((3 if held.values_size < 1024 else 2) * (held.values_size + size))
            if larger == NULL:
                return 0
            larger.size, larger.count = held.values_size, held.count
            larger.spelling_size = chain.spelling_size if chain != NULL else 0
            memcpy(_data(larger), held.values, held.values_size)
            group.state, group.number, chain = CHAIN, self.chains_start, larger
        if size == 1:
            _data(chain)[chain.size] = value[0]
        elif chain.size + 16 <= chain.capacity:
            copy_padded(_data(chain) + chain.size, value, size)
        else:
            memcpy(_data(chain) + chain.size, value, size)
        chain.size += size
        chain.count += 1
        return 1

    cdef int view(self, Group* group, Record* record) except -1:
        """The group as a record, valid until `scratch` is used again."""
        cdef Chain* chain
        record.key, record.key_size = <uint8_t*>group + 16, group.key_size
        if group.state == CHAIN:
            chain = <Chain*>(self.memory + group.number)
            record.values, record.values_size, record.count = _data(chain), chain.size, chain.count
            return 0
        self.scratch.size = 0
        write_total(&self.scratch, group.state, group.number)
        record.values, record.values_size, record.count = self.scratch.data, self.scratch.size, 1
        return 0

    cdef int relieve(self, Group* group) except -1:
        """Make room in a full chain: combine it, and unless that shrinks it well, pass it on."""
        cdef Chain* chain = <Chain*>(self.memory + group.number)
        cdef Record record
        if chain.count < (1 if self.combiner is None else 2):
            return 0
        _combined(self, group, &record)
        if 4 * record.values_size <= 3 * <size_t>chain.size:
            memcpy(_data(chain), record.values, record.values_size)
            chain.size, chain.count = record.values_size, record.count
        else:
            self.spiller.accept(&record)
            chain.size, chain.count = chain.spelling_size, 0
        return 0

    cdef int flush(self) except -1:
        """Combine every group, pass it on, and become empty."""
        cdef size_t at = self.first_group
        cdef Group* group
        cdef Record record
        while at < self.groups_end:
            group = <Group*>(self.memory + at)
            at += _group_size(group.key_size)
            _combined(self, group, &record)
            if record.count or self.combiner is None:
                self.spiller.accept(&record)
        self.clear(self.mask + 1)
        return 0


cdef inline int _combined(GroupTable table, Group* group, Record* record) except -1:
    table.view(group, record)
    if table.combiner is not None and record.count > 1:
        table.scratch.size = 0
        append(&table.scratch, record.values, (<Chain*>(table.memory + group.number)).spelling_size)
        record.count = table.combiner.combine(record, &table.scratch)
        record.values, record.values_size = table.scratch.data, table.scratch.size
    return 0
