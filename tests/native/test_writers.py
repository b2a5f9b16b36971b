import io
import math
import random
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pytest
from support.engine import Engine
from support.model import random_key, random_value, spelled

from fastmr import Descending, InputError, UsageError
from fastmr._native.pairs import PairsWriter, read_pairs
from fastmr._native.text import RawWriter, TextWriter


def written(writer_type, pairs, *arguments):
    stream = io.BytesIO()
    writer = writer_type(stream, *arguments)
    for pair in pairs:
        writer.write(*pair)
    writer.close()
    return stream.getvalue()


@dataclass
class Size:
    width: int


@pytest.mark.parametrize(
    ("pair", "line"),
    [
        (("é", 1), "é\t1"),
        (("a\tb", None), "a\tb"),
        (("a\tb\n", "c\td\r\n"), "a\\tb\\n\tc\td\\r\\n"),
        (("back\\slash", b"bytes"), "back\\slash\tbytes"),
        ((-(2**63), 2**70), f"{-(2**63)}\t{2**70}"),
        ((None, 0), "null\t0"),
        ((True, 1.5), "true\t1.5"),
        (((1, "a\n"), {"k": [None]}), '[1,"a\\n"]\t{"k":[null]}'),
        ((math.nan, [math.inf, None]), "NaN\t[Infinity,null]"),
        ((date(2004, 12, 6), Size(3)), '"2004-12-06"\t{"width":3}'),
        ((np.int64(1), np.arange(2)), "1\t[0,1]"),
        ((Descending("a"), {"c", "b", "a"}), 'a\t["a","b","c"]'),
        (("\ud800", ["\ud800"]), '\\ud800\t["\\ud800"]'),
    ],
)
def test_text(pair, line):
    assert written(TextWriter, [pair]) == line.encode() + b"\n"


def test_what_a_format_cannot_hold_is_refused():
    with pytest.raises(UsageError, match=r"complex.*pairs"):
        written(TextWriter, [("key", 1j)])
    with pytest.raises(UsageError, match="not int"):
        written(RawWriter, [(b"key", 1)])


def test_raw():
    assert written(RawWriter, [(b"a\n", b"\t"), ("\udcff", None)], b"\r\n") == b"a\n\t\r\n\xff\r\n"


def test_pairs_come_back_once_at_any_split_size():
    rng = random.Random(1)
    pairs = [(rng.choice([random_key, random_value])(rng), random_value(rng)) for _ in range(3000)]
    data = written(PairsWriter, pairs)
    assert len(data) > 100_000
    for size in (1000, 32_768, 50_000, len(data)):
        ranges = [read_pairs(io.BytesIO(data), "file", start, start + size) for start in range(0, len(data), size)]
        assert spelled(pair for found in ranges for pair in found) == spelled(pairs)


def test_any_damage_to_pairs_is_refused():
    data = written(PairsWriter, [("a", 1), ("b", 2)])
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for damaged in [*flipped, *(data[:size] for size in range(len(data)))]:
        with pytest.raises(InputError, match="file"):
            list(read_pairs(io.BytesIO(damaged), "file"))


def test_a_later_version_of_pairs_asks_for_an_upgrade():
    with pytest.raises(InputError, match=r"version 3.*Upgrade"):
        read_pairs(io.BytesIO(b"fastmrP\3" + bytes(16)), "file")


def test_parts_merge_in_the_order_of_the_reduced_keys(tmp_path):
    engine = Engine(tmp_path, None, lambda key, values: [([-key], 1), (None, 2)], reducers=70)
    pairs = engine.run([(key, 0) for key in range(200)]).pairs()
    assert pairs == [pair for key in range(200) for pair in [([-key], 1), (None, 2)]]


GOLDEN = Path(__file__).with_name("pairs-v1.golden")
STORED = [
    (None, [None, True, False, 0, 127, 128, -1, 2**15, 2**31, 2**64, 1.5, -0.0, "é\ud800", b"\0", complex(1, 2)]),
    (-(2**70), {"list": [1, (2, 3)], 4: ()}),
    (1.0, date(2004, 12, 6)),
    (300, 1),
    ("text", "x" * 40_000),
    (b"bytes", None),
    (("a\0", 1.5), 2),
]


def test_the_first_version_of_pairs_still_opens():
    with GOLDEN.open("rb") as stream:
        assert spelled(read_pairs(stream, "golden")) == spelled(STORED)
