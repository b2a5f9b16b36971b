"""Keys beyond the built-in types: equal and ordered as in Python, and given back as they were."""

import enum
import math
import random
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import ip_address
from pathlib import Path, PurePosixPath, PureWindowsPath
from uuid import UUID

import msgspec
import numpy as np
import pytest
from support.engine import Engine
from support.model import spelled

from fastmr import Descending, UsageError, hash_key
from fastmr._native.keys import decode_key, encode_key
from fastmr._native.text import to_json
from fastmr.errors import CorruptError

try:
    import pandas as pd
except ImportError:
    pd = None


class Size(enum.Enum):
    SMALL = 1
    MEDIUM = 2
    LARGE = 10


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@dataclass(frozen=True, order=True)
class Place:
    city: str
    floor: object
    note: str = field(default="", compare=False)


class Cell(msgspec.Struct, frozen=True, order=True):
    row: int
    column: object


@dataclass(frozen=True)
class Folded:
    text: str

    def __eq__(self, other):
        return self.text.lower() == other.text.lower()

    def __hash__(self):
        return hash(self.text.lower())


def numbers():
    rng = random.Random(1)
    floats = [0.1, 0.5, 1.5, 1 / 3, 5e-324, 1 - 2**-53, 2.1, 2.0**52 + 0.5, 2.0**63, 1e30, 7]
    near = [Fraction(x) + step * Fraction(1, 10**n) for x in floats for step in (-1, 0, 1) for n in (20, 400)]
    some = [*floats, *near, *map(Decimal, floats), math.nextafter(0.1, 0), math.inf, Decimal("Infinity"), 0]
    some += [Decimal(text) for text in ["0.1", "0.10", "1.50", "19.99", "1E+30", "0E-9", "1E-500", f"{2**70}.5"]]
    some += [Fraction(rng.randrange(30), rng.randrange(1, 30)) for _ in range(20)] + [Fraction(2**61 + 1, 2)]
    return some + [-number for number in some]


def attoseconds(moment):
    """Since 1970, by other means than the codec's."""
    if isinstance(moment, np.generic):
        per = {"D": 86400 * 10**18, "s": 10**18, "us": 10**12, "ns": 10**9, "as": 1}[np.datetime_data(moment)[0]]
        return int(moment.view("i8")) * per
    if hasattr(moment, "asm8"):
        return attoseconds(moment.asm8)
    if isinstance(moment, datetime):
        moment -= datetime(1970, 1, 1, tzinfo=moment.tzinfo and UTC)
    return moment // timedelta(microseconds=1) * 10**12


COUNTS = [0, 1, -1, 999, 1000, 1001, -1000, 10**9, 2 * 10**11, -(10**11), 10**14, 2**63 - 1, -(2**63) + 1]
MOMENTS = [np.datetime64(count, unit) for count in COUNTS for unit in ("s", "us", "ns", "as")]
MOMENTS += [datetime(1970, 1, 1), datetime(1970, 1, 1, microsecond=1), datetime.min, datetime.max]
DURATIONS = [np.timedelta64(count, unit) for count in COUNTS for unit in ("D", "s", "ns", "as")]
DURATIONS += [timedelta(0), timedelta(microseconds=-1), timedelta(seconds=1), timedelta.min, timedelta.max]
EAST = timezone(timedelta(hours=2))
AWARE = [datetime(1970, 1, 1, 2, tzinfo=EAST), datetime(1970, 1, 1, microsecond=1, tzinfo=UTC)]
if pd:
    MOMENTS += [pd.Timestamp(count) for count in COUNTS]
    DURATIONS += [pd.Timedelta(count) for count in COUNTS]
    AWARE += [pd.Timestamp(count, tz=zone) for count in COUNTS[:7] for zone in (UTC, EAST)]

# name -> (keys, what orders them, if not the keys themselves)
FAMILIES = {
    "numbers": (numbers(), lambda number: number if abs(number) == math.inf else Fraction(number)),
    "moments": (MOMENTS, attoseconds),
    "moments with a zone": (AWARE, attoseconds),
    "durations": (DURATIONS, attoseconds),
    "days": ([np.datetime64(count, "D") for count in COUNTS], attoseconds),
    "months": ([np.timedelta64(1, "Y"), np.timedelta64(12, "M"), np.timedelta64(-1, "M")], None),
    "times": ([time(), time(1), time(1, fold=1), time(0, 59, 59, 999_999), time.max], None),
    "times with a zone": (
        [time(1, tzinfo=EAST), time(23, tzinfo=UTC), time(3, tzinfo=EAST), time(1, tzinfo=UTC)],
        None,
    ),
    "uuids": ([UUID(int=number) for number in (0, 1, 2, 256, 2**64, 2**127, 2**128 - 1)], None),
    "paths": ([*map(Path, ["a", "a/b", "a-b", "a/./b", "a b/c", "é", "A"]), PurePosixPath("a/b")], None),
    "windows paths": ([*map(PureWindowsPath, ["a\\b", "A/B", "a-b"])], None),
    "enums": (list(Size), lambda size: size.value),
    "flags": ([Access(number) for number in range(4)], lambda access: access.value),
    "dataclasses": ([Place("a", 1), Place("a", 1.0, "x"), Place("a", Decimal("0.1")), Place("b", 0)], None),
    "structs": ([Cell(1, "a"), Cell(True, "a"), Cell(0, "b")], None),
    "addresses": ([ip_address(text) for text in ("10.0.0.2", "9.0.0.1", "10.0.0.10")], None),
    "sets": (
        [frozenset(members) for members in ([], [1], [1.0], [2], [9, 1], [1, 9], [0.1, Decimal("0.1")])],
        lambda members: (len(members), sorted(map(Fraction, members))),
    ),
}
# name -> (the key around it, whether that reverses the order)
WRAPS = {
    "bare": (lambda key, last: key, False),
    "descending": (lambda key, last: Descending(key), True),
    "in a tuple": (lambda key, last: (key, *last), False),
    "descending in a tuple": (lambda key, last: (Descending(key), *last), True),
    "in a descending tuple": (lambda key, last: Descending((key, *last)), True),
    "descending twice": (lambda key, last: (Descending((Descending(key), *last)),), False),
}


def order(a, b):
    return int(a > b) - int(a < b)


@pytest.mark.parametrize("name", FAMILIES)
def test_bytes_order_and_equal_as_keys_do(name):
    keys, rank = FAMILIES[name]
    ranks = [rank(key) for key in keys] if rank else keys
    places = [sum(other < own for other in ranks) for own in ranks]
    for wrap, reverse in WRAPS.values():
        least, most = ([encode_key(wrap(key, last)) for key in keys] for last in [(), (Descending(None),)])
        for a, a_least, a_most, a_place in zip(keys, least, most, places, strict=True):
            for b, b_least, b_place in zip(keys, least, places, strict=True):
                expected = order(b_place, a_place) if reverse else order(a_place, b_place)
                assert order(a_least, b_least) == expected, (a, b)
                assert not expected or order(a_most, b_least) == expected, (a, b)


@pytest.mark.parametrize(
    "name", ["numbers", "moments", "durations", "days", "months", "times", "uuids", "paths", "sets"]
)
def test_the_canonical_key_is_an_equal_one(name):
    for key in FAMILIES[name][0]:
        assert encode_key(decode_key(encode_key(key))) == encode_key(key), key
        assert encode_key(decode_key(encode_key(Descending((Descending(key), 1))))) == encode_key((key, 1)), key


def gather(key, values):
    yield key, list(values)


def as_given(key):
    """NumPy's moments come as Python's, where that has them."""
    return key.item() if isinstance(key, np.datetime64) and type(key.item()) is not int else key


EVERY_KEY = [key for keys, _ in FAMILIES.values() for key in keys]


@pytest.mark.parametrize("settings", [{}, {"sort_values": True}, {"sort_values": True, "total_order": True}])
def test_a_reducer_gets_the_first_spelling(tmp_path, settings):
    keys = random.Random(2).choices(EVERY_KEY, k=1500)
    groups = {}
    for index, key in enumerate(keys):
        groups.setdefault(encode_key(key), (as_given(key), []))[1].append(index)
    engine = Engine(tmp_path, None, gather, reducers=3, memory=50_000, **settings)
    pairs = engine.run([(key, index) for index, key in enumerate(keys)], 2).pairs()
    assert [(type(key), encode_key(key), values) for key, values in pairs] == [
        (type(key), encoded, values) for encoded, (key, values) in sorted(groups.items())
    ]


def test_sorted_values_keep_their_spelling(tmp_path):
    values = [key for key in EVERY_KEY if not isinstance(key, frozenset)]
    pairs = Engine(tmp_path, None, gather, sort_values=True).run([(0.1, value) for value in values]).pairs()
    assert spelled(pairs[0][1]) == spelled(map(as_given, sorted(values, key=encode_key)))


def test_a_partitioner_gets_one_spelling_with_its_attributes(tmp_path):
    def partitioner(key, count):
        return {"0.1": 0, "1.5": 1}[str(key[0])] + key[1].value + key[2].floor

    keys = [(Decimal(text), Size.SMALL, Place("a", 1)) for text in ("0.10", "1.50", "0.1")]
    parts = Engine(tmp_path, None, sum, reducers=4, partitioner=partitioner).run([(key, 1) for key in keys]).parts()
    assert spelled(parts) == spelled([[], [], [(keys[0], 2)], [(keys[1], 1)]])


def test_unlike_kinds_are_unlike_keys():
    keys = [1, "SMALL", Size.SMALL, Access.READ, (1,), frozenset([1]), timedelta(microseconds=1), time(0, 0, 0, 1)]
    keys += [np.timedelta64(1, "M"), np.datetime64(1, "ns"), UUID(int=1), Path("SMALL"), Place("a", 1), ("a", 1)]
    assert len(set(map(encode_key, keys))) == len(keys)


def test_numpy_years_and_weeks_are_days():
    for moment in [np.datetime64(20_000, "Y"), np.datetime64(-40_001, "M"), np.datetime64(10**6, "W")]:
        assert encode_key(moment) == encode_key(moment.astype("M8[D]"))


def test_key_bytes_and_hashes_are_fixed():
    keys = [Decimal("1.5"), Decimal("0.1"), np.datetime64(1, "ns"), time(0, 0, 1), timedelta(seconds=-1)]
    keys += [UUID(int=2**128 - 1), Path("/a"), frozenset("ba"), ip_address("0.0.0.1")]
    assert [encode_key(key).hex() for key in keys] == [
        "21033fe0000000000000",
        "21013fb999999999999970deeb2a",
        "4100dcc0131d032000702477359400",
        "43231e848000",
        "451de17b7f2000",
        "4831" + "ff" * 16 + "0000",
        "49302f0030610000",
        "51210430610030620000",
        "5230" + b"ipaddress.IPv4Address".hex() + "0021020100",
    ]
    assert [hash_key(key) for key in (1, "a", (1.5, date(2004, 12, 6)))] == [1408468014, 3818956927, 3768065035]


@pytest.mark.parametrize("key", [Folded("a"), msgspec.defstruct("Open", ["x"])(1), object(), Decimal("1E+999999999")])
def test_what_cannot_be_compared_by_its_parts_is_refused(key):
    with pytest.raises(UsageError, match=r"cannot be of type|at most 5000 digits"):
        encode_key(key)


def test_damaged_keys_are_refused_or_decoded():
    rng, refused = random.Random(3), 0
    for key in rng.choices(EVERY_KEY, k=4000):
        data = bytearray(encode_key(rng.choice([key, (Descending(key), key)])))
        data[rng.randrange(len(data))] = rng.choice([0, 0xFF, 0x70, rng.randrange(256), rng.randrange(0x16, 0x53)])
        try:
            decode_key(bytes(data[: rng.choice([None, rng.randrange(len(data))])]))
        except (CorruptError, UnicodeDecodeError):
            refused += 1
    assert refused > 2000


def test_keys_have_a_form_in_text():
    forms = [
        (Decimal("1.50"), '"1.50"'),
        (Fraction(1, 3), '"1/3"'),
        (Path("a/b"), '"a/b"'),
        (ip_address("::1"), '"::1"'),
        (Size.LARGE, "10"),
        (np.datetime64(1, "ns"), '"1970-01-01T00:00:00.000000001"'),
        (np.array([[1, "NaT"]], "M8[ns]"), '[["1970-01-01T00:00:00.000000001",null]]'),
        (np.timedelta64(-1, "ns"), '"-PT0.000000001S"'),
        (np.timedelta64(86410 * 10**9, "ns"), msgspec.json.encode(timedelta(1, 10)).decode()),
        (np.timedelta64(0, "ns"), msgspec.json.encode(timedelta(0)).decode()),
        (np.timedelta64(2, "Y"), '"P24M"'),
        ((1, {"k": frozenset("hgfedcba")}), '[1,{"k":["a","b","c","d","e","f","g","h"]}]'),
    ]
    if pd:
        forms += [(pd.Timestamp(1, tz=UTC), '"1970-01-01T00:00:00.000000001Z"'), (pd.Timedelta(1), '"PT0.000000001S"')]
    assert [to_json(key).decode() for key, _ in forms] == [text for _, text in forms]
