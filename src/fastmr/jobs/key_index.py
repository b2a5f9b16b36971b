"""Finds keys among those of a small table. Arrow's own lookups would build their hash table anew for each batch."""

from functools import cached_property
from itertools import repeat, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastmr.jobs.arrays import Numbers, last_words, padded_text, take, to_numpy
from fastmr.jobs.tables import python_keys

FACTOR = np.uint64(0x9E3779B97F4A7C15)
HASHED_BYTES = 64
MOST_IN_BUCKET = 32
MOST_WORDS = 3
"""Keys of at most this many times eight bytes are compared as numbers, which is faster than as strings."""


class KeyIndex:
    """Gives each distinct key a number from 0 to `size` - 1. None, and a key that is not there, get -1.

    An array of ints or strings is searched by its hashes, if they tell its keys apart. A dict serves for all else.
    """

    def __init__(self, keys: pa.Array | list[Any]) -> None:
        self.hashes: Numbers | None = None
        if not (isinstance(keys, pa.Array) and keys.type in (pa.int64(), pa.string())):
            self.keys = [key for key in dict.fromkeys(python_keys(keys)) if key is not None]
        else:
            keys = keys.unique().drop_null()
            hashes, words = hashes_of(keys)
            order = np.argsort(hashes)
            self.keys, hashes = take(keys, order), hashes[order]
            self.words = [each[order] for each in words] if len(words) <= MOST_WORDS else None
            self.shift = np.uint64(63 - len(keys).bit_length())
            counts = np.bincount((hashes >> self.shift).view(np.int64), minlength=2 << len(keys).bit_length())
            if 0 < counts.max() <= MOST_IN_BUCKET and (hashes[1:] != hashes[:-1]).all():
                self.hashes, self.buckets = np.append(hashes, ~np.uint64(0)), (counts.cumsum() - counts).astype("i4")
        self.size = len(self.keys)

    @cached_property
    def numbers(self) -> dict[Any, int]:
        return dict(zip(python_keys(self.keys), range(self.size), strict=True))

    def find(self, keys: Any) -> Numbers:
        if self.hashes is None or getattr(keys, "type", None) != getattr(self.keys, "type", None):
            return np.fromiter(map(self.numbers.get, python_keys(keys), repeat(-1)), np.int64, len(keys))
        hashes, words = hashes_of(keys)
        numbers = self.buckets.take((hashes >> self.shift).view(np.int64)).astype(np.int64)
        behind = np.flatnonzero(self.hashes.take(numbers) < hashes)
        while len(behind):
            numbers[behind] += 1
            behind = behind[self.hashes.take(numbers[behind]) < hashes[behind]]
        numbers = np.minimum(numbers, self.size - 1)
        if self.words is None:
            same = pc.equal(take(self.keys, numbers), keys)
            return np.where(to_numpy(pc.and_kleene(same, same.is_valid())), numbers, -1)
        # With the same words, the same hash means the same length, or the same int.
        same = (self.hashes.take(numbers) == hashes) & to_numpy(keys.is_valid())
        for own, given in zip_longest(self.words, words):
            same &= (0 if own is None else own.take(numbers)) == (0 if given is None else given)
        return np.where(same, numbers, -1)


def hashes_of(keys: pa.Array) -> tuple[Numbers, list[Numbers]]:
    """Of ints, or of strings by their length and their last words, which come second. A null gets any."""
    if keys.type == pa.int64():
        return mixed(np.frombuffer(keys.buffers()[1] or b"", np.uint64, len(keys), 8 * keys.offset)), []
    bounds, text = padded_text(keys, HASHED_BYTES)
    sizes = np.diff(bounds)
    hashes, words = sizes.astype(np.uint64), list(last_words(text, bounds[1:], sizes, HASHED_BYTES))
    for place, each in enumerate(words):
        hashes += mixed(each) * (2 * place + 1)  # A word from before the string adds 0.
    return mixed(hashes), words


def mixed(words: Numbers) -> Numbers:
    """No two words give the same."""
    for _ in range(2):
        words = (words ^ words >> 32) * FACTOR
    return words
