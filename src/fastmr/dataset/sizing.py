"""Where a dataset's rounds need other sizes than the engine would choose from the bytes of their input."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy

from fastmr.dataset.graph import Read
from fastmr.dataset.groups import JOINED_PAIRS
from fastmr.engine import default_reducers
from fastmr.errors import InputError
from fastmr.formats.files import FileInput
from fastmr.result import Result

FIXED_SPLIT_SIZE = 4 << 20
"""For a round in which an item's place is a count within its task."""

_JOINED_PAIRS_IN_A_TASK = 250_000
_FEW_REDUCERS = 4
_SMALL, _LARGE = 2 << 20, 72 << 20
"""From the second, the engine chooses at least `_FEW_REDUCERS` by itself."""
_FILLED = 0.9
"""The share of `part_size` that a part is meant to take. The rest is for chance, so that few run over."""
_MANY_REDUCERS = 1000


def reducers(reads: Sequence[Read], distributed: bool) -> int | None:
    """A reducer runs steps too, so it pays to have several much earlier than for a job. None if the input is large."""
    may_be_more = distributed and any(isinstance(read.input, FileInput) for read in reads)  # Hosts may hold files too.
    size = _LARGE if may_be_more else sum(map(_size, reads))
    if size >= _LARGE:
        return None
    return _FEW_REDUCERS if size >= _SMALL or _total(reads, JOINED_PAIRS) >= _JOINED_PAIRS_IN_A_TASK else 1


def equal_parts(reads: Sequence[Read], part_size: int | None) -> int | None:
    """The reducers for a random order of files' records. It goes by the files' sizes, whatever the workers and splits.

    With a `part_size` there are enough for one file each, if the records take as much room as they did.
    """
    inputs = [copy(read.input) for read in reads if isinstance(read.input, FileInput)]
    try:
        files = [(file.size, input._content_size(file)) for input in inputs for file in input._to_read()]
    except InputError:  # The round will say what is missing, or find it on the hosts.
        return None
    if len(inputs) < len(reads) or not files:
        return None
    stored, content = map(sum, zip(*files, strict=True))
    usual = max(default_reducers(content), _FEW_REDUCERS if content >= _SMALL else 1)
    return min(int(stored / (part_size * _FILLED)) + 1, max(usual, _MANY_REDUCERS)) if part_size else usual


def split_size(reads: Sequence[Read]) -> int | None:
    """A few bytes of a join's blocks may stand for many items, so their size alone would give too few tasks."""
    tasks = min(_total(reads, JOINED_PAIRS) // _JOINED_PAIRS_IN_A_TASK, 1024)
    size = sum(map(_size, reads)) // tasks + 1 if tasks > 1 else _LARGE
    return size if size < 1 << 20 else None


def _total(reads: Sequence[Read], counter: str) -> int:
    return sum(read.input.counters.get(counter, 0) for read in reads if isinstance(read.input, Result))


def _size(read: Read) -> int:
    """An input that cannot tell counts as large. If it is missing, the round will say so."""
    input = read.input
    if isinstance(input, Result):
        return input.counters.get("output.bytes", 0)
    if hasattr(input, "_size"):
        with suppress(InputError):
            return int((copy(input) if isinstance(input, FileInput) else input)._size())  # A copy lists afresh.
    return _LARGE
