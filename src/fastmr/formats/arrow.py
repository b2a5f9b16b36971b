"""Between records and Arrow batches. Importing this module imports pyarrow."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from itertools import pairwise
from sys import getsizeof
from typing import Any

import numpy as np
import pyarrow as pa

from fastmr._native.arrays import DictRecords
from fastmr._native.lines import line_buffers
from fastmr.errors import InputError, UsageError
from fastmr.formats.from_arrow import readable
from fastmr.formats.to_arrow import any_to_array, to_array

Placed = tuple[Sequence[int], pa.RecordBatch]
"""Positions in a file, and the rows that stand at them."""

BATCH_ROWS = 1 << 16
BATCH_BYTES = 4 << 20
CONVERSION_ERRORS = (ValueError, pa.ArrowTypeError, pa.ArrowNotImplementedError, OverflowError, RecursionError)
_SMALL_BATCH = 2 << 20
_DICT_ROWS = 4096
_TYPES = {
    str: pa.string(),
    bytes: pa.binary(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    date: pa.date32(),
    datetime: pa.timestamp("us"),
}


def arrow_types(types: Mapping[str, Any] | None) -> dict[str, pa.DataType]:
    """The Arrow types for the option `types`."""
    if not isinstance(types, Mapping | None):
        raise UsageError(f"types must be a dict such as {{'price': float}}, not {types!r}.")
    return {name: _arrow_type(kind) for name, kind in (types or {}).items()}


def _arrow_type(kind: Any) -> pa.DataType:
    if isinstance(kind, pa.DataType):
        return kind
    if isinstance(kind, type) and kind in _TYPES:
        return _TYPES[kind]
    raise UsageError(f"{kind!r} is not a column type. Use {', '.join(t.__name__ for t in _TYPES)} or a pyarrow type.")


class PlacedBatches:
    """Iterates over batches. `positions` says where each row of the latest stands in its file, for messages."""

    def __init__(self, placed: Iterator[Placed]) -> None:
        self._placed = _gathered(placed)
        self.positions: Sequence[int] = ()

    def __iter__(self) -> "PlacedBatches":
        return self

    def __next__(self) -> pa.RecordBatch:
        self.positions, batch = next(self._placed)
        return batch


def _gathered(placed: Iterator[Placed]) -> Iterator[Placed]:
    """Joins small batches of plain columns, since each call of a batch function has a fixed cost."""
    held: list[Placed] = []
    size = 0
    for positions, batch in placed:
        if held and (batch.schema != held[0][1].schema or batch.get_total_buffer_size() >= _SMALL_BATCH):
            yield _joined(held)
            held, size = [], 0
        held.append((positions, batch))
        size += batch.get_total_buffer_size()
        if size >= _SMALL_BATCH or any(kind.num_fields or pa.types.is_dictionary(kind) for kind in batch.schema.types):
            yield _joined(held)
            held, size = [], 0
    if held:
        yield _joined(held)


def _joined(placed: list[Placed]) -> Placed:
    if len(placed) == 1:
        return placed[0]
    rows = pa.concat_batches([batch for _, batch in placed])
    parts: list[Any] = [positions for positions, _ in placed]
    if all(isinstance(part, range) for part in parts) and all(a.stop == b.start for a, b in pairwise(parts)):
        return range(parts[0].start, parts[-1].stop), rows
    positions: Any = np.concatenate(parts).astype(np.int64, copy=False)
    return positions.data, rows


def placed_dicts(placed: Iterable[Placed], path: str) -> DictRecords:
    """Each row as (position, dict)."""
    return DictRecords(_tables(placed, path), path)


def _tables(placed: Iterable[Placed], path: str) -> Generator[tuple[Sequence[int], list[str], list[Any]]]:
    """A few rows at a time, so that the objects of columns that are converted whole die young and in cache."""
    for positions, batch in placed:
        names = batch.schema.names
        for start in range(0, len(positions), _DICT_ROWS):
            columns = []
            for name, column in zip(names, batch.slice(start, _DICT_ROWS).columns, strict=True):
                try:
                    columns.append(readable(column))
                except CONVERSION_ERRORS as error:
                    raise InputError(
                        f"{path}: the column {name!r} has no Python values ({error}). Pass columns= without that name."
                    ) from None
            yield positions[start : start + _DICT_ROWS], names, columns


def completed(
    arrays: Mapping[str, pa.Array], names: list[str], count: int, constants: Mapping[str, str | None]
) -> pa.RecordBatch:
    """A batch of `names`. One that `arrays` lacks is one of `constants` in every row, or else null."""
    columns = []
    for name in names:
        if name in arrays:
            columns.append(arrays[name])
        else:
            columns.append(to_array([constants[name]] * count, pa.string()) if name in constants else pa.nulls(count))
    return pa.RecordBatch.from_arrays(columns, names)


def pair_batches(
    pairs: Iterable[tuple[Any, Any]], key_name: str, value_name: str, path: str
) -> Iterator[pa.RecordBatch]:
    """Any pairs as batches of two columns."""
    remaining = iter(pairs)
    while True:
        keys, values, size = [], [], 0
        for key, value in remaining:
            keys.append(key)
            values.append(value)
            size += getsizeof(key) + getsizeof(value)
            if size >= BATCH_BYTES:
                break
        if not keys:
            return
        try:
            columns = [any_to_array(keys), any_to_array(values)]
        except CONVERSION_ERRORS as error:
            raise InputError(
                f"The records of {path or 'the input'} do not fit Arrow columns: {error}. "
                "Use a mapper in place of the batch_mapper."
            ) from None
        yield pa.RecordBatch.from_arrays(columns, [key_name, value_name])


def line_batch(offset: int, block: bytes, *, binary: bool) -> pa.RecordBatch | None:
    """A block of whole lines as the columns `offset` and `line`; None if it is text and not valid UTF-8."""
    count, starts, bounds, data, is_ascii = line_buffers(offset, block, binary)
    # pyarrow.array would import pandas where it is installed, which takes longer than many a task.
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    lines = pa.Array.from_buffers(pa.binary() if binary else pa.string(), count, buffers)
    try:
        lines.validate(full=not (binary or is_ascii))
    except pa.ArrowInvalid:
        return None
    offsets = pa.Array.from_buffers(pa.int64(), count, [None, pa.py_buffer(starts)])
    return pa.RecordBatch.from_arrays([offsets, lines], ["offset", "line"])
