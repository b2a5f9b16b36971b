"""Feeds a `batch_mapper`, and finds the one row that makes a batch fail."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastmr._native.columns import emit_columns
from fastmr.task.columns import pair_columns

if TYPE_CHECKING:
    from fastmr.task.mapping import Reading

# After a crash the cell holds a row's ordinal, or this plus the first row's if the mapper had more rows than one.
WHOLE_BATCH = 1 << 48


def map_batches(work: "Reading", batches: Iterable[pa.RecordBatch], mapper: Any) -> None:
    """An iterator of batches may have `positions`: where in the file each row of its latest batch is."""
    for batch in batches:
        _Batch(work, mapper, batch, getattr(batches, "positions", None)).map()
        work.guard.ordinal += batch.num_rows
        work.input_records += batch.num_rows


class _Batch:
    def __init__(self, work: "Reading", mapper: Any, rows: pa.RecordBatch, positions: Sequence[int] | None) -> None:
        self._work = work
        self._mapper = mapper
        self._rows = rows
        self._positions = positions
        self._first = work.guard.ordinal + 1
        self._cell = work.workplace.cell.cast("B").cast("q")

    def map(self) -> None:
        """Map the stretches between the rows that are known to be bad."""
        start, count = 0, self._rows.num_rows
        known = (ordinal - self._first for ordinal in self._work.skipper.known)
        for end in [*sorted(row for row in known if 0 <= row < count), count]:
            if end > start:
                self._feed(start, end)
            if end < count:
                self._work.bad_record(self._first + end, *self._record(end), None)
            start = end + 1

    def _feed(self, start: int, end: int) -> bool:
        """Returns whether a bad row was found."""
        work, ordinal, alone = self._work, self._first + start, end - start == 1
        if not alone and WHOLE_BATCH + ordinal in work.skipper.known:
            return sum(self._feed(row, row + 1) for row in range(start, end)) > 0
        try:
            self._call(self._rows.slice(start, end - start), ordinal if alone else WHOLE_BATCH + ordinal)
        except BaseException as error:
            if alone:
                work.bad_record(ordinal, *self._record(start), error)
                return True
            if work.sink.broken:
                raise
            middle = (start + end) // 2
            if work.skipper.may_skip(error) and self._feed(start, middle) | self._feed(middle, end):
                return True
            work.place = f"the batch from {work.locate(*self._record(start))[0]}"
            raise
        return False

    def _call(self, rows: pa.RecordBatch, mark: int) -> None:
        self._cell[0] = mark
        try:
            if (result := self._mapper(rows)) is not None:
                emit_columns(*pair_columns(result), self._work.sink)
        finally:
            self._cell[0] = -1

    def _record(self, index: int) -> tuple[Any, Any]:
        """The row as a mapper would get it."""
        row = self._rows.slice(index, 1).to_pylist()[0]
        if self._positions is not None:
            return int(self._positions[index]), row
        return tuple(row.values()) if list(row) in (["offset", "line"], ["key", "value"]) else (None, row)
