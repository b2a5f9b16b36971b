"""Feeds a `batch_mapper`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from fastmr.formats.from_arrow import to_list
from fastmr.task.batch_results import emit_result
from fastmr.task.narrowing import Batch
from fastmr.task.work import Work


def map_batches(work: Work, batches: Iterable[pa.RecordBatch], mapper: Any) -> Iterator[tuple[int, int | None]]:
    """Once a batch is mapped, yield its number of rows and where the last is, if that is known.

    `batches` may have `positions`: where its latest rows are.
    """
    for batch in batches:
        positions, rows = getattr(batches, "positions", None), batch.num_rows
        _Rows(work, mapper, batch, positions).run()
        if rows and positions is not None:
            yield rows, int(positions[-1])
        else:
            yield rows, batch[0][-1].as_py() if rows and batch.schema.names == ["offset", "line"] else None


class _Rows(Batch):
    def __init__(self, work: Work, mapper: Any, rows: pa.RecordBatch, positions: Sequence[int] | None) -> None:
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
