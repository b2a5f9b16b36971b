import enum
import pickle
import random
from collections import namedtuple
from datetime import UTC, date, datetime
from itertools import pairwise

import mmh3
import numpy as np
import pytest
from support.model import NUMBERS, bare, compare, random_key, random_value, spelled

from fastmr import Descending, UsageError, hash_key
from fastmr._native.keys import decode_key, encode_key
from fastmr._native.values import decode_value, encode_value
from fastmr.errors import CorruptError

Point = namedtuple("Point", "x y")


class Colour(enum.IntEnum):
    RED = 1


def sign(number):
    return (number > 0) - (number < 0)


def order(a, b):
    return (a > b) - (a < b)


def test_numbers_order_as_python_orders_them():
    numbers = [number for number in NUMBERS if number == number]
    for a in numbers:
        for b in numbers:
            assert order(encode_key(a), encode_key(b)) == order(a, b), (a, b)


@pytest.mark.parametrize("wrap", [lambda key: key, Descending, lambda key: (Descending((key, 1)), 2)])
def test_bytes_order_and_equal_as_keys_do(wrap):
    rng = random.Random(1)
    keys = [wrap(random_key(rng)) for _ in range(300)]
    encoded = [encode_key(key) for key in keys]
    for a, a_bytes in zip(keys, encoded, strict=True):
        assert compare(decode_key(a_bytes), bare(a)) == 0 or "tzinfo" in repr(a)
        for b, b_bytes in zip(keys[:150], encoded, strict=False):
            assert order(a_bytes, b_bytes) == sign(compare(a, b)), (a, b)


def test_no_nested_encoding_starts_another():
    rng = random.Random(2)
    encoded = sorted({encode_key(random_key(rng), nested=True) for _ in range(3000)})
    assert not [(a, b) for a, b in pairwise(encoded) if b.startswith(a)]


def test_key_bytes_are_fixed():
    """Partitions, and so `hash_key`, and stored pairs depend on them."""
    keys = [None, 0, 1, -1, 300, 1.5, "é", b"\0", date(1, 1, 2), datetime(1, 1, 1, tzinfo=UTC), ("a\0", Descending(1))]
    assert [encode_key(key).hex() for key in keys] == [
        "01",
        "20",
        "2102",
        "1ffd",
        "220258",
        "21033fe0000000000000",
        "30c3a9",
        "3100",
        "400000000000000002",
        "42000000141dd76000",
        "50306101010060defd00",
    ]


@pytest.mark.parametrize(
    ("key", "plain"),
    [
        (np.int64(1), 1),
        (np.float32(0.5), 0.5),
        (np.bool_(True), 1),
        (np.str_("a"), "a"),
        (np.datetime64("2004-12-06"), date(2004, 12, 6)),
        ((np.uint64(2**64 - 1),), (2**64 - 1,)),
        (Colour.RED, 1),
        (Point(1, "a"), (1, "a")),
    ],
)
def test_subclasses_and_numpy_scalars_equal_their_plain_value(key, plain):
    assert encode_key(key) == encode_key(plain)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ([1], "list"),
        ((1, {2}), "set"),
        (np.zeros(1), "numpy.ndarray"),
        (1j, "complex"),
    ],
)
def test_other_types_are_refused_by_name(key, name):
    with pytest.raises(UsageError, match=f"type {name};"):
        encode_key(key)


def test_a_key_nested_too_deep_is_refused():
    key = ()
    for _ in range(99):
        key = (key,)
    assert decode_key(encode_key(key)) == key
    with pytest.raises(UsageError, match="at most 100 deep"):
        encode_key((key,))


def test_hash_key_is_murmur3_of_the_encoded_key():
    rng = random.Random(3)
    for key in [*(random_key(rng) for _ in range(2000)), *(rng.randbytes(size) for size in range(70))]:
        assert hash_key(key) == mmh3.hash(encode_key(key), signed=False)


def test_values_come_back_with_their_types():
    rng = random.Random(4)
    values = [*NUMBERS, *(random_value(rng) for _ in range(2000)), Point(1, 2), Colour.RED, np.int8(3), [0] * 100_000]
    assert spelled(decode_value(encode_value(value)) for value in values) == spelled(values)


def test_cycles_and_shared_parts_stay_small():
    cycle, shared = [], (1,)
    cycle.append(cycle)
    for _ in range(60):
        shared = (shared, shared)
    back = decode_value(encode_value(cycle))
    assert back[0] is back
    assert len(encode_value(shared)) < 2 * len(pickle.dumps(shared))


def test_encodings_that_are_cut_short_are_refused():
    key, value = encode_key(("abc", 2**70, -1.5, date.max)), encode_value({"a": [1.5, 70000, "é", (b"x",)]})
    for decode, data in [(decode_key, key), (decode_value, value)]:
        for size in range(len(data)):
            with pytest.raises(CorruptError):
                decode(data[:size])
