"""A reduce task: one partition's segments, merged and grouped, through its reducer into a part."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from fastmr._native.heavy import describe, identify
from fastmr._native.loops import Groups, copy_groups, reduce_groups
from fastmr._native.partition import Partitioner
from fastmr._native.runfile import BLOCK_BYTES
from fastmr._native.streams import Run, Sink
from fastmr.spec import Done, HeavyKey, Segment
from fastmr.task.mapping import is_fold, partitioner_of
from fastmr.task.skipping import Location
from fastmr.task.work import Work, in_use

if TYPE_CHECKING:
    from fastmr._native.gathering import GroupBatches

_BLOCK_HEADER = 12
_PADDING = 64
_SLOW_KEYS = 5
_SLOW_SECONDS = 0.1


def _record_bytes(segment: Segment) -> int:
    """Without the blocks' headers, which are most of a tiny segment."""
    if segment.data is not None:
        return len(segment.data) - _PADDING
    return segment.length - _BLOCK_HEADER * -(-segment.length // BLOCK_BYTES)


class Reduce(Work):
    _groups: "Groups | GroupBatches | None" = None
    _size = 0
    _segments: Sequence[Segment] = ()
    _settled: float | None = None
    """The fraction, once it no longer follows the groups."""
    _watched = (0, 0.0)
    """The number of the key that was at hand at the last look, and when it was first seen."""
    _slow: Sequence[HeavyKey] = ()

    def run(self) -> Done:
        program = self.program
        audit = None if program.partitioner is None else partitioner_of(program)
        started = perf_counter()
        segments = self._segments = self.env.segments()
        self._size = sum(segment.length for segment in segments)
        if cuts := self._cuts(segments):
            self._settled = 1.0
            return Done(cuts=cuts)
        if self.task.piece_files:
            return self._join_pieces()
        self.merges.key_range = self.task.key_range
        fetched = perf_counter()
        with self.merges.merged(segments) as run:
            self.seconds.update(shuffle=fetched - started, merge=perf_counter() - fetched)
            with self._output() as self.sink, in_use(program.reducer, self.sink):
                if program.batch_reducer is None:
                    self._reduce_keys(run, audit)
                else:
                    self._reduce_batches(run, audit)
        if self.task.key_range is None:
            self._settled = 1.0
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
        self._settled, self.main_activity = 1.0, "output"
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

    def locate(self, key: Any, value: Any) -> Location:
        return Location(f"key {describe(key)}", None, None, key)

    def fraction(self) -> float:
        """Of the whole partition, also in a piece. It follows what the reducer has taken, not what has been read."""
        if self._settled is not None or self._groups is None:
            return self._settled or 0.0
        return min(self._groups.passed_bytes / max(1, sum(map(_record_bytes, self._segments))), 1.0)

    def slow_keys(self) -> list[HeavyKey]:
        """A key is timed by being found at hand again, which costs the loop over the keys nothing."""
        groups, now = self._groups, perf_counter()
        if isinstance(groups, Groups) and (current := groups.current()):
            if groups.keys != self._watched[0]:
                self._watched = groups.keys, now
            elif (seconds := round(now - self._watched[1], 3)) >= _SLOW_SECONDS:
                encoded, size, records = current
                name, checksum = identify(encoded, self.program.sort_values)
                keys = [key for key in self._slow if (key.key, key.checksum) != (name, checksum)]
                keys.append(HeavyKey(name, size, records, checksum, seconds))
                self._slow = sorted(keys, key=lambda key: -key.seconds)[:_SLOW_KEYS]
        return list(self._slow)

    def counters(self) -> dict[str, int]:
        groups = self._groups
        return {
            "reduce.input_keys": groups.keys if groups else 0,
            "reduce.input_records": groups.passed_values if groups else 0,
            "reduce.input_bytes": round(self.fraction() * self._size),
            "spill.files": self.merges.files,
            "spill.bytes": self.merges.bytes,
            "output.records": self.sink.records,
            "output.bytes": self.outputs.part_size,
        }
