"""Puts a left row and a right row together: one pair at a time, or whole columns of them in bounded pieces."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from fastmr.jobs.arrays import Numbers, string_bounds, take, to_arrow
from fastmr.jobs.tables import Row, Table

LEFT, RIGHT = 0, 1
KEPT = {"inner": (), "left": (LEFT,), "right": (RIGHT,), "outer": (LEFT, RIGHT)}
PIECE_ROWS = 1 << 15
PIECE_BYTES = 4 << 20


@dataclass
class Columns:
    """Some rows of one table."""

    arrays: list[pa.Array]

    @cached_property
    def sizes(self) -> Numbers:
        """About how many bytes each row takes. A last 0 stands for the row -1."""
        sizes = np.zeros(len(self.arrays[0]) + 1, np.int64)
        for array in self.arrays:
            if array.type in (pa.string(), pa.binary()):
                sizes[:-1] += np.diff(string_bounds(array))
            else:
                sizes[:-1] += array.nbytes // max(len(array), 1)
        return sizes


@dataclass
class Joining:
    """The two tables. A row that has no partner is kept if its side is in `kept`."""

    tables: tuple[Table, Table]
    kept: tuple[int, ...]

    def __post_init__(self) -> None:
        left, right = self.tables
        self.as_text = left.is_csv or right.is_csv
        self.names = list(left.names)
        """The left columns, then the right ones but for the join column. A name that is taken gets `_right` added."""
        for name in right.names[: right.on] + right.names[right.on + 1 :]:
            while name in self.names:
                name += "_right"
            self.names.append(name)

    def row(self, left: Row | None, right: Row | None) -> dict[str, Any]:
        width, left_on, on = len(self.tables[LEFT].names), self.tables[LEFT].on, self.tables[RIGHT].on
        right = right or (None,) * len(self.tables[RIGHT].names)
        left = left or tuple(right[on] if index == left_on else None for index in range(width))
        return dict(zip(self.names, left + right[:on] + right[on + 1 :], strict=True))

    def batches(
        self, left: Columns, left_rows: Numbers, right: Columns, right_rows: Numbers
    ) -> Iterator[tuple[slice, pa.StructArray]]:
        """Pieces of the pairs of rows, each with its joined rows. The row -1 is none."""
        left_on, on = self.tables[LEFT].on, self.tables[RIGHT].on
        pieces = np.cumsum(left.sizes[left_rows] + right.sizes[right_rows]) // PIECE_BYTES
        for start, end in pairwise([0, *(np.flatnonzero(np.diff(pieces)) + 1), len(pieces)]):
            lefts, rights = left_rows[start:end], right_rows[start:end]
            arrays = take_all(left.arrays, lefts) + take_all(right.arrays[:on] + right.arrays[on + 1 :], rights)
            if lefts.min() < 0:
                keys = take(right.arrays[on], rights)
                arrays[left_on] = either(arrays[left_on], keys, lefts < 0)
            yield slice(start, end), pa.StructArray.from_arrays(arrays, self.names)


def either(one: pa.Array, other: pa.Array, is_other: Numbers) -> pa.Array:
    if is_other.all():
        return other
    if one.type == other.type:
        return take(pa.concat_arrays([one, other]), np.arange(len(one)) + len(one) * is_other)
    return pa.UnionArray.from_sparse(to_arrow(is_other.astype(np.int8)), [one, other])


def take_all(arrays: list[pa.Array], rows: Numbers) -> list[pa.Array]:
    if rows[0] >= 0 and (np.diff(rows) == 1).all():
        return [array[rows[0] : rows[-1] + 1] for array in arrays]
    return [take(array, rows) for array in arrays]


def pairings(firsts: Numbers, counts: Numbers, kept: Numbers | bool) -> Iterator[tuple[Numbers, Numbers]]:
    """Each row with each of its partners, which follow one another from its first; or, if it is kept, with -1."""
    copies = np.maximum(counts, kept)
    ends = np.cumsum(copies)
    shifts = firsts - (ends - copies)
    for start in range(0, int(copies.sum()), PIECE_ROWS):
        places = np.arange(start, min(start + PIECE_ROWS, ends[-1]))
        first, last = np.searchsorted(ends, places[[0, -1]], "right")
        here = np.diff(np.minimum(ends[first : last + 1], places[-1] + 1), prepend=start)
        rows = np.repeat(np.arange(first, last + 1), here)
        yield rows, np.where(counts[rows] > 0, shifts[rows] + places, -1)
