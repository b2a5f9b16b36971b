"""`-reducer aggregate`: a key `Type:id` says what to make of its values. The built-ins do the work on each value."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from functools import reduce
from operator import add
from typing import NamedTuple

from fastmr.errors import JobError

Values = Iterable[bytes]


def _double(number: float) -> bytes:
    """As Java writes it."""
    if not math.isfinite(number):
        return b"NaN" if math.isnan(number) else b"Infinity" if number > 0 else b"-Infinity"
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number).encode()
    sign, digits, _ = (exact := Decimal(repr(number))).as_tuple()
    rest = "".join(map(str, digits[1:])).rstrip("0") or "0"
    return f"{'-' * sign}{digits[0]}.{rest}E{exact.adjusted()}".encode()


def _histogram(values: Values) -> Counter[bytes]:
    """A value is `item`, or `item<TAB>count`."""
    counts: Counter[bytes] = Counter()
    for value, times in Counter(values).items():
        item, tab, count = value.rpartition(b"\t")
        counts[item if tab else value] += times * int(count) if tab else times
    return counts


def _statistics(values: Values) -> bytes:
    """Of the items' counts: their number, least, median, greatest, mean and standard deviation."""
    counts = sorted(_histogram(values).values())
    mean = sum(counts) / len(counts)
    deviation = math.sqrt(reduce(add, ((count - mean) * (count - mean) for count in counts)) / len(counts))
    ranks = len(counts), counts[0], counts[len(counts) // 2], counts[-1]
    return b"%d\t%d\t%d\t%d\t%s\t%s" % (*ranks, _double(mean), _double(deviation))


class _Type(NamedTuple):
    report: Callable[[Values], bytes]
    combine: Callable[[Values], Values] | None = None
    """None if the report can stand for the values."""


_TYPES = {
    b"LongValueSum": _Type(lambda values: b"%d" % sum(map(int, values))),
    b"LongValueMax": _Type(lambda values: b"%d" % max(map(int, values))),
    b"LongValueMin": _Type(lambda values: b"%d" % min(map(int, values))),
    b"DoubleValueSum": _Type(lambda values: _double(reduce(add, map(float, values), 0.0))),
    b"StringValueMax": _Type(max),
    b"StringValueMin": _Type(min),
    b"UniqValueCount": _Type(lambda values: b"%d" % len(set(values)), dict.fromkeys),
    b"ValueHistogram": _Type(_statistics, lambda values: [b"%s\t%d" % each for each in _histogram(values).items()]),
}


class Aggregate(NamedTuple):
    """The reducer, or with `combines` the combiner."""

    combines: bool

    def __call__(self, key: bytes, values: Values) -> Iterator[tuple[bytes, bytes]]:
        name, colon, id = key.partition(b":")
        if not colon or name not in _TYPES:
            names = b", ".join(_TYPES).decode()
            raise JobError(f"For aggregate, a key is Type:id, unlike {_shown(key)}. The types are {names}.")
        kind = _TYPES[name]
        try:
            made = list(kind.combine(values)) if self.combines and kind.combine else [kind.report(values)]
        except ValueError as error:
            raise JobError(f"The key {_shown(key)} has a value that is not a number: {error}.") from None
        return ((key if self.combines else id, value) for value in made)


def _shown(key: bytes) -> str:
    return repr(key[:100].decode(errors="replace"))
