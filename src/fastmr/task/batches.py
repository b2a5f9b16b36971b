"""Feeds a `batch_mapper`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from fastmr.formats.from_arrow import to_list
from fastmr.task.batch_results import emit_result
from fastmr.task.narrowing import Batch

if TYPE_CHECKING:
    from fastmr.task.mapping import Reading


def map_batches(work: "Reading", batches: Iterable[pa.RecordBatch], mapper: Any) -> None:
    """An iterator of batches may have `positions`: where in the file each row of its latest batch is."""
    for batch in batches:
        _Rows(work, mapper, batch, getattr(batches, "positions", None)).run()
        work.input_records += batch.num_rows


class _Rows(Batch):
    def __init__(self, work: "Reading", mapper: Any, rows: pa.RecordBatch, positions: Sequence[int] | None) -> None:
        super().__init__(work, rows.num_rows)
        self._mapper = mapper
        self._rows = rows
        self._positions = positions

    def call(self, start: int, end: int) -> None:
        emit_result(self._mapper(self._rows.slice(start, end - start)), self._work.sink)

    def record(self, index: int) -> tuple[Any, Any]:
        columns = zip(self._rows.schema.names, self._rows.slice(index, 1).columns, strict=True)
        row = {name: to_list(column)[0] for name, column in columns}
        if self._positions is not None:
            return int(self._positions[index]), row
        return tuple(row.values()) if list(row) in (["offset", "line"], ["key", "value"]) else (None, row)
