"""Reads a Parquet file's row groups in batches of bounded size, with Spark's INT96 times exact.

INT96 holds any nanosecond of any year, and no Arrow type does. Such a column is read both in nanoseconds, which wrap
outside the years 1677 to 2262, and in microseconds. Each batch gets the one that loses nothing.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fastmr.formats.arrow import BATCH_BYTES, BATCH_ROWS
from fastmr.formats.from_arrow import counts_of, is_list

_MOST_MICROSECONDS = (1 << 63) // 1000 - 1


def group_batches(
    table: pq.ParquetFile,
    groups: Iterable[int],
    names: list[str],
    reopen: Callable[..., AbstractContextManager[pq.ParquetFile]],
) -> Iterator[pa.RecordBatch]:
    """The columns `names`. `reopen` opens the file again, with options."""
    has_int96 = any(column.physical_type == "INT96" for column in table.schema)
    with reopen(coerce_int96_timestamp_unit="us") if has_int96 else nullcontext(table) as coarse:
        differing = zip(table.schema_arrow, coarse.schema_arrow, strict=True) if has_int96 else ()
        twice = [field.name for field, other in differing if field != other and field.name in names]
        for index in groups:
            group = table.metadata.row_group(index)
            rows = min(BATCH_ROWS, BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1)
            batches = table.iter_batches(rows, [index], names, use_threads=False)
            if not twice:
                yield from batches
                continue
            for pair in zip(batches, coarse.iter_batches(rows, [index], twice, use_threads=False), strict=True):
                yield from _exact(*pair)


def _exact(fine: pa.RecordBatch, coarse: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    arrays = dict(zip(fine.schema.names, fine.columns, strict=True))
    for name in coarse.schema.names:
        leaves = zip(_leaves(fine[name]), _leaves(coarse[name]), strict=True)
        counts = [(counts_of(nanos), counts_of(micros)) for nanos, micros in leaves if nanos.type != micros.type]
        if all(np.all(abs(micros) <= _MOST_MICROSECONDS) for _, micros in counts):
            continue
        if all(np.array_equal(nanos, micros * 1000) for nanos, micros in counts):  # Both sides wrap alike.
            arrays[name] = coarse[name]
            continue
        if not (middle := fine.num_rows // 2):
            raise pa.ArrowInvalid(f"the column {name!r} has nanoseconds together with a year outside 1677 to 2262")
        yield from _exact(fine[:middle], coarse[:middle])
        yield from _exact(fine[middle:], coarse[middle:])
        return
    yield pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))


def _leaves(array: pa.Array) -> list[pa.Array]:
    if pa.types.is_map(array.type):
        first, last = array.offsets[0].as_py(), array.offsets[-1].as_py()
        parts = [array.keys[first:last], array.items[first:last]]
    elif pa.types.is_struct(array.type):
        parts = array.flatten()
    elif is_list(array.type):
        parts = [array.flatten()]
    else:
        return [array] if len(array) else []
    return [leaf for part in parts for leaf in _leaves(part)]
