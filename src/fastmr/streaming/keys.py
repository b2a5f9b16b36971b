"""Hadoop's key ranges, and the partitioner and order that they give."""

import re
from typing import NamedTuple

from msgspec import Struct

from fastmr._native.keyfields import HadoopPartitioner, KeyFields, Ordering, Restoring
from fastmr._native.streams import Sink
from fastmr.errors import UsageError

_PLACE = r"([0-9]{1,9})(?:\.([0-9]{1,9}))?([nr]*)"
_RANGE = re.compile(f"{_PLACE}(?:,{_PLACE})?")
_SHARED = "-n", "-r", "-nr"
"""They hold for each range that has no letters of its own."""


class Range(NamedTuple):
    """Counted from 1. A last field of 0 is the key's end, and a last character of 0 the field's."""

    first_field: int = 1
    first_character: int = 1
    last_field: int = 0
    last_character: int = 0
    numeric: bool = False
    reverse: bool = False


def parse_ranges(options: str, name: str) -> tuple[tuple[Range, ...], list[str]]:
    """The ranges in options such as `-k2,2nr -k1,1`, and the words that Hadoop passes over. `name` is for errors."""
    words = re.sub(r"(?<!\S)-k\s+", "-k", options).split()
    shared = "".join(word for word in words if word in _SHARED)
    ranges = []
    for word in [word for word in words if word.startswith("-k")] or ["-k1"] * bool(options):
        found = _RANGE.fullmatch(word[2:])
        if not (found and int(found[1]) and int(found[2] or 1)):
            raise UsageError(f"In {name}, {word!r} is not -k FIELD[.CHAR][nr][,FIELD[.CHAR][nr]], counted from 1.")
        letters = found[3] + (found[6] or "") or shared
        first, last = (int(found[1]), int(found[2] or 1)), (int(found[4] or 0), int(found[5] or 0))
        ranges.append(Range(*first, *last, "n" in letters, "r" in letters))
    return tuple(ranges), [word for word in words if word not in _SHARED and not word.startswith("-k")]


class Keys(Struct, frozen=True):
    """A job's partitioner and comparator. It stands as the job's `partitioner`."""

    separator: bytes = b"\t"
    partition: tuple[Range, ...] | None = None
    """None is the default partitioner, which differs from the key-field one with no ranges."""
    order: tuple[Range, ...] = ()

    def __call__(self, key: bytes, reducers: int) -> int:
        return self._native(reducers).partition(key)

    def _native(self, reducers: int) -> HadoopPartitioner:
        fields = None if self.partition is None else KeyFields(self.partition, self.separator)
        return HadoopPartitioner(reducers, fields, ordered=bool(self.order))

    def to_shuffle(self, sink: Sink, reducers: int) -> Sink:
        """Where to put the pairs that are bound for the shuffle's `sink`."""
        return Ordering(sink, KeyFields(self.order, self.separator), self._native(reducers)) if self.order else sink

    def from_shuffle(self, sink: Sink) -> Sink:
        """Where to put the shuffle's pairs, for `sink` to get them as they were."""
        return Restoring(sink) if self.order else sink
