"""Encoded values become the Arrow arrays that hold the same values."""

import io
import random
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from support.model import spelled

import fastmr
from fastmr._native.cells import Cells
from fastmr._native.columns import emit_columns
from fastmr._native.pairs import PairsWriter
from fastmr._native.values import encode_value
from fastmr.errors import CorruptError
from fastmr.formats.arrow import pair_batches
from fastmr.formats.decoding import Inexact, decode_column
from fastmr.task.columns import pair_columns

SCALARS = [
    [True, False],
    [0, 127, 128, -1, 2**15, -(2**31) - 1, 2**63 - 1, -(2**63)],
    [0.0, -0.0, 1.5, float("nan"), float("inf")],
    ["", "a", "é\0", "x" * 32, "y" * 33, "z" * 200],
    [b"", b"\xff", b"b" * 128],
]


def maker(rng, depth=0):
    """A function that draws values of one random type."""
    kind = rng.randrange(8 if depth < 3 else 5)
    parts = [maker(rng, depth + 1) for _ in range(rng.randrange(1, 4))] if kind >= 5 else []
    nulls = rng.choice([0, 0, 0.3, 1])

    def draw():
        if rng.random() < nulls:
            return None
        if kind < 5:
            return rng.choice(SCALARS[kind])
        if kind == 5:
            return [parts[0]() for _ in range(rng.randrange(4))]
        return tuple(part() for part in parts) if kind == 6 else {f"é{i}": part() for i, part in enumerate(parts)}

    return draw


def cells(values):
    return Cells(b"".join(map(encode_value, values)), len(values))


def as_arrow_gives(value):
    if isinstance(value, tuple | dict):
        names = value if isinstance(value, dict) else map(str, range(len(value)))
        return dict(zip(names, map(as_arrow_gives, value.values() if isinstance(value, dict) else value), strict=True))
    return list(map(as_arrow_gives, value)) if isinstance(value, list) else value


def test_values_of_one_type_are_exact():
    rng = random.Random(1)
    for _ in range(400):
        draw = maker(rng)
        values = [draw() for _ in range(rng.randrange(20))]
        array = decode_column(cells(values), exact=True)
        array.validate(full=True)
        assert spelled(array.to_pylist()) == spelled(map(as_arrow_gives, values))
        assert spelled(cells(values).objects()) == spelled(values)


@pytest.mark.parametrize(
    "values",
    [
        [1, 1.5],
        [1, True],
        ["a", b"a"],
        [2**64],
        ["\ud800"],
        [(1,), (1, 2)],
        [(1,), [1]],
        [[1], [1.5]],
        [{"a": 1}, {"b": 1}],
        [{"a": 1, "b": 1}, {"b": 1, "a": 1}],
        [{"a": 1}, {None: 1}],
        [{1: 1}],
        [{"\ud800": 1}],
        [(1, complex(1))],
        [date.max, datetime.max],
        [Decimal("1.5"), Decimal("1.50")],
        [datetime(2004, 12, 6, tzinfo=UTC), datetime(2004, 12, 6, tzinfo=timezone(timedelta(hours=1)))],
    ],
    ids=ascii,
)
def test_what_arrow_would_change_is_not_exact(values):
    with pytest.raises(Inexact):
        decode_column(cells(values), exact=True)


@pytest.mark.parametrize(
    "value",
    [date.min, datetime.max, datetime(2004, 12, 6, tzinfo=ZoneInfo("UTC")), time(1), timedelta(3), Decimal("1.50")],
    ids=str,
)
def test_times_and_decimals_of_one_kind_are_exact(value):
    assert decode_column(cells([value, None]), exact=True).to_pylist() == [value, None]


def test_damaged_bytes_raise_or_decode():
    rng = random.Random(2)
    for _ in range(3000):
        draw = maker(rng)
        values = [draw() for _ in range(4)]
        data = bytearray(b"".join(map(encode_value, values)))
        data[rng.randrange(len(data))] = rng.choice([*range(9), 10, 11, 12, 127, 128, 255])
        with suppress(CorruptError, Inexact, UnicodeError):
            decode_column(Cells(bytes(data[: rng.choice([len(data), -1])]), 4), exact=True).validate(full=True)


def stored(tmp_path, pairs):
    with (tmp_path / "part.pairs").open("wb") as stream:
        writer = PairsWriter(stream)
        for pair in pairs:
            writer.write(*pair)
        writer.close()
    source = fastmr.Pairs(tmp_path / "part.pairs")
    return source, next(source.splits(1 << 30))


@pytest.mark.parametrize(
    "values", [*SCALARS, [1, 2.5, None], [(1, 2), (3,)], [(1, 2.5)], [{"a": 1}, {"b": [2]}], [date.max]], ids=ascii
)
def test_batches_of_pairs_are_those_that_pyarrow_makes(tmp_path, values):
    source, split = stored(tmp_path, [(value, value) for value in values])
    (native,), (plain,) = source.batches(split), pair_batches(source.read(split), "key", "value", "")
    assert native.schema == plain.schema
    assert spelled(native.to_pylist()) == spelled(plain.to_pylist())


def test_pairs_that_fit_no_list_are_structs_or_refused(tmp_path):
    source, split = stored(tmp_path, [(n, (n, "a" * 100)) for n in range(50_000)])
    batches = list(source.batches(split))
    assert len(batches) > 1
    assert pa.Table.from_batches(batches)["value"].to_pylist() == [{"0": n, "1": "a" * 100} for n in range(50_000)]
    source, split = stored(tmp_path, [(1, 1), ("a", 1)])
    with pytest.raises(fastmr.InputError, match=r"part\.pairs do not fit"):
        list(source.batches(split))


@pytest.mark.parametrize("keys", [*SCALARS[1:], [None, 1]], ids=ascii)
def test_columns_are_stored_as_their_pairs_would_be(keys):
    by_column, by_pair = io.BytesIO(), io.BytesIO()
    emit_columns(*pair_columns((pa.array(keys), pa.array(keys))), writer := PairsWriter(by_column))
    writer.close()
    writer = PairsWriter(by_pair)
    for key in keys:
        writer.write(key, key)
    writer.close()
    assert by_column.getvalue() == by_pair.getvalue()
