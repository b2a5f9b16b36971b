"""Feeds a `batch_mapper`, and finds the one row that makes a batch fail."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastmr._native.columns import emit_columns
from fastmr.task.columns import pair_columns

if TYPE_CHECKING:
    from fastmr.task.mapping import Reading

# After a crash the cell holds a row's ordinal, or this plus the first row's if the mapper had more rows than one.
WHOLE_BATCH = 1 << 48


def map_batches(work: "Reading", batches: Iterable[pa.RecordBatch], mapper: Any) -> None:
    cell = work.workplace.cell.cast("B").cast("q")

    def attempt(rows: pa.RecordBatch, first: int) -> None:
        cell[0] = first if rows.num_rows == 1 else WHOLE_BATCH + first
        try:
            if (result := mapper(rows)) is not None:
                emit_columns(*pair_columns(result), work.sink)
        finally:
            cell[0] = -1

    def feed(rows: pa.RecordBatch, first: int) -> bool:
        """Returns whether a bad row was found."""
        if rows.num_rows > 1 and WHOLE_BATCH + first in work.skipper.known:
            return sum(feed(rows.slice(index, 1), first + index) for index in range(rows.num_rows)) > 0
        try:
            attempt(rows, first)
        except BaseException as error:
            if rows.num_rows == 1:
                work.bad_record(first, *_record(rows), error)
                return True
            half = rows.num_rows // 2
            if work.sink.broken or not work.skipper.may_skip(error):
                work.place = "" if work.sink.broken else f"the batch from {work.locate(*_record(rows))[0]}"
                raise
            if not feed(rows.slice(0, half), first) | feed(rows.slice(half), first + half):
                raise
            return True
        return False

    for batch in batches:
        first, start = work.guard.ordinal + 1, 0
        work.guard.ordinal += batch.num_rows
        skipped = sorted(ordinal - first for ordinal in work.skipper.known if 0 <= ordinal - first < batch.num_rows)
        for end in [*skipped, batch.num_rows]:
            if end > start:
                feed(batch.slice(start, end - start), first + start)
            if end < batch.num_rows:
                work.bad_record(first + end, *_record(batch.slice(end)), None)
            start = end + 1
        work.input_records += batch.num_rows


def _record(rows: pa.RecordBatch) -> tuple[Any, Any]:
    """The first row as a mapper would get it, as far as a batch tells."""
    row = rows.slice(0, 1).to_pylist()[0]
    return tuple(row.values()) if list(row) in (["offset", "line"], ["key", "value"]) else (None, row)
