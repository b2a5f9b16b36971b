"""Joins two tables on a column, as SQL does.

Both tables are keyed by that column. Values reach a reducer in input order, so a key's right rows all come before its
left rows: the right rows are held, on disk if there are many, and the left rows stream past them.
"""

import logging
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter
from tempfile import TemporaryFile
from typing import Any

import fastmr
from fastmr.jobs.tables import Row, Table, joined_names, row_format

LEFT, RIGHT = 0, 1
KEPT = {"inner": (), "left": (LEFT,), "right": (RIGHT,), "outer": (LEFT, RIGHT)}
ROWS_IN_MEMORY = 200


@dataclass
class Tag:
    """The mapper: a row becomes (its key, (side, its fields))."""

    side: int
    table: Table
    as_text: bool

    def __call__(self, position: Any, record: Any) -> tuple[tuple[Any, tuple[int, Row]]]:
        row = self.table.row(record)
        return ((self.table.key(row, self.as_text), (self.side, row)),)


@dataclass
class Match:
    """The reducer. A row that has no partner is kept if its side is in `kept`."""

    left: Table
    right: Table
    kept: tuple[int, ...]

    def __post_init__(self) -> None:
        self.names = joined_names(self.left, self.right)

    def __call__(self, key: Any, tagged: Iterable[tuple[int, Row]]) -> Iterator[tuple[Any, dict[str, Any]]]:
        rights, matched = Held(()), False
        for side, group in groupby(tagged, itemgetter(0)):
            rows = map(itemgetter(1), group)
            if side == RIGHT:
                rights = Held(rows)
            elif rights.first and key is not None:  # As in SQL, a missing key matches nothing.
                matched = True
                fastmr.counter("join.matched_keys").add()
                yield from ((key, self.joined(left, right)) for left in rows for right in rights)
            elif LEFT in self.kept:
                yield from ((key, self.joined(left, None)) for left in rows)
        if RIGHT in self.kept and not matched:
            yield from ((key, self.joined(None, right)) for right in rights)
        rights.close()

    def joined(self, left: Row | None, right: Row | None) -> dict[str, Any]:
        right = right or (None,) * len(self.right.names)
        on = self.right.on
        left = left or tuple(right[on] if index == self.left.on else None for index in range(len(self.left.names)))
        return dict(zip(self.names, left + right[:on] + right[on + 1 :], strict=True))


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


def join(
    left: Any, right: Any, output: Any, *, on: str, right_on: str | None = None, how: str = "inner", **options: Any
) -> fastmr.Result:
    """Write the rows of `left` joined with those of `right`: CSV, JSON Lines or Parquet files, or format objects.

    `how` is inner, left, right or outer. `right_on` names the right table's column if it is not also `on`.
    The output has the left table's format unless `output_format` is given.
    """
    if how not in KEPT:
        raise fastmr.UsageError(f"how must be one of {', '.join(KEPT)}, not {how!r}.")
    output_format = options.pop("output_format", None)
    with fastmr.Pipeline(output, **options) as pipeline:
        left_rows, left_table = Table.open(left, on, pipeline)
        right_rows, right_table = Table.open(right, right_on or on, pipeline)
        as_text = left_table.is_csv or right_table.is_csv
        inputs = [
            fastmr.Mapped(right_rows, Tag(RIGHT, right_table, as_text)),
            fastmr.Mapped(left_rows, Tag(LEFT, left_table, as_text)),
        ]
        match = Match(left_table, right_table, KEPT[how])
        rows = row_format(output_format, left_rows, match.names)
        result = pipeline.finish(fastmr.Job(None, match, name="join"), inputs, output_format=rows)
    if not result.counters.get("join.matched_keys"):
        logging.getLogger("fastmr").warning("No key is in both tables. Do they spell %r alike, not as 7 and 7.0?", on)
    return result
