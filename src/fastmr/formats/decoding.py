"""From encoded values to Arrow arrays. Importing this module imports pyarrow.

None, bools, 64-bit ints, floats, str and bytes, and lists, tuples and dicts of these, need no Python for each value,
provided that a column holds one type. Nothing is lost on the way, so such a column is called exact. So is one of
dates, times or decimals, if they come back from it unchanged.
"""

from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa

from fastmr._native.cells import Cells
from fastmr._native.values import encode_value
from fastmr.formats.arrow import CONVERSION_ERRORS
from fastmr.formats.from_arrow import to_list
from fastmr.formats.to_arrow import any_to_array, to_array

_CHECKED_TYPES = {date, datetime, time, timedelta, Decimal, type(None)}


class Inexact(Exception):
    """No array holds exactly these values."""


def decode_column(cells: Cells, *, exact: bool = False, tuples_as_lists: bool = False) -> pa.Array:
    """A tuple is a struct with the fields "0", "1", ... or, with `tuples_as_lists`, a list if its items allow that.

    Unless `exact` is asked for, other values are left to `any_to_array`, which may raise.
    """

    def decode(cells: Cells) -> pa.Array:
        types = cells.types()
        if tuples_as_lists and types == {tuple}:
            try:
                return lists(cells)
            except CONVERSION_ERRORS:
                pass
        array = None
        if types == {list}:
            array = lists(cells)
        elif types in ({tuple}, {dict}):
            array = structs(cells, named=dict in types)
        elif len(types) <= 1:
            array = _scalars(cells, next(iter(types), None))
        if array is None and exact and types != {object}:
            raise Inexact
        if array is None:
            return _checked(cells.objects()) if exact else any_to_array(cells.objects())
        return array

    def lists(cells: Cells) -> pa.Array:
        offsets, items = cells.items()
        return list_array(offsets, decode(items), cells.validity())

    def structs(cells: Cells, named: bool) -> pa.Array | None:
        if (fields := cells.fields()) is None:
            return None
        names = [field.name() for field in fields[::2]] if named else list(map(str, range(len(fields))))
        if not all(name is not None and _is_utf8(name) for name in names):
            return None
        children = list(map(decode, fields[1::2] if named else fields))
        kind = pa.struct([(name, child.type) for name, child in zip(names, children, strict=True)])
        return pa.Array.from_buffers(kind, cells.size, _buffers(cells.validity()), children=children)

    return decode(cells)


def list_array(offsets: bytes | bytearray, items: pa.Array, validity: bytes | None = None) -> pa.Array:
    """`offsets` are 32-bit ints, one more than there are lists."""
    size = len(offsets) // 4 - 1
    return pa.Array.from_buffers(pa.list_(items.type), size, _buffers(validity, offsets), children=[items])


def _scalars(cells: Cells, kind: type | None) -> pa.Array | None:
    if kind is None:
        return pa.nulls(cells.size)
    if kind is bool:
        return pa.Array.from_buffers(pa.bool_(), cells.size, _buffers(cells.validity(), cells.bits()))
    if kind in (int, float):
        buffers = _buffers(cells.validity(), cells.words())
        return pa.Array.from_buffers(pa.int64() if kind is int else pa.float64(), cells.size, buffers)
    if kind not in (str, bytes):
        return None
    offsets, data, is_ascii = cells.strings()
    buffers = _buffers(cells.validity(), offsets, data)
    array = pa.Array.from_buffers(pa.string() if kind is str else pa.binary(), cells.size, buffers)
    try:
        array.validate(full=kind is str and not is_ascii)
    except pa.ArrowInvalid:  # a lone surrogate
        return None
    return array


def _checked(values: list[Any]) -> pa.Array:
    if _CHECKED_TYPES.issuperset(map(type, values)):
        with suppress(*CONVERSION_ERRORS):
            array = to_array(values)
            if list(map(encode_value, to_list(array))) == list(map(encode_value, values)):
                return array
    raise Inexact


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def _buffers(*contents: bytes | bytearray | memoryview | None) -> list[pa.Buffer | None]:
    return [None if content is None else pa.py_buffer(content) for content in contents]
