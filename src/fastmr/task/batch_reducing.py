"""Feeds a `batch_reducer` with batches of whole groups, and the job's `reducer` with the groups that fit no batch.

Both sizes below are fixed, so which function gets a key depends on the data alone.
"""

from time import perf_counter
from typing import Any

import pyarrow as pa

from fastmr._native.gathering import GroupBatches
from fastmr._native.heavy import HeavyKeys, describe
from fastmr._native.loops import Groups, reduce_groups
from fastmr._native.pairs import PairsWriter
from fastmr._native.partition import Partitioner
from fastmr._native.streams import Run
from fastmr.errors import InputError, UsageError
from fastmr.formats.arrow import CONVERSION_ERRORS
from fastmr.formats.decoding import Inexact, decode_column, list_array
from fastmr.task.batch_results import emit_result
from fastmr.task.narrowing import Batch
from fastmr.task.work import Work

BATCH_BYTES = 2 << 20
GROUP_BYTES = 4 << 20
"""A larger group goes to the plain reducer. Without one, it may take a quarter of the slot's memory."""
_LARGEST_GROUP = 512 << 20


def group_batches(work: Work, run: Run, audit: Partitioner | None) -> GroupBatches:
    nested, partition = work.program.sort_values, work.task.index
    return GroupBatches(
        run, work.heavy, nested, audit, partition, dumps=work.dumps, target=BATCH_BYTES, limit=_group_limit(work)
    )


def _group_limit(work: Work) -> int:
    if work.program.reducer is not None:
        return GROUP_BYTES
    return min(max(work.env.memory // 4, GROUP_BYTES), _LARGEST_GROUP)


def reduce_batches(work: Work, batches: GroupBatches) -> None:
    while _gathered(work, batches):
        batch = _Groups(work, batches)
        if batches.overflowing and work.program.reducer is None:  # Skipping it would make the output depend on memory.
            raise InputError(
                f"The values of the key {describe(batch.record(batches.size - 1)[0])} take more than the "
                f"{_group_limit(work) >> 20} MB that a batch_reducer can be given. Give the job a reducer as well, "
                "which gets such a key's values one by one, or a combiner, or raise memory."
            )
        batch.run()
        if batches.overflowing:
            batch.reduce_plainly(batches.size - 1, batches.size)


def _gathered(work: Work, batches: GroupBatches) -> bool:
    started = perf_counter()
    found = batches.advance()
    work.seconds["merge"] += perf_counter() - started
    return found


class _Groups(Batch):
    """The whole groups of the current batch."""

    def __init__(self, work: Work, batches: GroupBatches) -> None:
        super().__init__(work, batches.size - batches.overflowing)
        self._batches = batches

    def record(self, index: int) -> tuple[Any, None]:
        return self._batches.key_cells(index, index + 1).objects()[0], None

    def call(self, start: int, end: int) -> None:
        program, sink = self._work.program, self._work.sink
        groups = self._columns(start, end)
        result = NotImplemented if groups is None else program.batch_reducer(groups)
        if result is NotImplemented and program.reducer is not None:
            self.reduce_plainly(start, end)
        else:
            tracked = self._batches.tracking(start, end, sink) if isinstance(sink, PairsWriter) else sink
            emit_result(result, tracked)

    def _columns(self, start: int, end: int) -> pa.RecordBatch | None:
        """None if they would not be exact, and a plain reducer can take the groups."""
        exact = self._work.program.reducer is not None
        offsets, values = self._batches.value_cells(start, end)
        try:
            keys = decode_column(self._batches.key_cells(start, end), exact=exact)
            lists = list_array(offsets, decode_column(values, exact=exact))
        except Inexact:
            return None
        except CONVERSION_ERRORS as error:
            raise UsageError(
                f"the keys or values do not fit Arrow columns: {error}. Give the job a reducer as well, which gets "
                "such groups one by one"
            ) from None
        return pa.RecordBatch.from_arrays([keys, lists], ["key", "values"])

    def reduce_plainly(self, start: int, end: int) -> None:
        work = self._work
        work.guard.ordinal = self.first + start - 1
        nested = work.program.sort_values
        groups = Groups(self._batches.replay(start, end), HeavyKeys(nested), nested)
        reduce_groups(groups, work.program.reducer, work.sink, work.guard)
