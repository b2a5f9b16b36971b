"""Turns what a batch function returns into native columns, without copying where the layout already fits."""

from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa

from fastmr._native.columns import (
    Column,
    ConstantColumn,
    DictColumn,
    FloatColumn,
    IntColumn,
    ListColumn,
    ObjectColumn,
    StringColumn,
    TupleColumn,
)
from fastmr._native.heavy import describe
from fastmr.errors import UsageError
from fastmr.formats.from_arrow import to_list

_MOST_LEVELS = 8  # of nested columns; what lies deeper goes as objects, whose depth the value codec limits


def pair_columns(result: Any) -> tuple[Column, Column]:
    """Each of (keys, values) is an array, a list, a tuple of those for tuples, or one constant for all rows."""
    size = pair_count(result)
    return _column(result[0], size, key=True), _column(result[1], size, key=False)


def pair_count(result: Any) -> int:
    if not isinstance(result, (tuple, list)) or len(result) != 2:
        raise UsageError(f"a batch_mapper or batch_reducer must return columns (keys, values), not {describe(result)}")
    sizes = _sizes(tuple(result))
    if len(sizes) > 1:
        lengths = " and ".join(map(str, sorted(sizes)))
        raise UsageError(f"the columns of a batch_mapper or batch_reducer must have one length, not {lengths}")
    return sizes.pop() if sizes else 1


def _is_constant(thing: Any) -> bool:
    if isinstance(thing, (pa.Scalar, np.generic, str, bytes, Enum, frozenset)):
        return True
    return not hasattr(thing, "__iter__") and not hasattr(thing, "__len__")


def _sizes(thing: Any) -> set[int]:
    if isinstance(thing, tuple):
        return {size for part in thing for size in _sizes(part)}
    if _is_constant(thing):
        return set()
    if not hasattr(thing, "__len__") or isinstance(thing, (dict, set)):
        raise UsageError(f"a batch_mapper or batch_reducer must return arrays, not {type(thing).__qualname__}")
    return {len(thing)}


def _column(thing: Any, size: int, key: bool, depth: int = 0) -> Column:
    if isinstance(thing, pa.Scalar):
        return _arrow_column(pa.repeat(thing, size), key, depth)
    if isinstance(thing, np.generic):
        return ObjectColumn(_numpy_items(np.array([thing])) * size)
    if isinstance(thing, (pa.RecordBatch, pa.Table)):
        thing = tuple(thing.columns)
    if isinstance(thing, tuple) and thing:
        return TupleColumn([_column(part, size, key, depth + 1) for part in thing])
    if type(thing) is int and abs(thing) < 1 << 63:
        return IntColumn(np.full(size, thing, np.int64))
    if thing is None or type(thing) in (bool, float, str, bytes):
        return ConstantColumn(thing, size)
    if _is_constant(thing) or isinstance(thing, tuple):
        return ObjectColumn([thing] * size)
    if isinstance(thing, np.ndarray):
        return _numpy_column(thing)
    if hasattr(thing, "__arrow_c_stream__"):  # chunked arrays, and the series of pandas and Polars
        chunks = pa.chunked_array(thing)
        thing = chunks.chunk(0) if chunks.num_chunks == 1 else chunks.combine_chunks()
    return _arrow_column(thing, key, depth) if isinstance(thing, pa.Array) else ObjectColumn(list(thing))


def _numpy_column(array: np.ndarray[Any, Any]) -> Column:
    if array.ndim == 1 and type(array) is np.ndarray:
        if array.dtype.kind in "iu" and np.can_cast(array.dtype, np.int64):
            return IntColumn(np.ascontiguousarray(array, np.int64))
        if array.dtype.kind == "f" and array.itemsize <= 8:
            return FloatColumn(np.ascontiguousarray(array, np.float64))
    return ObjectColumn(_numpy_items(array))


def _numpy_items(array: np.ndarray[Any, Any]) -> list[Any]:
    """Python values, but NumPy's own for the times that `tolist` would turn into bare counts."""
    items: list[Any] = array.tolist()
    if array.dtype.kind not in "mM":
        return items
    if array.ndim > 1:
        return [_numpy_items(row) for row in array]
    return [array[row] if type(item) is int else item for row, item in enumerate(items)]


def _arrow_column(array: pa.Array, key: bool, depth: int) -> Column:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    if len(array) == 0:
        return ObjectColumn([])
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return IntColumn(_words(array, pa.int64()), _nulls(array))
    if pa.types.is_floating(kind):
        return FloatColumn(_words(array, pa.float64()), _nulls(array))
    text = kind in (pa.string(), pa.large_string(), pa.string_view())
    if text or kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        array = array.cast(pa.large_string() if text else pa.large_binary())
        return StringColumn(_words(array, array.type, 1), array.buffers()[2] or b"", text, _nulls(array))
    if pa.types.is_struct(kind) and key and kind.num_fields:
        return TupleColumn([_arrow_column(field, key, depth + 1) for field in array.flatten()])
    if pa.types.is_struct(kind) and not array.null_count and depth < _MOST_LEVELS:
        names = [field.name for field in kind]
        if 0 < len(names) == len(set(names)):
            return DictColumn(names, [_arrow_column(field, key, depth + 1) for field in array.flatten()])
    if (pa.types.is_list(kind) or pa.types.is_large_list(kind)) and not key and depth < _MOST_LEVELS:
        offsets = np.frombuffer(
            array.buffers()[1], "i4" if pa.types.is_list(kind) else "i8", array.offset + len(array) + 1
        )
        first, last = int(offsets[array.offset]), int(offsets[-1])
        items = _arrow_column(array.values[first:last], key, depth + 1)
        return ListColumn(offsets[array.offset :].astype(np.int64) - first, items, _nulls(array))
    return ObjectColumn(to_list(array))


def _words(array: pa.Array, kind: pa.DataType, extra: int = 0) -> Any:
    array = array if array.type == kind else array.cast(kind)
    return array.buffers()[1].slice(8 * array.offset, 8 * (len(array) + extra))


def _nulls(array: pa.Array) -> bytes | None:
    if not array.null_count:
        return None
    valid = np.unpackbits(
        np.frombuffer(array.buffers()[0], np.uint8), count=array.offset + len(array), bitorder="little"
    )
    return bytes(valid[array.offset :] ^ 1)
