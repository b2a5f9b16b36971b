"""The oracle, a `dict` followed by `sorted`, and seeded generators of keys and values to feed it."""

import copy
import math
from datetime import UTC, date, datetime, timedelta, timezone
from functools import cmp_to_key

from fastmr import Descending

NAN = float("nan")


def bare(key):
    """As a reducer sees it, with every NaN the same object so that a dict takes them as one."""
    if isinstance(key, Descending):
        return bare(key.value)
    if type(key) is tuple:
        return tuple(map(bare, key))
    return NAN if isinstance(key, float) and math.isnan(key) else key


def _rank(key):
    if isinstance(key, int | float):
        return 2 if key != key else 1
    if isinstance(key, datetime):
        return 6 if key.tzinfo is None else 7
    return next(rank for rank, kind in RANKS.items() if isinstance(key, kind))


RANKS = {0: type(None), 3: str, 4: bytes, 5: date, 8: tuple, 9: Descending}


def compare(a, b):
    """Python's order, and the documented one between unlike types."""
    if _rank(a) != _rank(b):
        return _rank(a) - _rank(b)
    if isinstance(a, Descending):
        return compare(b.value, a.value)
    if isinstance(a, tuple):
        return next(filter(None, map(compare, a, b)), len(a) - len(b))
    return 0 if a is None else (a > b) - (a < b)


in_order = cmp_to_key(compare)


def model(records, mapper=None, reducer=None, sort_values=False):
    """The pairs that a job must give, in order."""
    groups = {}
    for record in records:
        for key, value in mapper(*record) if mapper else [record]:
            groups.setdefault(bare(key), (key, []))[1].append(copy.deepcopy(value))
    pairs = []
    for key, values in sorted(groups.values(), key=lambda group: in_order(group[0])):
        key = bare(key)
        if sort_values:
            values = [bare(value) for value in sorted(values, key=in_order)]
        if reducer in (sum, min, max):
            pairs.append((key, reducer(values)))
        else:
            pairs += reducer(key, iter(values)) if reducer else [(key, value) for value in values]
    return pairs


def spelled(things):
    """For comparing with types and signs of zero intact, and NaN equal to itself."""
    return [repr(thing) for thing in things]


NUMBERS = [0, 0.0, -0.0, False, 1, 1.0, True, -1, -1.0, 0.5, -0.5, 1.5, 127, 128, -128, 255, 5e-324, -5e-324, 1e300]
NUMBERS += [
    sign * (2**bits + step) for bits in (7, 15, 31, 53, 62, 63, 64, 200) for step in (-1, 0, 1) for sign in (1, -1)
]
NUMBERS += [float(2**53), float(2**63), -float(2**63), float(2**200), -1e300, math.inf, -math.inf, NAN, 2**52 - 0.5]
ZONES = [None, UTC, timezone(timedelta(hours=1)), timezone(timedelta(hours=-23))]


def random_key(rng, depth=0):
    """Drawn from few enough that keys repeat, and share long starts."""
    kind = rng.randrange(10 if depth < 2 else 8)
    if kind < 2:
        return rng.choice(NUMBERS)
    if kind < 6:
        text = "k" * rng.choice([0, 0, 5, 6, 7, 13, 14, 15, 16, 40])
        text += "".join(rng.choices("\0\1\2ab\x7f\xff\u20ac\ud800\U0001f600", k=rng.randrange(3)))
        return text if kind < 4 else text.encode("utf-8", "surrogatepass") + rng.choice([b"", b"\xff"])
    if kind == 6:
        return rng.choice([None, date.min, date(2004, 12, 6), date.max, rng.uniform(-3, 3)])
    if kind == 7:
        moment = rng.choice([datetime.min, datetime(2004, 12, 6, rng.randrange(3)), datetime.max])
        return moment.replace(tzinfo=rng.choice(ZONES))
    return tuple(random_key(rng, depth + 1) for _ in range(rng.randrange(3)))


def random_value(rng, depth=0):
    kind = rng.randrange(8 if depth < 3 else 5)
    if kind < 4:
        return random_key(rng, 2)
    if kind == 4:
        return rng.choice([complex(1, 2), frozenset([1]), bytearray(b"ab"), "v" * rng.randrange(400)])
    items = [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 5 else tuple(items) if kind == 6 else {str(i): item for i, item in enumerate(items)}
