"""A join of any two tables. Both are keyed by the join column, with values (left row, None) and (None, right row).

Values reach a reducer in input order, so a key's right rows all come before its left rows. Most keys are joined in
batches. For a hot key the right rows are held, on disk if there are many, and the left rows stream past them.
"""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pyarrow as pa

import fastmr
from fastmr.jobs.arrays import owners, take, to_numpy
from fastmr.jobs.joined_rows import LEFT, RIGHT, Columns, Joining, pairings
from fastmr.jobs.tables import Row

ROWS_IN_MEMORY = 200


@dataclass
class Tag:
    """The mapper of one side."""

    joining: Joining
    side: int

    def __call__(self, position: Any, record: Any) -> list[tuple[Any, Any]]:
        key, row = self.joining.tables[self.side].keyed_row(record, self.joining.as_text)
        return [(key, (row, None) if self.side == LEFT else (None, row))]

    def batch(self, batch: pa.RecordBatch) -> tuple[Any, Any]:
        keys, arrays = self.joining.tables[self.side].keyed_columns(batch, self.joining.as_text)
        return keys, (tuple(arrays), None) if self.side == LEFT else (None, tuple(arrays))


@dataclass
class Match:
    """The reducer."""

    joining: Joining

    def __call__(self, key: Any, tagged: Iterable[tuple[Row, Row]]) -> Iterator[tuple[Any, dict[str, Any]]]:
        joined, kept = self.joining.row, self.joining.kept
        rights, matched = Held(()), False
        for side, group in groupby(tagged, lambda value: RIGHT if value[LEFT] is None else LEFT):
            rows = map(itemgetter(side), group)
            if side == RIGHT:
                rights = Held(rows)
            elif rights.first and key is not None:  # As in SQL, a missing key matches nothing.
                matched = True
                fastmr.counter("join.matched_keys").add()
                yield from ((key, joined(left, right)) for left in rows for right in rights)
            elif LEFT in kept:
                yield from ((key, joined(left, None)) for left in rows)
        if RIGHT in kept and not matched:
            yield from ((key, joined(None, right)) for right in rights)
        rights.close()

    def batch(self, groups: pa.RecordBatch) -> Any:
        sides = groups["values"].values.flatten()
        left, right = (
            Columns(side.flatten() if side.type.num_fields else [side] * len(table.names))
            for side, table in zip(sides, self.joining.tables, strict=True)
        )
        nested = any(pa.types.is_nested(array.type) for array in left.arrays + right.arrays)  # A tuple would change.
        if nested or groups["key"].null_count:
            return NotImplemented
        return self.matches(groups, to_numpy(sides[LEFT].is_valid()), left, right)

    def matches(self, groups: pa.RecordBatch, is_left: Any, left: Columns, right: Columns) -> Iterator[Any]:
        starts, group = to_numpy(groups["values"].offsets), owners(groups["values"])
        rights = np.bincount(group[~is_left], minlength=groups.num_rows)
        matched = (rights > 0) & (rights < np.diff(starts))
        fastmr.counter("join.matched_keys").add(int(matched.sum()))
        kept = np.where(is_left, LEFT in self.joining.kept, ~matched[group] & (RIGHT in self.joining.kept))
        for rows, partners in pairings(starts[group], rights[group] * is_left, kept):
            lefts = is_left[rows]
            pieces = self.joining.batches(left, np.where(lefts, rows, -1), right, np.where(lefts, partners, rows))
            yield from ((take(groups["key"], group[rows[piece]]), joined) for piece, joined in pieces)


class Held:
    """Rows that can be read again and again. All but the first few wait in the task's scratch folder."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.first = list(islice(rows, ROWS_IN_MEMORY))
        self.file = TemporaryFile(dir=fastmr.context().scratch) if len(self.first) == ROWS_IN_MEMORY else None  # noqa: SIM115
        while self.file and (batch := list(islice(rows, ROWS_IN_MEMORY))):
            pickle.dump(batch, self.file)

    def __iter__(self) -> Iterator[Row]:
        yield from self.first
        if self.file:
            self.file.seek(0)
            while self.file.peek(1):
                yield from pickle.load(self.file)

    def close(self) -> None:
        if self.file:
            self.file.close()


def shuffle_job(joining: Joining, tables: tuple[Any, Any]) -> tuple[fastmr.Job, list[fastmr.Mapped]]:
    inputs = []
    for side in RIGHT, LEFT:
        tag, rows = Tag(joining, side), tables[side]
        batched = joining.tables[side].has_columns
        inputs.append(fastmr.Mapped(rows, batch_mapper=tag.batch) if batched else fastmr.Mapped(rows, tag))
    match = Match(joining)
    return fastmr.Job(None, match, batch_reducer=match.batch, name="join"), inputs
