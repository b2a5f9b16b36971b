"""Arrow arrays as Python values: exact, and the same whether or not pandas is installed.

A time that `datetime`, `date`, `time` or `timedelta` cannot hold, such as one with nanoseconds, is given as NumPy's.
"""

from datetime import datetime
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastmr._native.arrays import ArrayReader, Kind
from fastmr.formats.columns import MapItems

PLAIN_TYPES = {
    Kind.NOTHING: pa.null(),
    Kind.INT: pa.int64(),
    Kind.FLOAT: pa.float64(),
    Kind.BOOL: pa.bool_(),
    Kind.TEXT: pa.string(),
    Kind.BYTES: pa.binary(),
}
_KINDS = {kind.id: number for number, kind in PLAIN_TYPES.items()}
_WIDER = {
    **{kind.id: pa.int64() for kind in (pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32())},
    **{kind.id: pa.float64() for kind in (pa.float16(), pa.float32())},
    **{kind.id: pa.string() for kind in (pa.large_string(), pa.string_view())},
    **{kind.id: pa.binary() for kind in (pa.large_binary(), pa.binary_view())},
}
_SAFE_YEARS = np.array(["0001-01-02", "9999-12-31"], "M8[D]")  # in any zone


def readable(array: pa.Array) -> ArrayReader | list[Any]:
    """The array, as `DictRecords` takes it."""
    array = _simplified(array)
    if array.type.id in _KINDS:
        return ArrayReader(_KINDS[array.type.id], len(array), array.buffers(), array.offset)
    return to_list(array)


def _simplified(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(_WIDER[array.type.id]) if array.type.id in _WIDER else array


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def to_list(array: pa.Array) -> list[Any]:
    """What `array.to_pylist()` should give."""
    array = _simplified(array)
    kind = array.type
    items: list[Any]
    if len(array) == array.null_count:
        return [None] * len(array)
    if pa.types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        if len(set(names)) < len(names):
            raise ValueError("two of its fields have one name")
        items = list(map(dict, map(zip, repeat(names), zip(*map(to_list, array.flatten()), strict=True))))
    elif pa.types.is_map(kind):
        first, last = array.offsets[0].as_py(), array.offsets[-1].as_py()
        pairs = list(zip(to_list(array.keys[first:last]), to_list(array.items[first:last]), strict=True))
        items = [MapItems(pairs[start - first : end - first]) for start, end in pairwise(array.offsets.to_pylist())]
    elif is_list(kind):
        from pyarrow.compute import list_value_length

        flat, ends = to_list(array.flatten()), np.cumsum(counts_of(list_value_length(array))).tolist()
        items = [flat[start:end] for start, end in pairwise([0, *ends])]
    elif pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        items = _times(array)
    else:
        return list(array.to_pylist())
    for row in _null_rows(array).tolist():
        items[row] = None
    return items


def _null_rows(array: pa.Array) -> NDArray[np.intp]:
    if not array.null_count:
        return np.empty(0, np.intp)
    bits = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 : (array.offset + len(array)) // 8 + 1]
    return np.flatnonzero(np.unpackbits(bits, bitorder="little")[array.offset % 8 :][: len(array)] == 0)


def counts_of(array: pa.Array) -> NDArray[np.int64]:
    """The integers behind the array, with 0 for null. `to_numpy` would import pandas."""
    stored = np.frombuffer(array.buffers()[1], f"i{array.type.byte_width}", array.offset + len(array))
    counts = stored[array.offset :].astype(np.int64)
    counts[_null_rows(array)] = 0
    return counts


def _times(array: pa.Array) -> list[Any]:
    kind, counts = array.type, counts_of(array)
    if pa.types.is_date(kind):
        exact = (counts if pa.types.is_date32(kind) else counts // 86_400_000).view("M8[D]")
    else:
        exact = counts.view(f"{'M' if pa.types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    unit = getattr(kind, "unit", None)
    unfit = counts % 1000 != 0 if unit == "ns" else np.zeros(len(array), bool)
    if unit == "ns":
        counts, unit = counts // 1000, "us"
    if pa.types.is_time(kind):
        items = array.to_pylist() if kind.unit != "ns" else _array(counts, pa.time64("us")).to_pylist()
    elif zone := getattr(kind, "tz", None):
        earliest, latest = _SAFE_YEARS.astype(f"M8[{unit}]").view(np.int64)
        spans = np.where((earliest <= counts) & (counts < latest), counts, 0).view(f"m8[{unit}]").tolist()
        tzinfo = _array(np.zeros(1, np.int64), pa.timestamp("s", zone))[0].as_py().tzinfo
        items = list(map(tzinfo.fromutc, map(datetime(1970, 1, 1, tzinfo=tzinfo).__add__, spans)))
        for row in np.flatnonzero((counts < earliest) | (latest <= counts)).tolist():
            try:
                items[row] = _array(counts[row : row + 1], pa.timestamp(unit, zone))[0].as_py()
            except (OverflowError, ValueError):
                unfit[row] = True
    else:
        items = (exact if unit is None else counts.view(f"{exact.dtype.kind}8[{unit}]")).tolist()
        if int in set(map(type, items)):
            unfit |= [type(item) is int for item in items]
    for row in np.flatnonzero(unfit).tolist():
        items[row] = exact[row]
    return list(items)


def _array(counts: NDArray[np.int64], kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, len(counts), [None, pa.py_buffer(counts)])
