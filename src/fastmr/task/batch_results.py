"""Passes on what a `batch_mapper` or `batch_reducer` returns: as whole arrays to a writer, or else pair by pair."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastmr._native.columns import emit_columns
from fastmr._native.streams import Sink
from fastmr.formats.batch_writing import BATCH_WRITERS, Arrays, write_batch
from fastmr.formats.to_arrow import to_array
from fastmr.task.columns import pair_columns, pair_count

# Once it has freed a block of this size, glibc reuses the memory of smaller ones. Until then each large temporary array
# is mapped anew, and its page faults can cost more than the work on it.
bytes(16 << 20)


class _NoArray(Exception):
    pass


def emit_result(result: Any, sink: Sink) -> None:
    """`result` is (keys, values), an iterator of those, or None."""
    for columns in result if isinstance(result, Iterator) else [result]:
        if columns is not None and not (isinstance(sink, BATCH_WRITERS) and _written(columns, sink)):
            emit_columns(*pair_columns(columns), sink)


def _written(columns: Any, writer: Sink) -> bool:
    count = pair_count(columns)
    try:
        keys, values = _arrays(columns[0], count, key=True), _arrays(columns[1], count, key=False)
    except _NoArray:
        return False
    return count == 0 or write_batch(writer, keys, values, count)


def _arrays(thing: Any, count: int, key: bool) -> Arrays:
    if isinstance(thing, pa.ChunkedArray):
        thing = thing.chunk(0) if thing.num_chunks == 1 else thing.combine_chunks()
    if isinstance(thing, pa.DictionaryArray):
        thing = thing.dictionary_decode()
    if isinstance(thing, pa.RecordBatch | pa.Table):
        thing = tuple(thing.columns)
    elif key and isinstance(thing, pa.StructArray):
        thing = tuple(thing.flatten())
    if type(thing) is tuple and thing:
        return tuple(_arrays(part, count, key) for part in thing)
    if isinstance(thing, pa.Array):
        return thing
    if thing is None:
        return pa.nulls(count)
    if type(thing) is str and thing.isascii():
        return to_array([thing] * count)
    if type(thing) in (int, float):
        thing = np.full(count, thing)
    if type(thing) is np.ndarray and thing.ndim == 1 and thing.dtype.kind in "iuf" and thing.itemsize <= 8:
        numbers = np.ascontiguousarray(thing, thing.dtype.newbyteorder("="))
        return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), count, [None, pa.py_buffer(numbers)])
    raise _NoArray
