# cython: boundscheck=True
"""What each key that is not of a built-in type stands for, in the few forms that the key codec writes.

Nothing here imports a type's module before a key of that type is met: a process that holds such a key has it already.
"""

from fastmr._native.keys cimport (
    KEY_AWARE,
    KEY_AWARE_TIME,
    KEY_DATE,
    KEY_DURATION,
    KEY_MONTHS,
    KEY_NAIVE,
    KEY_OBJECT,
    KEY_PATH,
    KEY_SET,
    KEY_TIME,
    KEY_UUID,
    KEY_WINDOWS_PATH,
)

import sys
from datetime import UTC, date, datetime, time, timedelta
from enum import Enum

from fastmr.errors import UsageError

# A form is one of these, with whether decoding it would spell the key differently.
#   (SAME_AS, spelled, another key)
#   (RATIO, True, (numerator, denominator))
#   (KEY_DATE, KEY_NAIVE or KEY_AWARE, True, (days or microseconds, attoseconds more))
#   (any other tag, spelled, parts)
SAME_AS, RATIO = -1, -2

cdef int MOST_DIGITS = 5000  # on either side of a Decimal's point
cdef object MICROSECOND = timedelta(microseconds=1)
cdef object EPOCH_DAY = date(1970, 1, 1).toordinal()
cdef object ATTOS = 1_000_000_000_000  # in a microsecond
cdef dict UNITS = {"as": 1, "fs": 1000, "ps": 1_000_000, "ns": 1_000_000_000, "us": ATTOS, "ms": 1000 * ATTOS}
UNITS |= {unit: n * 1_000_000 * ATTOS for unit, n in [("s", 1), ("m", 60), ("h", 3600), ("D", 86400), ("W", 604800)]}
cdef dict finders = {}


def form_of(key):
    kind = type(key)
    finder = finders.get(kind)
    if finder is None:
        if len(finders) >= 256:  # or classes that are made again for each task would never be freed
            finders.clear()
        finder = finders[kind] = _finder(kind)
    return finder(key)


cdef object _loaded(str module, str name):
    return getattr(sys.modules.get(module), name, None)


cdef object _finder(kind):
    for base, finder in [
        (_loaded("numpy", "datetime64"), _numpy_moment),
        (_loaded("numpy", "timedelta64"), _numpy_duration),
        (_loaded("numpy", "longdouble"), _fraction),
        (_loaded("numpy", "generic"), _numpy_scalar),
        (_loaded("pandas", "Timestamp"), _pandas_moment),
        (_loaded("pandas", "Timedelta"), _pandas_duration),
    ]:
        if base is not None and issubclass(kind, base):
            return finder
    if kind is type(_loaded("pandas", "NaT")):
        return lambda key: (SAME_AS, True, None)
    for base in (int, float, str, bytes, tuple):
        if issubclass(kind, base) and kind.__eq__ is base.__eq__:
            return lambda key: (SAME_AS, True, base.__getnewargs__(key)[0])
    for known, finder in [
        (datetime, lambda key: (SAME_AS, True, datetime.combine(key.date(), key.timetz()))),
        (date, lambda key: (SAME_AS, True, date.fromordinal(key.toordinal()))),
        (time, _time),
        (timedelta, lambda key: (KEY_DURATION, type(key) is not timedelta, (key // MICROSECOND, 0))),
        (frozenset, lambda key: (KEY_SET, type(key) is not frozenset, key)),
        (_loaded("decimal", "Decimal"), _decimal),
        (_loaded("fractions", "Fraction"), _fraction),
        (_loaded("uuid", "UUID"), _uuid),
        (_loaded("pathlib", "PureWindowsPath"), _windows_path),
        (_loaded("pathlib", "PurePath"), _path),
        (_loaded("ipaddress", "IPv4Address"), _address),
        (_loaded("ipaddress", "IPv6Address"), _address),
    ]:
        if known is not None and issubclass(kind, known) and kind.__eq__ is known.__eq__:
            return finder
    if issubclass(kind, Enum):
        return _member
    name, fields = _name(kind), _compared_fields(kind)
    if fields is None:
        return _refuse
    return lambda key: (KEY_OBJECT, True, (name, *[getattr(key, field) for field in fields]))


cdef object _compared_fields(kind):
    """Of a hashable dataclass or Struct whose `==` is the one that it was given."""
    if kind.__hash__ is None:
        return None
    struct = _loaded("msgspec", "Struct")
    if struct is not None and issubclass(kind, struct):
        config = kind.__struct_config__
        return kind.__struct_fields__ if kind.__eq__ is struct.__eq__ and config.eq and config.frozen else None
    owner = [base for base in kind.__mro__ if "__eq__" in vars(base)][0]
    if "__dataclass_fields__" in vars(owner) and owner.__eq__.__code__.co_filename == "<string>":
        return [field.name for field in sys.modules["dataclasses"].fields(owner) if field.compare]
    return None


cdef str _name(kind):
    return kind.__qualname__ if kind.__module__ == "builtins" else f"{kind.__module__}.{kind.__qualname__}"


def _refuse(key):
    raise UsageError(
        f"a key cannot be of type {_name(type(key))}; use None, a number, str, bytes, a date, time or duration, "
        "a UUID, Path or Enum, or a tuple, frozenset or frozen dataclass of these"
    )


def _decimal(key):
    if not key.is_finite():
        return SAME_AS, True, float("nan") if key.is_nan() else float(key)
    if key and (abs(key.adjusted()) > MOST_DIGITS or len(str(key)) > 2 * MOST_DIGITS):
        raise UsageError(f"a Decimal key may have at most {MOST_DIGITS} digits on either side of its point")
    return RATIO, True, key.as_integer_ratio()


def _fraction(key):
    try:
        return RATIO, True, key.as_integer_ratio()
    except (ValueError, OverflowError):  # a long double that is not finite
        return SAME_AS, True, float(key)


def _uuid(key):
    plain = type(key) is sys.modules["uuid"].UUID and key.is_safe._value_ is None
    return KEY_UUID, not plain, (key.int.to_bytes(16, "big"),)


def _path(key):
    return KEY_PATH, type(key) is not sys.modules["pathlib"].PosixPath, key.parts


def _windows_path(key):
    return KEY_WINDOWS_PATH, True, tuple([part.lower() for part in key.parts])


def _address(key):
    return KEY_OBJECT, True, (f"ipaddress.IPv{key.version}Address", int(key), getattr(key, "scope_id", None))


def _member(key):
    """Ordered by value, as enums that have an order usually are, and failing that by name."""
    value = key._value_
    return KEY_OBJECT, True, (_name(type(key)), value if _is_plain(value) else None, key._name_)


cdef bint _is_plain(value) except -1:
    if type(value) is tuple:
        return all([_is_plain(part) for part in value])
    return type(value) in (bool, int, float, str, bytes)


def _time(key):
    microseconds = ((key.hour * 60 + key.minute) * 60 + key.second) * 1_000_000 + key.microsecond
    offset = key.utcoffset()
    if offset is None:
        return KEY_TIME, type(key) is not time or key.fold or key.tzinfo is not None, (microseconds,)
    return KEY_AWARE_TIME, True, (microseconds - offset // MICROSECOND,)


def _numpy_scalar(key):
    plain = key.item()
    return _refuse(key) if type(plain) is type(key) else (SAME_AS, False, plain)


cdef tuple _count_and_unit(key):
    unit, step = sys.modules["numpy"].datetime_data(key.dtype)
    return int(key.view("i8")) * step, unit


def _numpy_moment(key, tag=KEY_NAIVE):
    plain = key.item()
    if type(plain) is not int and tag == KEY_NAIVE:
        return SAME_AS, False, plain
    count, unit = _count_and_unit(key)
    if unit == "Y" or unit == "M":
        years, month = divmod(12 * count if unit == "Y" else count, 12)
        cycles, year = divmod(years + 1969, 400)  # the calendar repeats
        return KEY_DATE, True, (146097 * cycles + date(year + 1, month + 1, 1).toordinal(), 0)
    if unit == "W" or unit == "D":
        return KEY_DATE, True, (EPOCH_DAY + (7 * count if unit == "W" else count), 0)
    return tag, True, divmod(count * UNITS[unit] + EPOCH_DAY * UNITS["D"], ATTOS)


def _numpy_duration(key):
    if key != key:
        return SAME_AS, False, None
    count, unit = _count_and_unit(key)
    if unit == "generic":
        return SAME_AS, True, count
    if unit == "Y" or unit == "M":
        return KEY_MONTHS, True, (12 * count if unit == "Y" else count,)
    return KEY_DURATION, True, divmod(count * UNITS[unit], ATTOS)


def _pandas_moment(key):
    tag, _spelled, number = _numpy_moment(key.to_datetime64(), KEY_NAIVE if key.tzinfo is None else KEY_AWARE)
    return tag, True, number


def _pandas_duration(key):
    return _numpy_duration(key.to_timedelta64())


def numpy_spelling(key):
    """A NumPy scalar's Python value, if it has one. Durations stay as they are."""
    plain = key.item()
    kind = None if plain is None else key.dtype.kind
    return key if kind == "m" or (kind == "M" and type(plain) is int) else plain


class Unspelled(tuple):
    """The parts of a key that only its spelling can give back, such as an enum member."""

    def __repr__(self):
        return f"{self[0]}{self[1:]!r}" if self and type(self[0]) is str else tuple.__repr__(self)


def from_ratio(numerator, denominator):
    """A float if one is equal, or else a Decimal if one is."""
    from decimal import Decimal
    from fractions import Fraction

    exact = Fraction(numerator, denominator)
    if abs(exact) < 1 << 53 and float(exact) == exact:
        return float(exact)
    places = denominator.bit_length()
    digits, rest = divmod(numerator * (<object>10) ** places, denominator)
    if rest:
        return exact
    while digits % 10 == 0 and places:
        digits, places = digits // 10, places - 1
    sign, digits, _exponent = Decimal(digits).as_tuple()
    return Decimal((sign, digits, -places))


def from_moment(int tag, count, attoseconds):
    """`count` is of days for a date, and otherwise of microseconds."""
    if tag == KEY_DATE:
        if 0 < count <= date.max.toordinal():
            return date.fromordinal(count)
        return _as_numpy("datetime64", (count - EPOCH_DAY) * UNITS["D"], ["D"])
    # An instant just outside the years 1 to 9999 may be a datetime in another zone.
    cdef int margin = tag == KEY_AWARE
    if attoseconds or not 1 - margin <= count // 86_400_000_000 <= date.max.toordinal() + margin:
        since = count * ATTOS + attoseconds - EPOCH_DAY * UNITS["D"]
        return _as_numpy("datetime64", since, ["s", "ms", "us", "ns", "ps", "fs", "as"])
    moment = datetime.min + min(max((count - 86_400_000_000) * MICROSECOND, timedelta()), datetime.max - datetime.min)
    return moment if tag == KEY_NAIVE else moment.replace(tzinfo=UTC)


cdef object _as_numpy(str kind, attoseconds, list units):
    import numpy

    for unit in units:
        count, rest = divmod(attoseconds, UNITS[unit])
        if not rest and abs(count) < 1 << 63:
            return getattr(numpy, kind)(count, unit)
    return Unspelled((kind, attoseconds, "as"))


def from_parts(int tag, tuple parts):
    """The canonical key of this form."""
    if tag == KEY_SET:
        return frozenset(parts[1:])
    if tag == KEY_UUID:
        import uuid

        return uuid.UUID(bytes=parts[0])
    if tag == KEY_PATH or tag == KEY_WINDOWS_PATH:
        import pathlib

        return (pathlib.PosixPath if tag == KEY_PATH else pathlib.PureWindowsPath)(*parts)
    if tag == KEY_TIME or tag == KEY_AWARE_TIME:
        clock = (datetime.min + parts[0] % 86_400_000_000 * MICROSECOND).time()
        return clock if tag == KEY_TIME else clock.replace(tzinfo=UTC)
    if tag == KEY_DURATION:
        if not parts[1] and timedelta.min // MICROSECOND <= parts[0] <= timedelta.max // MICROSECOND:
            return parts[0] * MICROSECOND
        return _as_numpy("timedelta64", parts[0] * ATTOS + parts[1], ["D", "s", "ms", "us", "ns", "ps", "fs", "as"])
    if tag == KEY_MONTHS and abs(parts[0]) < 1 << 63:
        import numpy

        return numpy.timedelta64(parts[0], "M")
    return Unspelled(parts)
