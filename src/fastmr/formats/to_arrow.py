"""Python values as Arrow arrays that hold them exactly. What no array can hold raises one of `CONVERSION_ERRORS`.

pyarrow alone would drop the fraction of 19.99 for an int, and take a 5 among dates for a date.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, ValuesView
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import accumulate, chain, repeat
from pathlib import PurePath
from types import NoneType
from typing import TYPE_CHECKING, Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from fastmr._native.arrays import ArrayBuilder, Kind
from fastmr._native.keys import Descending, encode_key
from fastmr._native.rowsinks import copied
from fastmr.formats.arrow_casts import cast, common_type
from fastmr.formats.columns import MapItems, field_names
from fastmr.formats.from_arrow import PLAIN_TYPES, is_list, to_list

if TYPE_CHECKING:
    from fastmr._native.arrays import Packed

_NUMPY_TIMES = {np.datetime64, np.timedelta64}
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
_BASES: list[tuple[Any, Callable[[Any], Any]]] = [
    (int, int.__int__),
    (float, float.__float__),
    (str, str.__str__),
    (bytes | bytearray | memoryview, bytes),
    (Mapping, dict),
    (tuple, tuple),
    (list | range | ValuesView, list),
]
_TIME_TYPES = {date: pa.date32(), time: pa.time64("us"), timedelta: pa.duration("us")}


def plain(cell: Any) -> Any:
    """What stands in a column for a value of an unusual type. The parts of a container are left as they are."""
    if isinstance(cell, Enum | Descending):
        return plain(cell.value)
    if isinstance(cell, UUID | MapItems | bool | NoneType) or (isinstance(cell, tuple) and hasattr(cell, "_fields")):
        return cell
    if (names := field_names(type(cell))) is not None:
        return {name: getattr(cell, name) for name in names}
    if isinstance(cell, np.ndarray | np.generic):
        return _plain_numpy(cell)
    if hasattr(cell, "to_pydatetime") or hasattr(cell, "to_pytimedelta"):  # pandas
        if cell != cell or getattr(cell, "nanosecond", 0) or getattr(cell, "nanoseconds", 0):
            return _plain_numpy(cell.to_numpy())
        return cell.to_pydatetime() if hasattr(cell, "to_pydatetime") else cell.to_pytimedelta()
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=encode_key)
    if isinstance(cell, pa.Scalar):
        return to_list(pa.repeat(cell, 1))[0]
    for kinds, convert in _BASES:
        if isinstance(cell, kinds):
            return convert(cell)
    return str(cell) if isinstance(cell, PurePath) else cell


def _plain_numpy(cell: Any) -> Any:
    letter = cell.dtype.kind
    if cell.ndim:
        if type(cell) is not np.ndarray:
            return cell.tolist()
        return cell.copy() if cell.ndim == 1 and letter in "biuf" else list(cell)
    if letter in "iuf":
        return cell[()]
    return cell[()] if letter in "mM" and type(cell.item()) is int else cell.item()


def any_to_array(values: Iterable[Any]) -> pa.Array:
    """`to_array`, for values of any type."""
    return to_array(copied(value, plain) for value in values)


def to_array(values: Iterable[Any], kind: pa.DataType | None = None) -> pa.Array:
    """An array of `kind`, or else of the narrowest type that fits. Unusual values have been through `plain`."""
    builder = ArrayBuilder()
    builder.extend(values)
    return finished(builder.finish(), kind)


def finished(column: "Packed | list[Any]", kind: pa.DataType | None = None) -> pa.Array:
    """The same, for what an `ArrayBuilder` gives."""
    if isinstance(column, list):
        return _inferred(column) if kind is None else _typed(column, kind)
    number, count, buffers = column
    if number == Kind.NOTHING:
        return pa.nulls(count, kind)
    shared = [None if buffer is None else pa.py_buffer(buffer) for buffer in buffers]
    array = pa.Array.from_buffers(PLAIN_TYPES[Kind(number)], count, shared)
    return array if kind is None else cast(array, kind)


def finished_batch(columns: Mapping[str, "Packed | list[Any]"], count: int, schema: pa.Schema | None) -> pa.RecordBatch:
    """The same, for columns of `count` rows."""
    arrays = []
    for name, column in columns.items():
        with _inside(name):
            arrays.append(finished(column, None if schema is None else schema.field(name).type))
    if not arrays:
        return pa.RecordBatch.from_struct_array(pa.array([{}] * count, pa.struct([])))
    return pa.RecordBatch.from_arrays(arrays, list(columns) if schema is None else None, schema)


@contextmanager
def _inside(name: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError, NotImplementedError) as error:
        raise ValueError(f"in {name!r}, {error}") from None


def conformed(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The array's values as `kind`, which `common_type` gave."""
    return to_array(to_list(array), kind) if array.type.num_fields and array.type != kind else cast(array, kind)


def _inferred(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {NoneType}
    if kinds == {dict}:
        names = list(dict.fromkeys(chain.from_iterable(filter(None, values))))
        if all(isinstance(name, str | bytes) for name in names):
            return _struct(values, dict.fromkeys(map(_name, names)))
        return _map(values, None)
    if all(issubclass(kind, list | tuple | np.ndarray) for kind in kinds):
        return _sequences(values, kinds)
    if len(kinds) == 1:
        return _of_one_type(values, kinds.pop())
    if kinds == {int, float}:
        return pa.array(values, pa.float64())
    return _merged(values, None)


def _sequences(values: list[Any], kinds: set[type]) -> pa.Array:
    """Lists; or, if their items differ in type, structs for named tuples, and maps for lists of pairs."""
    if MapItems in kinds and any(values):
        return _map(values, None)
    try:
        return _list(values, None)
    except (ValueError, TypeError):
        if len(kinds) == 1 and (names := getattr(next(iter(kinds)), "_fields", None)):
            return _struct(values, dict.fromkeys(names))
        if kinds == {list} and all(type(item) is tuple and len(item) == 2 for item in chain(*filter(None, values))):
            return _map(values, None)
        raise


def _typed(values: list[Any], kind: pa.DataType) -> pa.Array:
    if pa.types.is_struct(kind):
        return _struct(values, {field.name: field.type for field in kind}, kind)
    if pa.types.is_map(kind):
        return _map(values, kind)
    if is_list(kind):
        return _list(values, kind)
    if isinstance(kind, pa.BaseExtensionType) and kind.storage_type.num_fields:
        return pa.ExtensionArray.from_storage(kind, _typed(values, kind.storage_type))
    return _merged(values, kind)


def _merged(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    """Convert the values of each Python type apart, and put them back in order."""
    groups: defaultdict[type, list[int]] = defaultdict(list)
    for row, own in enumerate(map(type, values)):
        groups[own].append(row)
    arrays = [_of_one_type([values[row] for row in rows], own, kind is not None) for own, rows in groups.items()]
    if kind is None:
        kind = pa.null()
        for array in arrays:
            kind = common_type(kind, array.type)
    arrays = [cast(array, kind) for array in arrays]
    if len(arrays) == 1:
        return arrays[0]
    return pa.concat_arrays(arrays).take(to_array(np.argsort(list(chain(*groups.values()))).tolist()))


def _of_one_type(values: list[Any], own: type, any_size: bool = False) -> pa.Array:
    """Values of the type `own`, and None."""
    present = [value for value in values if value is not None]
    if own is int:
        with suppress(OverflowError):
            return pa.array(values, pa.int64() if min(present) < 0 or max(present) < 1 << 63 else pa.uint64())
        if any_size:
            return pa.array([None if value is None else Decimal(value) for value in values])
        raise ValueError("an int does not fit in 64 bits")
    if issubclass(own, datetime):
        zones = {str(zone): zone for zone in {value.tzinfo for value in present}}
        if len(zones) > 1 and None in zones.values():
            raise ValueError("there are times both with and without a zone")
        return pa.array(values, pa.timestamp("us", "UTC") if len(zones) > 1 else None)
    if issubclass(own, time) and any(value.tzinfo for value in present):
        raise ValueError("a time of day cannot keep its zone")
    if own in _NUMPY_TIMES:
        return _numpy_times(values, present, own is np.datetime64)
    if issubclass(own, UUID):
        return cast(pa.array([value and value.bytes for value in values], pa.binary(16)), pa.uuid())
    if issubclass(own, Decimal) and not all(value.is_finite() for value in present):
        raise ValueError("a decimal column has no NaN or infinity")
    if issubclass(own, dict | list | tuple | np.ndarray):
        raise ValueError(f"there is a {own.__name__} where a single value is expected")
    if not issubclass(own, NoneType | int | float | str | bytes | Decimal | date | time | timedelta | np.number):
        raise ValueError(f"Arrow has no type for {own.__qualname__}")
    return pa.array(values, _TIME_TYPES.get(own))


def _numpy_times(values: list[Any], present: list[Any], instants: bool) -> pa.Array:
    units = {np.datetime_data(dtype) for dtype in {value.dtype for value in present}}
    if units == {("D", 1)} and instants:
        return cast(to_array(None if value is None else int(value.view("i8")) for value in values), pa.date32())
    if not all(unit in _NANOSECONDS and step == 1 for unit, step in units):
        raise ValueError(f"Arrow has no type for times in the units {sorted(units)}")
    finest = min((unit for unit, _ in units), key=_NANOSECONDS.__getitem__)
    counts = [
        None
        if value is None
        else int(value.view("i8")) * _NANOSECONDS[np.datetime_data(value.dtype)[0]] // _NANOSECONDS[finest]
        for value in values
    ]
    return to_array(counts, pa.timestamp(finest) if instants else pa.duration(finest))


def _mask(values: list[Any]) -> pa.Array | None:
    return to_array([value is None for value in values]) if NoneType in set(map(type, values)) else None


def _struct(values: list[Any], fields: Mapping[str, pa.DataType | None], kind: pa.DataType | None = None) -> pa.Array:
    rows = values if set(map(type, values)) == {dict} else [_as_dict(value, fields) for value in values]
    if bytes in set(map(type, chain.from_iterable(rows))):
        rows = [{_name(name): item for name, item in row.items()} for row in rows]
    arrays = []
    for name, own in fields.items():
        with _inside(name):
            arrays.append(to_array(map(dict.get, rows, repeat(name)), own))
    if not arrays:
        return pa.array(values, pa.struct([]))
    layout = {"names": list(fields)} if kind is None else {"fields": list(kind)}
    return pa.StructArray.from_arrays(arrays, mask=_mask(values), **layout)


def _name(key: Any) -> Any:
    return key.decode() if isinstance(key, bytes) else key


def _as_dict(value: Any, names: Mapping[str, Any]) -> dict[str, Any]:
    if value is None or isinstance(value, dict):
        return value or {}
    if isinstance(value, tuple) and len(value) == len(names):
        own = getattr(value, "_fields", ())
        return dict(zip(own if set(own) == set(names) else names, value, strict=True))
    raise ValueError(f"{value!r:.100} does not have the fields {list(names)}")


def _offsets(values: list[Any]) -> pa.Array:
    for value in values:
        if not (value is None or isinstance(value, list | tuple | np.ndarray)):
            raise ValueError(f"{value!r:.100} is not a list")
    return to_array(accumulate((0 if value is None else len(value) for value in values), initial=0), pa.int32())


def _list(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    offsets, present = _offsets(values), [value for value in values if value is not None]
    own = None if kind is None else kind.value_type
    if present and all(type(value) is np.ndarray and value.dtype == present[0].dtype for value in present):
        items = pa.array(np.concatenate(present))
        items = items if own is None else cast(items, own)
    else:
        items = to_array(chain.from_iterable(v.tolist() if type(v) is np.ndarray else v for v in present), own)
    array = pa.ListArray.from_arrays(offsets, items, mask=_mask(values))
    if isinstance(kind, pa.ListViewType | pa.LargeListViewType):  # pyarrow has no cast to these.
        return pa.array(to_list(array), kind)
    return array if kind is None else array.cast(kind)


def _map(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    values = [list(value.items()) if isinstance(value, dict) else value for value in values]
    offsets, pairs = _offsets(values), list(chain.from_iterable(filter(None, values)))
    pairs = [(pair.get("key"), pair.get("value")) if isinstance(pair, dict) else pair for pair in pairs]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 and pair[0] is not None for pair in pairs):
        raise ValueError("a map is made of (key, value) pairs, and no key is None")
    keys = to_array((key for key, _ in pairs), None if kind is None else kind.key_type)
    items = to_array((item for _, item in pairs), None if kind is None else kind.item_type)
    return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=_mask(values))
