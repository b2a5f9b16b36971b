"""What `join` and `group_by_key` do with one key's values, in bounded memory however many there are."""

import heapq
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, islice, product, repeat
from operator import itemgetter
from tempfile import mkstemp
from typing import Any, NamedTuple

from fastmr._native.pairs import PairsWriter, pickler, read_pairs
from fastmr.formats import hooks
from fastmr.task.context import context, counter

JOINED_PAIRS = "dataset.joined_pairs"
"""A counter: the items that the blocks of keys with many values stand for."""
LEFT, RIGHT = 0, 1

_FEW = 128
"""Values that are held without a look at their size."""
_PAIRS_IN_A_BLOCK = 1 << 16
_FAN_IN = 32
_second = itemgetter(1)

Block = tuple[Any, list[Any], list[Any]]


class _Spool:
    """Values in the task's scratch folder, which can be read again and again."""

    def __init__(self, values: Iterable[Any]) -> None:
        descriptor, self._path = mkstemp(dir=context().scratch)
        with open(descriptor, "wb") as stream:
            writer = PairsWriter(stream)
            for value in values:
                writer.write(None, value)
            writer.close()

    def __iter__(self) -> Iterator[Any]:
        with closing(read_pairs(open(self._path, "rb"), self._path)) as records:
            yield from map(_second, records)

    def last_read(self) -> Iterator[Any]:
        yield from self
        self.remove()

    def remove(self) -> None:
        os.remove(self._path)


def _batches(values: Iterator[Any], most: int = 1 << 62) -> Iterator[list[Any]]:
    """Lists that fit in memory, by the size of the first few values of each."""
    while batch := list(islice(values, min(_FEW, most))):
        if len(batch) == _FEW:
            fitting = _FEW * max(hooks.memory.get() // 32, 1 << 16) // len(pickler.get()(batch))
            batch += islice(values, max(min(fitting, most) - _FEW, 0))
        yield batch


class Grouping(NamedTuple):
    reducer: Callable[[Any], Any]
    sort_by: Callable[[Any], Any] | None

    def __call__(self, values: Iterator[Any]) -> Any:
        if self.reducer is len:
            return sum(1 for _ in values)
        return self.reducer(values if self.sort_by is None else _sorted(values, self.sort_by))


def _sorted(values: Iterator[Any], key: Callable[[Any], Any]) -> Iterator[Any]:
    """Stable."""
    few = list(islice(values, _FEW))
    if len(few) < _FEW:
        few.sort(key=key)
        return iter(few)
    spools: list[_Spool] = []
    held: list[Any] = []
    for batch in _batches(chain(few, values)):
        if held:
            spools.append(_Spool(held))
        held = sorted(batch, key=key)
    while len(spools) > _FAN_IN:
        groups = (spools[at : at + _FAN_IN] for at in range(0, len(spools), _FAN_IN))
        spools = [_Spool(heapq.merge(*map(_Spool.last_read, group), key=key)) for group in groups]
    return iter(heapq.merge(*map(_Spool.last_read, spools), held, key=key) if spools else held)


class Matching(NamedTuple):
    """Makes blocks (key, left values, right values) of a key's tagged values, in which the right ones come first.

    `joined` makes the items of a block. That is left to the next round, whose tasks share the blocks of a hot key.
    """

    keeps_left: bool
    keeps_right: bool

    def __call__(self, key: Any, tagged: Iterator[tuple[int, Any]]) -> Iterable[Block]:
        few = list(islice(tagged, _FEW))
        if len(few) == _FEW:
            return self._blocks(key, chain(few, tagged))
        sides: tuple[list[Any], list[Any]] = [], []
        for side, value in few:
            sides[side].append(value)
        lefts, rights = sides
        if (lefts or self.keeps_right) and (rights or self.keeps_left):
            return [(key, lefts or [None], rights or [None])]
        return ()

    def _blocks(self, key: Any, tagged: Iterator[tuple[int, Any]]) -> Iterator[Block]:
        rights: list[Any] = []
        spool, matched = None, False
        for side, group in groupby(tagged, itemgetter(0)):
            values = map(_second, group)
            if side == RIGHT:
                rights = next(_batches(values))
                if more := list(islice(values, 1)):
                    spool = _Spool(chain(more, values))
            elif spool:
                matched = True
                for left in values:
                    for batch in _batches(chain(rights, spool)):
                        yield _counted(key, [left], batch)
            elif rights or self.keeps_left:
                matched = True
                for lefts in _batches(values, max(_PAIRS_IN_A_BLOCK // max(len(rights), 32), 32)):
                    yield _counted(key, lefts, rights or [None])
        if self.keeps_right and not matched:
            yield from ((key, [None], batch) for batch in _batches(chain(rights, spool or ())))
        if spool:
            spool.remove()


def _counted(key: Any, lefts: list[Any], rights: list[Any]) -> Block:
    counter(JOINED_PAIRS).add(len(lefts) * len(rights))
    return key, lefts, rights


def joined(block: Block) -> Iterable[tuple[Any, tuple[Any, Any]]]:
    key, lefts, rights = block
    return zip(repeat(key), product(lefts, rights))
