"""A reduce task: one partition's segments, merged and grouped, through its reducer into a part."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from fastmr._native.heavy import describe
from fastmr._native.loops import Groups, copy_groups, reduce_groups
from fastmr._native.partition import Partitioner
from fastmr._native.streams import Run, Sink
from fastmr.spec import Done, Segment
from fastmr.task.mapping import is_fold, partitioner_of
from fastmr.task.work import Work, in_use

if TYPE_CHECKING:
    from fastmr._native.gathering import GroupBatches


class Reduce(Work):
    _groups: "Groups | GroupBatches | None" = None
    _size = 0
    _consumed: int | None = 0

    def run(self) -> Done:
        program = self.program
        audit = None if program.partitioner is None else partitioner_of(program)
        started = perf_counter()
        segments = self.env.segments()
        self._size = sum(segment.length for segment in segments)
        if cuts := self._cuts(segments):
            return Done(cuts=cuts)
        if self.task.piece_files:
            return self._join_pieces()
        self.merges.key_range = self.task.key_range
        fetched = perf_counter()
        with self.merges.merged(segments) as run:
            self.seconds.update(shuffle=fetched - started, merge=perf_counter() - fetched)
            self._consumed = None
            with self._output() as self.sink, in_use(program.reducer, self.sink):
                if program.batch_reducer is None:
                    self._reduce_keys(run, audit)
                else:
                    self._reduce_batches(run, audit)
        self._consumed = self._size
        return Done()

    def _cuts(self, segments: Sequence[Segment]) -> list[bytes]:
        """Only a reducer in Python gains by sharing, since the part is written by one slot in any case."""
        program, task, reducer = self.program, self.task, self.program.reducer
        if not task.share_above or task.pieces < 2 or self._size <= task.share_above:
            return []
        whole_task = any(hasattr(reducer, name) for name in ("setup", "teardown", "_take_all"))
        whole_task |= program.batch_reducer is not None
        if reducer is None or is_fold(reducer) or whole_task or self.skipper.limit or program.profile:
            return []
        from fastmr.task.sharing import find_cuts

        return find_cuts(program, segments, task.pieces)

    def _output(self) -> AbstractContextManager[Sink]:
        if self.task.key_range is None:
            return self.outputs.part(self.program.output)
        from fastmr.task.sharing import piece_output

        return piece_output(self.program, self.env.folder)

    def _join_pieces(self) -> Done:
        from fastmr.task.sharing import join_pieces

        with self._output() as self.sink:
            join_pieces(self.program, self.task.piece_files, self.sink)
        self._consumed, self.main_activity = self._size, "output"
        return Done()

    def _reduce_keys(self, run: Run, audit: Partitioner | None) -> None:
        reducer = self.program.reducer
        groups = self._groups = Groups(run, self.heavy, self.program.sort_values, audit, self.task.index)
        if reducer is None and not self.skipper.limit:
            copy_groups(groups, self.sink)
        elif hasattr(reducer, "_take_all"):  # It gets a function that gives every pair, still encoded, to a sink.
            reducer._take_all(partial(copy_groups, groups), self.sink)
        else:
            reduce_groups(groups, reducer, self.sink, self.guard)
        if reducer is None or is_fold(reducer):
            self.main_activity = "merge"
        else:
            self.seconds["merge"] += groups.seconds

    def _reduce_batches(self, run: Run, audit: Partitioner | None) -> None:
        from fastmr.task.batch_reducing import group_batches, reduce_batches

        batches = self._groups = group_batches(self, run, audit)
        with in_use(self.program.batch_reducer, self.sink):
            reduce_batches(self, batches)

    def locate(self, key: Any, value: Any) -> tuple[str, str | None, int | None, object]:
        return f"key {describe(key)}", None, None, key

    def _read(self) -> int:
        return min(self._size, self.merges.consumed) if self._consumed is None else self._consumed

    def fraction(self) -> float:
        return self._read() / max(1, self._size)

    def counters(self) -> dict[str, int]:
        groups = self._groups
        return {
            "reduce.input_keys": groups.keys if groups else 0,
            "reduce.input_records": groups.values if groups else 0,
            "reduce.input_bytes": self._read(),
            "spill.files": self.merges.files,
            "spill.bytes": self.merges.bytes,
            "output.records": self.sink.records,
            "output.bytes": self.outputs.part_size,
        }
