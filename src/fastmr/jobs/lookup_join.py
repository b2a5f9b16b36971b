"""A join with no shuffle: every slot holds the small table, and maps look the large table's keys up in it.

No map knows what the others have matched. So a first pass over the large table finds the keys that are in both,
which gives their number, and the small table's rows that have no partner.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
import pyarrow as pa

import fastmr
from fastmr.jobs.arrays import Numbers
from fastmr.jobs.joined_rows import LEFT, RIGHT, Columns, Joining, pairings, take_all
from fastmr.jobs.key_index import KeyIndex
from fastmr.jobs.tables import Row, stored_size

SMALL_FILES = 16 << 20
SMALL_IN_MEMORY = 64 << 20
"""Both are fixed, so that the order of the output does not depend on `memory`."""
LARGE_FACTOR = 4
ROW_BYTES, FIELD_BYTES = 120, 60
"""What is held beside the data: for each row, and for each field of a row that is held as a tuple."""


@dataclass
class SmallTable:
    """`pieces` are pickled (keys, arrays) if `batched`, and else (key, row). Each slot loads them once."""

    pieces: list[Any]
    batched: bool

    def load(self) -> Self:
        if hasattr(self, "index"):
            return self
        self.keys: Any
        self.rows: Any
        if self.batched:
            keys, arrays = zip(*map(pickle.loads, self.pieces), strict=True)
            self.keys = list(chain(*keys)) if isinstance(keys[0], list) else pa.concat_arrays(keys)
            self.rows = Columns([pa.concat_arrays(parts) for parts in zip(*arrays, strict=True)])
        else:
            self.keys, self.rows = map(list, zip(*self.pieces, strict=True))
        index = KeyIndex(self.keys)
        self.numbers = index.find(self.keys)
        self.order = np.append(np.argsort(self.numbers, kind="stable")[np.sum(self.numbers < 0) :], -1)
        """The rows that have a key, by its number, and a last -1."""
        self.counts = np.bincount(self.numbers[self.numbers >= 0], minlength=index.size + 1)
        """By a key's number, how many rows it has. The number -1 has none."""
        self.starts = np.cumsum(self.counts) - self.counts
        self.index = index
        return self


@dataclass
class Lookup:
    """What the mappers below share. `side` is the large table's. Each has a `row` method and a `batch` method."""

    joining: Joining
    side: int
    shared: fastmr.Broadcast[SmallTable]

    def setup(self) -> None:
        self.small = self.shared.value.load()

    def __call__(self, *given: Any) -> Any:
        return getattr(self, "batch" if self.small.batched else "row")(*given)

    def mapping(self, input: Any) -> fastmr.Mapped:
        return fastmr.Mapped(input, batch_mapper=self) if self.shared.value.batched else fastmr.Mapped(input, self)

    def joined_row(self, large: Row | None, small: Row | None) -> dict[str, Any]:
        return self.joining.row(large, small) if self.side == LEFT else self.joining.row(small, large)

    def joined(self, keys: Any, large: Columns, rows: Numbers, small_rows: Numbers) -> Iterator[Any]:
        """`keys` has one for each pair of rows."""
        sides = (large, rows), (self.small.rows, small_rows)
        for piece, joined in self.joining.batches(*sides[self.side], *sides[1 - self.side]):
            yield keys[piece], joined


class FindKeys(Lookup):
    """Emits a bit for each key of the small table, by number, that this task has met."""

    def setup(self) -> None:
        super().setup()
        self.met = np.zeros(self.small.index.size + 1, bool)

    def row(self, position: Any, record: Any) -> None:
        key, _ = self.joining.tables[self.side].keyed_row(record, self.joining.as_text)
        self.met[self.small.index.numbers.get(key, -1)] = True

    def batch(self, batch: pa.RecordBatch) -> None:
        keys, _ = self.joining.tables[self.side].keyed_columns(batch, self.joining.as_text)
        self.met[self.small.index.find(keys)] = True

    def teardown(self) -> Iterator[tuple[None, bytes]]:
        yield None, np.packbits(self.met[:-1]).tobytes()


@dataclass
class Probe(Lookup):
    """Joins the large table's rows."""

    matched_keys: int

    def setup(self) -> None:
        super().setup()
        fastmr.counter("join.matched_keys").add(self.matched_keys if fastmr.context().task == 0 else 0)

    def row(self, position: Any, record: Any) -> Iterator[Any]:
        key, row = self.joining.tables[self.side].keyed_row(record, self.joining.as_text)
        small = self.small
        if (number := small.index.numbers.get(key)) is not None:
            for partner in small.order[small.starts[number] : small.starts[number + 1]].tolist():
                yield key, self.joined_row(row, small.rows[partner])
        elif self.side in self.joining.kept:
            yield key, self.joined_row(row, None)

    def batch(self, batch: pa.RecordBatch) -> Iterator[Any]:
        keys, arrays = self.joining.tables[self.side].keyed_columns(batch, self.joining.as_text)
        numbers = self.small.index.find(keys)
        order, starts, counts = self.small.order, self.small.starts, self.small.counts
        for rows, places in pairings(starts[numbers], counts[numbers], self.side in self.joining.kept):
            yield from self.joined(some(keys, rows), Columns(arrays), rows, order[places])


@dataclass
class Unmatched(Lookup):
    """Gives, for one record of any input, the small table's rows that have no partner."""

    met: Numbers

    def rows(self) -> Numbers:
        return np.flatnonzero(~np.append(self.met, False)[self.small.numbers])

    def row(self, *record: Any) -> Iterator[Any]:
        keys, rows = self.small.keys, self.small.rows
        return ((keys[row], self.joined_row(None, rows[row])) for row in self.rows())

    def batch(self, batch: pa.RecordBatch) -> Iterator[Any]:
        nothing = Columns([pa.nulls(0)] * len(self.joining.tables[self.side].names))
        if len(rows := self.rows()):
            yield from self.joined(some(self.small.keys, rows), nothing, np.full(len(rows), -1), rows)


def some(keys: pa.Array | list[Any], rows: Numbers) -> Any:
    return [keys[row] for row in rows] if isinstance(keys, list) else take_all([keys], rows)[0]


def small_table(pipeline: fastmr.Pipeline, joining: Joining, side: int, rows: Any) -> SmallTable | None:
    """None if it turns out to be empty or too large, or its files differ in their types."""
    table, batched = joining.tables[side], all(table.has_columns for table in joining.tables)

    def pack(batch: pa.RecordBatch) -> tuple[str, bytes]:
        keys, arrays = table.keyed_columns(batch, joining.as_text)
        return str([array.type for array in arrays]), pickle.dumps((keys, arrays))

    if batched:
        job = fastmr.Job(batch_mapper=pack, name="small-table")
    else:
        job = fastmr.Job(lambda _, record: [("", table.keyed_row(record, joining.as_text))], name="small-table")
    stored = pipeline.step(job, rows, reducers=0)
    overhead = ROW_BYTES + (0 if batched else FIELD_BYTES * len(table.names))
    if stored.counters["output.bytes"] + overhead * stored.counters["map.input_records"] > SMALL_IN_MEMORY:
        return None
    pairs = list(pipeline.read(stored))
    return SmallTable([piece for _, piece in pairs], batched) if len({types for types, _ in pairs}) == 1 else None


def lookup_inputs(
    pipeline: fastmr.Pipeline, joining: Joining, paths: tuple[Any, Any], tables: tuple[Any, Any]
) -> list[fastmr.Mapped] | None:
    """The input of a round without reducers that writes the join; or None if neither table is small."""
    sizes = list(map(stored_size, tables))
    small, large = (RIGHT, LEFT) if sizes[RIGHT] <= sizes[LEFT] else (LEFT, RIGHT)
    if not 0 < sizes[small] <= min(SMALL_FILES, sizes[large] / LARGE_FACTOR):
        return None
    if (table := small_table(pipeline, joining, small, tables[small])) is None:
        return None
    shared = joining, large, fastmr.Broadcast(table)
    keys = joining.tables[large].key_column(paths[large], tables[large])
    found = pipeline.step(fastmr.Job(name="keys"), FindKeys(*shared).mapping(keys), reducers=0)
    bits: Any = 0
    for _, bitmap in pipeline.read(found):
        bits |= np.frombuffer(bitmap, np.uint8)
    met = np.unpackbits(bits).view(bool)
    inputs = [Probe(*shared, int(met.sum())).mapping(tables[large])]
    if small in joining.kept:
        inputs.append(Unmatched(*shared, met).mapping(fastmr.Items([0])))
    return inputs
