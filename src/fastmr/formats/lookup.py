"""A kept round in key order, which mappers read from any key on. Its parts may be on any host."""

from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import accumulate, dropwhile
from typing import Any

from fastmr._native.keys import encode_key
from fastmr._native.pairs import read_pairs
from fastmr.formats.base import Pair
from fastmr.formats.local import open_file

_STEP = 128 << 10
"""Bytes between the places that a search tries."""


class Lookup:
    """`parts` has the size of each, by path. They last for as long as `owner` does, which stays in the driver."""

    def __init__(self, number: int, parts: Mapping[str, int], owner: object = None) -> None:
        self._number, self._parts, self._owner = number, dict(parts), owner

    def __reduce__(self) -> tuple[Any, ...]:
        return Lookup, (self._number, self._parts)

    def _content_digest(self, walk: Any) -> bytes:
        """The parts' names tell which attempts wrote them, so they are no part of a job's fingerprint."""
        walk.looked_up.update(self._parts)
        return b"round %d" % self._number

    def starting_at(self, key: Any) -> Iterator[Pair]:
        """The pairs whose keys are this one or later, in order."""
        wanted, places = encode_key(key), range(0, sum(self._parts.values()), _STEP)

        def is_late(place: int) -> bool:
            with closing(self._after(place)) as pairs:
                return next((encode_key(first) >= wanted for first, _ in pairs), True)

        start = (bisect_left(places, True, lo=1, key=is_late) - 1) * _STEP
        return dropwhile(lambda pair: encode_key(pair[0]) < wanted, self._after(start))

    def _after(self, place: int) -> Generator[Pair, None, None]:
        """From the first block that starts at this byte of all the parts, or later."""
        starts = list(accumulate(self._parts.values(), initial=0))
        first = bisect_right(starts, place) - 1
        for path, start in list(zip(self._parts, starts, strict=False))[first:]:
            with closing(read_pairs(open_file(path), path, max(place - start, 0))) as pairs:
                yield from pairs
