"""Random Arrow arrays of every type that Parquet stores, each with the Python values that a reader must give."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

EPOCH = datetime(1970, 1, 1)
PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
SINGLE_TYPES = [
    pa.null(),
    pa.bool_(),
    *(getattr(pa, f"{sign}int{bits}")() for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(pa.float16(), pa.float32(), pa.float64()),
    *(pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)),
    *(pa.decimal128(5, 2), pa.decimal128(38, 10), pa.decimal256(60, 3)),
    *(pa.date32(), pa.date64(), pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(pa.timestamp(unit, zone) for unit in ("ms", "us", "ns") for zone in (None, "UTC", "Europe/Oslo")),
    *(pa.duration(unit) for unit in PER_SECOND),
    *(pa.uuid(), pa.json_(), pa.dictionary(pa.int32(), pa.string())),
]


def nested_type(chance, depth=2):
    if depth == 0:
        return chance.choice([kind for kind in SINGLE_TYPES if "view" not in str(kind) and kind != pa.null()])
    one, other = (nested_type(chance, chance.randrange(depth)) for _ in "ab")
    key = chance.choice([pa.string(), pa.int64(), pa.date32()])
    return chance.choice([pa.list_(one), pa.large_list(one), pa.struct({"a": one, "b": other}), pa.map_(key, one)])


def column(chance, kind, count, nulls=0.2):
    """(array, values). The first value is never None, and in nanoseconds it is a whole microsecond."""
    absent = [row > 0 and chance.random() < nulls for row in range(count)]
    mask = pa.array(absent, pa.bool_())
    if pa.types.is_struct(kind):
        arrays, values = zip(*(column(chance, field.type, count) for field in kind), strict=True)
        array = pa.StructArray.from_arrays(arrays, fields=list(kind), mask=mask)
        values = [dict(zip(kind.names, row, strict=True)) for row in zip(*values, strict=True)]
    elif pa.types.is_nested(kind):
        sizes = [0 if gone else chance.randrange(row == 0, 3) for row, gone in enumerate(absent)]
        ends = np.cumsum([0, *sizes]).tolist()
        if pa.types.is_map(kind):
            keys, key_values = column(chance, kind.key_type, ends[-1], nulls=0)
            items, item_values = column(chance, kind.item_type, ends[-1])
            array, flat = (
                pa.MapArray.from_arrays(ends, keys, items, mask=mask),
                zip(key_values, item_values, strict=True),
            )
        else:
            items, flat = column(chance, kind.value_type, ends[-1])
            array = (pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray).from_arrays(ends, items, mask=mask)
        flat = iter(flat)
        values = [[next(flat) for _ in range(size)] for size in sizes]
    else:
        pairs = [(None, None) if gone else _single(chance, kind, row == 0) for row, gone in enumerate(absent)]
        stored, values = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        if isinstance(kind, pa.BaseExtensionType):
            array = pa.ExtensionArray.from_storage(kind, pa.array(stored, kind.storage_type))
        else:
            array = pa.array(stored, pa.float64()).cast(kind) if kind == pa.float16() else pa.array(stored, kind)
    return array, [None if gone else value for gone, value in zip(absent, values, strict=True)]


def _single(chance, kind, first):
    """(what pyarrow takes, what a reader gives)"""
    if pa.types.is_temporal(kind):
        return _time(chance, kind, first)
    if kind == pa.uuid():
        return (stored := chance.randbytes(16)), UUID(bytes=stored)
    if pa.types.is_integer(kind):
        limits = np.iinfo(str(kind))
        value = chance.choice([limits.min, limits.max, 1, chance.randint(limits.min, limits.max)])
    elif pa.types.is_floating(kind):
        value = chance.choice([chance.randrange(-999, 999) / 8, float("inf")])
    elif pa.types.is_decimal(kind):
        value = Decimal(f"{chance.randrange(-(10**kind.precision) + 1, 10**kind.precision)}e-{kind.scale}")
    elif "binary" in str(kind):
        value = chance.randbytes(3 if kind == pa.binary(3) else chance.choice([0, 1, 20]))
    elif kind in (pa.null(), pa.bool_()):
        value = None if kind == pa.null() else chance.random() < 0.5
    else:
        value = "".join(chance.choices('aé,"\n😀', k=chance.choice([0, 1, 20])))
    return value, value


def _time(chance, kind, first):
    if pa.types.is_date(kind):
        day = chance.choice([date.min, date.max, date.fromordinal(chance.randrange(1, 10**6))])
        return day, day
    per_second = PER_SECOND[kind.unit]
    if pa.types.is_time(kind):
        seconds = chance.randrange(86400)
    else:
        seconds = chance.randrange(-9 * 10**9, 9 * 10**9) if kind.unit == "ns" else chance.randrange(-(10**10), 10**11)
    count = seconds * per_second + chance.randrange(per_second)
    if kind.unit == "ns" and (first or chance.random() < 0.5):
        count -= count % 1000
    elif kind.unit == "ns":
        return count | 1, (np.datetime64 if pa.types.is_timestamp(kind) else np.timedelta64)(count | 1, "ns")
    span = timedelta(microseconds=count * 10**6 // per_second)
    if pa.types.is_duration(kind):
        return count, span
    if pa.types.is_time(kind):
        return count, (EPOCH + span).time()
    return count, (EPOCH + span).replace(tzinfo=UTC).astimezone(ZoneInfo(kind.tz)) if kind.tz else EPOCH + span
