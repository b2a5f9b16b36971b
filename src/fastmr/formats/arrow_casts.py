"""Which Arrow types may share a column, and casts between them that change no value."""

import pyarrow as pa
from pyarrow import types

_UNITS = ["s", "ms", "us", "ns"]
_INT_DIGITS = 19
_FAMILIES = {
    "int": types.is_integer,
    "float": types.is_floating,
    "decimal": types.is_decimal,
    "bool": types.is_boolean,
    "text": lambda kind: kind in (pa.string(), pa.large_string(), pa.string_view()),
    "bytes": lambda kind: (
        kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or types.is_fixed_size_binary(kind)
    ),
    "date": types.is_date,
    "timestamp": types.is_timestamp,
    "time": types.is_time,
    "duration": types.is_duration,
}
_NUMBERS = {"int", "float", "decimal"}
_TIMES = {"date", "timestamp", "time", "duration"}
_TARGETS = {
    "int": _NUMBERS | _TIMES,
    "float": _NUMBERS | _TIMES,
    "decimal": _NUMBERS,
    "bool": {"float"},
    "text": {"text", "bytes", "decimal", "date", "timestamp"},
    "bytes": {"text", "bytes"},
    "date": {"date", "timestamp"},
    "timestamp": {"date", "timestamp"},
    "time": {"time"},
    "duration": {"duration", "time"},
}


def _family(kind: pa.DataType) -> str:
    return next((name for name, holds in _FAMILIES.items() if holds(kind)), "")


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The narrowest type for the values of both. Times that came as NumPy's take the other side's zone or meaning."""
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if types.is_struct(a) and types.is_struct(b):
        fields = {field.name: field.type for field in a}
        return pa.struct(fields | {own.name: common_type(fields.get(own.name, pa.null()), own.type) for own in b})
    if types.is_list(a) and types.is_list(b):
        return pa.list_(common_type(a.value_type, b.value_type))
    if types.is_map(a) and types.is_map(b):
        return pa.map_(common_type(a.key_type, b.key_type), common_type(a.item_type, b.item_type))
    for one, other in (a, b), (b, a):
        if types.is_map(one) and other == pa.list_(pa.null()):  # Maps that were all empty.
            return one
        if one == pa.uint64() and types.is_integer(other):
            return one
        if types.is_time(one) and (types.is_time(other) or other == pa.duration("ns")):
            return pa.time64("ns")
    families = {_family(a), _family(b)}
    if families <= {"int", "float"} or families == {"duration"}:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in (a, b)], promote_options="permissive").types[0]
    if families <= {"int", "decimal"}:
        scale = max(getattr(kind, "scale", 0) for kind in (a, b))
        digits = scale + max(kind.precision - kind.scale if types.is_decimal(kind) else _INT_DIGITS for kind in (a, b))
        return (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, scale)
    if families == {"timestamp"}:
        zones = {kind.tz for kind in (a, b) if kind.tz or kind.unit == "us"}
        if len(zones) > 1 and None in zones:
            raise ValueError("there are times both with and without a zone")
        return pa.timestamp(max(a.unit, b.unit, key=_UNITS.index), "UTC" if len(zones) > 1 else next(iter(zones), None))
    raise ValueError(f"there are values of both {a} and {b}")


def cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """An array of single values as `kind`. Only a cast to a float may round."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if isinstance(array.type, pa.BaseExtensionType):
        return cast(array.storage, kind)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, cast(array, kind.storage_type))
    if types.is_dictionary(kind):
        return cast(array, kind.value_type).dictionary_encode().cast(kind)
    source, target = _family(array.type), _family(kind)
    if target not in _TARGETS.get(source, ()):
        raise ValueError(f"a value of type {array.type} stands where {kind} is expected")
    if source == "duration" and target == "time":
        result = array.cast(pa.duration("ns")).view(pa.time64("ns")).cast(kind)
        result.validate(full=True)
        return result
    if source in _NUMBERS and target in _TIMES:
        array = array.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    elif source != "decimal" and target == "decimal":
        array = array.cast(pa.string())
    result = array.cast(kind)
    if source == "timestamp" and target == "date":
        from pyarrow.compute import local_timestamp

        if not result.cast(pa.timestamp(array.type.unit)).equals(local_timestamp(array)):
            raise ValueError("a date cannot keep the time of day")
    return result
