"""Values beyond the built-in types come back as pickle would bring them back, without being pickled."""

import enum
import io
import pickle
import random
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal, DecimalTuple
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from pstats import FunctionProfile
from typing import NamedTuple
from uuid import UUID, SafeUUID
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import pytest
from support.engine import Engine
from support.model import model, random_value, spelled

from fastmr import InputError, Items, Job
from fastmr._native.pairs import PairsWriter, read_pairs
from fastmr._native.values import decode_value, encode_value
from fastmr.errors import CorruptError

PICKLE = 9
Visit = namedtuple("Visit", "path ms")


class Typed(NamedTuple):
    name: str
    more: object = None


class Noted(Visit):
    """Its instances have a dict."""


@dataclass
class Order:
    item: object
    cents: int = 0

    def __post_init__(self):
        self.cents += 1


@dataclass(frozen=True, slots=True)
class Point:
    x: object
    y: object = field(default=0, kw_only=True)


class Event(msgspec.Struct, kw_only=True):
    name: object
    count: int = 0

    def __post_init__(self):
        self.count += 1


class Light(msgspec.Struct, gc=False, frozen=True):
    number: int


@dataclass
class Forgetful:
    secret: str

    def __getstate__(self):
        return {"secret": "forgotten"}


class Suit(enum.Enum):
    HEARTS = ("red", [1])
    SPADES = 2
    PIKES = 2


class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2


def with_attribute(thing):
    thing.extra = 1
    return thing


ZONES = [None, UTC, timezone(-timedelta(hours=23, seconds=1)), ZoneInfo("Europe/Berlin")]
SCALARS = [2**63, -(2**63) - 1, 2**71, -(2**71), 2**200 - 1, date.min, date.max, Path("/a/\udcff"), Path()]
SCALARS += [kind.replace(tzinfo=zone) for kind in (datetime.min, datetime.max, time(), time.max) for zone in ZONES]
SCALARS += [datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZONES[3]), time(1, fold=1)]
SCALARS += [timedelta.min, timedelta.max, timedelta(microseconds=-1), UUID(int=0), UUID(int=2**128 - 1)]
SCALARS += map(Decimal, ["1.50", "-0", "1E+400", "NaN", "-Infinity", "0." + "3" * 200])
SCALARS += [np.dtype(code).type(3) for code in "?bhilBHILefdFD"]
SCALARS += [np.datetime64(1, "ns"), np.datetime64("NaT", "s"), np.datetime64(7, "10ms"), np.timedelta64(-2, "Y")]
ARRAYS = [np.arange(3.0), np.array(5, ">i2"), np.zeros((2, 0, 3), "?"), np.arange(6, dtype="u1").reshape(2, 3)]
ARRAYS += [np.array(["é", "abc"]), np.array([1, 2], "M8[ns]")]
INSTANCES = [Visit("/", 1.5), Typed("a", Visit(1, None)), Noted(1, 2), Order([1]), Point(1, y=Point(2))]
INSTANCES += [Event(name={"a": Suit.HEARTS}), Light(1), Suit.PIKES, Mode.READ, Mode.READ | Mode.WRITE, Mode(0)]
SETS = [set(), frozenset(), {1}, frozenset(range(0, 6)), {frozenset([Suit.SPADES])}]
NATIVE = [*SCALARS, *ARRAYS, *INSTANCES, *SETS]
PICKLED = [with_attribute(Order(1)), with_attribute(Noted(1, 2)), Forgetful("x"), PurePosixPath("a")]
PICKLED += [UUID(int=1, is_safe=SafeUUID.safe), time(tzinfo=timezone(timedelta(hours=1), "CET")), np.str_("a")]
PICKLED += [np.arange(6).reshape(2, 3).T, np.array([None]), np.zeros(1, "i4,f4"), np.ma.masked_array([1], [True])]


def described(value):
    return type(value), repr(value), getattr(value, "dtype", None), getattr(value, "extra", None)


@pytest.mark.parametrize("value", NATIVE, ids=ascii)
def test_a_value_comes_back_without_a_pickle(value):
    encoded = encode_value(value)
    assert encoded[0] != PICKLE
    assert b"\x80\x04" not in encoded
    assert described(decode_value(encoded)) == described(value)


@pytest.mark.parametrize("value", PICKLED, ids=lambda value: type(value).__name__)
def test_what_has_more_to_it_is_pickled(value):
    assert encode_value(value)[0] == PICKLE
    assert described(decode_value(encode_value(value))) == described(pickle.loads(pickle.dumps(value)))


def test_what_comes_back_is_whole():
    things = [Visit(1, 2), Point(1), Light(1), UUID(int=5), np.float32(2), np.datetime64(1, "ns"), frozenset("ab")]
    assert {decode_value(encode_value(thing)) for thing in things} == set(things)
    assert decode_value(encode_value(np.arange(3))).flags.writeable


@pytest.mark.parametrize("size", [5, 50])
def test_a_set_has_one_encoding(size):
    members = [1024 * number for number in range(size)]  # which collide, so that their order follows their arrival
    backwards = members[::-1]
    assert list(set(members)) != list(set(backwards))
    assert encode_value(set(members)) == encode_value(set(backwards))
    assert decode_value(encode_value(set(members))) == set(members)


def test_a_cycle_of_instances_survives():
    order = Order(None)
    order.item = Event(name=order)
    back = decode_value(encode_value(order))
    assert back.item.name is back


def test_damaged_values_are_refused_or_decoded():
    rng, refused = random.Random(1), 0
    for _ in range(20_000):
        data = bytearray(encode_value(rng.choice([rng.choice(NATIVE), rng.choices(NATIVE, k=2)])))
        data[rng.randrange(len(data))] = rng.choice([0, 255, rng.randrange(256), rng.randrange(10, 30)])
        try:
            decode_value(bytes(data[: rng.choice([None, None, rng.randrange(len(data))])]))
        except (CorruptError, ValueError, KeyError, TypeError, EOFError, OSError, pickle.UnpicklingError):
            refused += 1
    assert refused > 8000


def gather(key, values):
    yield key, list(values)


def last(key, values):
    *_, value = values
    yield key, value


@pytest.mark.parametrize(("reducer", "combiner"), [(None, None), (gather, None), (last, last)])
@pytest.mark.parametrize("memory", [8000, 4 << 20])
def test_a_job_equals_the_model(tmp_path, reducer, combiner, memory):
    rng = random.Random(memory)
    records = [(rng.randrange(60), rng.choice([rng.choice(NATIVE), random_value(rng)])) for _ in range(1500)]
    # Pickling the split would change these two.
    records = [(key, value) for key, value in records if not isinstance(value, Event) and value is not ARRAYS[1]]
    engine = Engine(tmp_path, None, reducer, combiner=combiner, reducers=40, memory=memory, fan_in=3).run(records, 4)
    assert spelled(engine.pairs()) == spelled(model(records, None, reducer))


def test_a_class_for_each_record_still_works(tmp_path):
    def mapper(key, value):
        yield key, namedtuple(f"Row{key}", "a")(value)

    pairs = Engine(tmp_path, mapper).run([(key, key) for key in range(300)]).pairs()
    assert [repr(value) for _, value in pairs] == [f"Row{key}(a={key})" for key in range(300)]


def stored(pairs):
    writer = PairsWriter(stream := io.BytesIO())
    for pair in pairs:
        writer.write(*pair)
    writer.close()
    return stream.getvalue()


def test_another_process_can_start_at_any_block(tmp_path):
    pairs = ((key, (HTTPStatus.OK, DecimalTuple(0, "x" * 99, key))) for key in range(2000))
    (path := tmp_path / "pairs").write_bytes(stored(pairs))
    code = f"""if 1:
        from fastmr._native.pairs import read_pairs
        key, (status, number) = next(read_pairs(open({str(path)!r}, "rb"), "pairs", 150_000))
        print(key > 1000, status.name, number.exponent == key)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True OK True\n"


def test_a_large_class_is_a_small_part_of_the_file(tmp_path):
    large = make_dataclass("Large", ["text"], namespace={"table": random.Random(1).randbytes(100_000)})
    engine = Engine(tmp_path, lambda key, value: [(key, large("x" * 1000)) for key in range(2000)]).run([(0, 0)])
    assert 2_100_000 < Path(engine.files[0]).stat().st_size < 2_700_000


def test_a_class_that_has_changed_is_built_by_the_names_of_its_fields(monkeypatch):
    data = stored([(1, Visit("/", 2))])
    monkeypatch.setitem(globals(), "Visit", make_dataclass("Visit", ["ms", "path", ("more", int, 7)]))
    assert spelled(read_pairs(io.BytesIO(data), "pairs")) == ["(1, Visit(ms=2, path='/', more=7))"]
    monkeypatch.setitem(globals(), "Visit", namedtuple("Visit", "url ms"))
    with pytest.raises(InputError, match="has the fields path, ms, which no longer fit"):
        list(read_pairs(io.BytesIO(data), "pairs"))


def test_the_second_version_of_pairs_still_opens():
    """Its classes are all the standard library's, and it must not be written again."""
    with Path(__file__).with_name("pairs-v2.golden").open("rb") as stream:
        assert spelled(read_pairs(stream, "golden")) == spelled(golden_pairs())


def golden_pairs():
    instances = [DecimalTuple(0, (1,), 2), HTTPStatus.OK, FunctionProfile("1", 0.5, 0.5, 1.0, 1.0, "a.py", 3)]
    return [(Decimal("0.10"), SCALARS), (UUID(int=7), ARRAYS), (timedelta(1), instances), (frozenset([1]), {2, 1})]


def test_an_inline_job_does_not_change_the_classes_of_a_reader_that_is_under_way(tmp_path):
    @dataclass
    class Local:
        number: int

    job = Job(lambda key, number: [(key, Local(number))], lambda key, values: [(key, next(values))])
    for _, value in job.collect(Items([1, 2, 3]), inline=True):
        assert type(value) is Local
        job.run(Items([4]), tmp_path / "out", output_format="pairs", overwrite=True, inline=True)
