"""A map task: its splits through their mappers, into one indexed run file or, with no reducers, into a part."""

import builtins
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Sized
from contextlib import closing
from functools import partial
from itertools import groupby
from time import perf_counter
from typing import Any

from fastmr._native.collector import Collector
from fastmr._native.combiner import Combiner
from fastmr._native.heavy import HeavyKeys, describe
from fastmr._native.lines import LineRecords
from fastmr._native.loops import Groups, copy_groups, map_records, pour
from fastmr._native.pairs import PairRecords
from fastmr._native.partition import Partitioner
from fastmr._native.records import FixedRecords
from fastmr._native.runfile import index_size, segment_range
from fastmr._native.sortbuffer import Arena
from fastmr._native.spiller import Spiller
from fastmr._native.streams import IterableSource, Sink, emit
from fastmr._native.streams import Source as Records
from fastmr.errors import UsageError
from fastmr.formats.base import Split
from fastmr.formats.kept import KeptPairs
from fastmr.spec import MAP_OUTPUT, Done, MappedInput, Program, Segment, TaskMapper
from fastmr.task import heap
from fastmr.task.skipping import Location
from fastmr.task.work import MERGE_SHARE, Work, in_use

_LARGEST_ARENA = 512 << 20  # sorting more at once is no faster
_WORTH_SMOOTHING = 4 << 20
_FOLDS = (builtins.sum, builtins.min, builtins.max)
_idle_arenas: list[Arena] = []
_Fill = Callable[[Sink], None]


def is_fold(function: Any) -> bool:
    return any(function is fold for fold in _FOLDS)


def partitioner_of(program: Program, boundaries: list[bytes] | None = None) -> Partitioner:
    """A job's partitioner may offer a native one, which reads the encoded keys."""
    if native := getattr(program.partitioner, "_native", None):
        return native(program.reducers)  # type: ignore[no-any-return]
    return Partitioner(program.reducers, program.partitioner, boundaries, program.sort_values)


class Reading(Work):
    """The part of a map that a sample task shares."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.splits: list[tuple[int, Split]] = pickle.loads(self.task.splits)
        self.input_records = 0
        self._size = sum(split.size for _, split in self.splits)
        self._input_bytes = 0
        self._passed = 0
        """Of `_size`, in the splits that are done."""
        self._planned = Split()
        self._passed_within = 0
        """Of the planned split that is being read, in the parts that are done, such as an archive's members."""
        self._current: tuple[MappedInput, Split, Records | None] | None = None
        self._mapped_rows: tuple[int, int | None] = 0, None
        """Of the current part, in batches: their number, and where the last is."""
        self._length = 0
        """The number of the current part's records, if `read` gave a collection."""

    def read(self, splits: Iterable[tuple[int, Split]]) -> None:
        """Map these splits into `sink`."""
        for index, own in groupby(splits, lambda entry: entry[0]):
            source, own_splits = self.program.sources[index], [split for _, split in own]
            self.context.path = own_splits[0].path or None
            parts = self._parts(source, own_splits)
            if isinstance(source.mapper, TaskMapper):
                with in_use(source.mapper.function, self.sink), closing(parts):
                    self._map_task(source, parts)
            else:
                with in_use(source.mapper, self.sink):
                    for split in parts:
                        self._read_split(source, split)

    def _parts(self, source: MappedInput, splits: list[Split]) -> Generator[Split, None, None]:
        for split in splits:
            self._planned, self._passed_within = split, 0
            yield from source.input._parts(split)
            self._planned, self._passed = Split(), self._passed + split.size

    def _read_split(self, source: MappedInput, split: Split) -> None:
        self.context.path = split.path or None
        if source.batched:
            from fastmr.task.batches import map_batches

            self._mapped_rows, self._current = (0, None), (source, split, None)
            for rows, position in map_batches(self, source.input.batches(split), source.mapper):
                self._mapped_rows = self._mapped_rows[0] + rows, position
            self._passed_split(source, split, self._mapped_rows[0])
        else:
            with closing(self._as_records(self._records(source, split))) as records:
                self._current = source, split, records
                self._map(records, source.mapper)
            self._passed_split(source, split, records.records)

    def _passed_split(self, source: MappedInput, split: Split, records: int) -> None:
        self._current = None
        self.input_records += records
        self._input_bytes += source.input._bytes_read(split) if hasattr(source.input, "_bytes_read") else split.size
        self._passed_within += split.size

    def _as_records(self, given: Iterable[Any]) -> Records:
        self._length = len(given) if isinstance(given, Sized) else 0
        return given if isinstance(given, Records) else IterableSource(given)

    def _map_task(self, source: MappedInput, splits: Iterable[Split]) -> None:
        if hasattr(source.mapper.function, "_map_splits") and not self.skipper.limit:
            # It takes each split with its native source, and gives its pairs to the sink itself.
            with closing(self._opened(source, splits)) as opened:
                source.mapper.function._map_splits(((self._split(), records) for records in opened), self.sink)
            return
        from fastmr._native.feeding import TaskRecords

        first, opened = self.guard.ordinal + 1, self._opened(source, splits)
        records = TaskRecords(opened, self.guard, self.skipper.trial_end(first))
        raised = None
        with closing(opened), closing(records):
            try:
                emit(source.mapper.function(records), self.sink)
            except BaseException as error:
                raised = error
            records.close()
            if records.failure or (raised and self.sink.broken):
                raise records.failure or raised  # type: ignore[misc]
            self.skipper.narrow(first, self.guard.ordinal + 1, raised)
            if raised:
                if self._current and (latest := self._current[2]) and self.guard.ordinal >= first:
                    self.place = self.locate(latest.key, latest.value)[0]
                raise raised

    def _opened(self, source: MappedInput, splits: Iterable[Split]) -> Generator[Records, None, None]:
        """A split that the function leaves unfinished counts with all its bytes, and the records that it took."""
        for split in splits:
            self.context.path = split.path or None
            with closing(self._as_records(source.input.read(split))) as records:
                self._current = source, split, records
                try:
                    yield records
                finally:
                    self._passed_split(source, split, records.records)

    def _split(self) -> Split:
        assert self._current is not None
        return self._current[1]

    def _records(self, source: MappedInput, split: Split) -> Iterable[Any]:
        # A subclass that redefines `read` must be asked, and a record that is skipped is reported whole.
        read_fields = vars(type(source.input)).get("_read_fields")
        if read_fields is None or self.skipper.limit:
            return source.input.read(split)
        from fastmr.task.fields import fields_read

        return read_fields(source.input, split, fields_read(source.mapper))  # type: ignore[no-any-return]

    def _map(self, records: Records, mapper: Any) -> None:
        # A subclass that redefines `__call__` and not `_scan` must be called.
        if isinstance(records, LineRecords) and records.binary and "_scan" in vars(type(mapper)):
            mapper._scan(records, self.sink)
        elif isinstance(records, FixedRecords) and mapper is None:
            pour(records, self.sink)
        elif isinstance(records, PairRecords) and mapper is None and not self.skipper.limit:
            self._pour_pairs(records)
        else:
            if self._size >= _WORTH_SMOOTHING:
                heap.smooth()
            if hasattr(type(mapper), "_map_records"):
                mapper._map_records(records, self.guard)
            else:
                map_records(records, mapper, self.sink, self.guard)

    def _pour_pairs(self, records: PairRecords) -> None:
        """Only a pair that was decoded, and so is the current one, can fail by itself."""
        try:
            pour(records, self.sink)
        except UsageError as error:
            self.bad_record(records.records - 1, records.key, records.value, error)

    def locate(self, key: Any, value: Any) -> Location:
        assert self._current is not None
        source, _, records = self._current
        path, position = self.context.path, records.offset if isinstance(records, FixedRecords) else key
        unit = getattr(source.input, "_position", "offset" if path else "item")
        if unit == "key":
            path = None if isinstance(source.input, KeptPairs) else path  # Such a file is gone when the run ends.
            return Location(
                f"{path + ', ' if path else ''}key {describe(key)}", path, None, (key, value), describe(key)
            )
        offset = position if type(position) is int and 0 <= position < 1 << 63 else None
        words = [path or "", "" if offset is None else f"{unit} {offset}"]
        content = value if type(key) is int or key is None else (key, value)
        return Location(", ".join(filter(None, words)), path, offset, content)

    def _live(self) -> tuple[int, float]:
        """The records taken of the current part, and its bytes up to the one at hand, however far reading has gone."""
        if (current := self._current) is None:
            return 0, 0
        source, split, records = current
        if records is None:
            taken, key = self._mapped_rows
            before = taken
        else:  # A native mapper takes a block at a time, and leaves no key.
            taken, key = records.records, split.start + records.consumed if records.key is None else records.key
            before = max(taken - 1, 0)
        share = before / self._length if records and self._length else source.input._share_before(split, key, before)
        return taken, min(max(share, 0), 1) * max(source.input._extent(split), 1)

    def fraction(self) -> float:
        passed, planned, current = self._passed, self._planned, self._current
        extent = current[0].input._extent(planned) if current else planned.size
        share = min((self._passed_within + self._live()[1]) / max(extent, 1), 1)
        return (passed + share * planned.size) / self._size if self._size else share

    def counters(self) -> dict[str, int]:
        records, size = self._live()
        return {
            "map.input_records": self.input_records + records,
            "map.input_bytes": self._input_bytes + int(size),
            "map.output_records": self.sink.records,
        }


class MapOnly(Reading):
    def run(self) -> Done:
        with self.outputs.part(self.program.output) as self.sink:
            self.read(self.splits)
        return Done()

    def counters(self) -> dict[str, int]:
        return super().counters() | {"output.records": self.sink.records, "output.bytes": self.outputs.part_size}


class Map(Reading):
    _shuffled: tuple[int, int] = (0, 0)
    _spiller: Spiller | None = None

    def run(self) -> Done:
        memory = self.env.memory
        size = max(4096, min(memory - memory // MERGE_SHARE, _LARGEST_ARENA))
        arena = _idle_arenas.pop() if _idle_arenas else None
        if arena is None or arena.size != size:
            arena = Arena(size)
        try:
            return self._run_in(arena)
        finally:
            _idle_arenas[:] = [arena]

    def _run_in(self, arena: Arena) -> Done:
        program = self.program
        partitioner = partitioner_of(program, self.task.boundaries if program.total_order else None)
        combiner = program.reducer if program.combiner is None and is_fold(program.reducer) else program.combiner
        if not hasattr(combiner, "_take_all"):
            return self._write_output(arena, partitioner, combiner, self._fill)
        # Such a combiner is given all of the map's pairs at once, in key order.
        path, heavy = os.path.join(self.env.folder, "merged-uncombined"), HeavyKeys(program.sort_values)
        self._sort(arena, Partitioner(1, nested=program.sort_values), None, self._fill, path, heavy)
        with open(path, "rb") as file:
            segment = Segment(path, *segment_range(file.fileno(), 0))

        def combine(sink: Sink) -> None:
            with self.merges.merged([segment]) as run:
                combiner._take_all(partial(copy_groups, Groups(run, heavy, program.sort_values)), sink)
            os.remove(path)

        return self._write_output(arena, partitioner, None, combine)

    def _fill(self, sink: Sink) -> None:
        self.sink = sink
        self.read(self.splits)

    def _write_output(self, arena: Arena, partitioner: Partitioner, combiner: Any, fill: _Fill) -> Done:
        target = os.path.join(self.env.folder, MAP_OUTPUT)
        digest, values = self._sort(arena, partitioner, combiner, fill, target, self.heavy)
        self._shuffled = values, os.path.getsize(target) - index_size(partitioner.count)
        return Done(digest=digest >> 1)

    def _sort(
        self, arena: Arena, partitioner: Partitioner, combiner: Any, fill: _Fill, target: str, heavy: HeavyKeys
    ) -> tuple[int, int]:
        """Write the pairs that `fill` gives to its sink as one run file. Returns its digest and number of values."""
        program = self.program
        # What was combined apart is combined again as it is written, unless the combiner has been torn down by then.
        recombines = combiner is not None and not program.sort_values and not hasattr(combiner, "teardown")
        again = Combiner(combiner, self.dumps) if recombines else None
        spiller = self._spiller = Spiller(arena, partitioner, self.env.folder, again)
        collector = Collector(spiller, combiner, self.dumps, program.sort_values)
        with in_use(combiner, collector):
            fill(collector)
            collector.close()
        collector.close()
        spiller.finish(heavy)
        self._spent(sort=spiller.sort_seconds, spill=spiller.write_seconds)
        if len(spiller.paths) == 1:
            os.rename(spiller.paths[0], target)
            return spiller.digest, spiller.values
        started = perf_counter()
        writer = self.merges.merge_files(list(spiller.paths), partitioner.count, target, heavy, again)
        self._spent(merge=perf_counter() - started)
        return writer.digest, writer.values

    def _spent(self, **seconds: float) -> None:
        self.seconds.update({activity: self.seconds.get(activity, 0.0) + more for activity, more in seconds.items()})

    def counters(self) -> dict[str, int]:
        spiller = self._spiller
        spilled = spiller is not None and len(spiller.paths) > 1
        return super().counters() | {
            "map.output_bytes": self.sink.bytes if isinstance(self.sink, Collector) else 0,
            "shuffle.records": self._shuffled[0],
            "shuffle.bytes": self._shuffled[1],
            "spill.files": self.merges.files + (len(spiller.paths) if spiller and spilled else 0),
            "spill.bytes": self.merges.bytes + (spiller.written if spiller and spilled else 0),
        }
