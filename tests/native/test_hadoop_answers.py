"""Partitions, order, lines and aggregates against what Hadoop's classes said: see streaming/hadoop_answers.py."""

import io
import json
from itertools import combinations
from pathlib import Path

import pytest

from fastmr._native.lines import LineBlocks, LineRecords
from fastmr._native.piping import Cutter, hadoop_blocks
from fastmr._native.streams import CallingSink
from fastmr.streaming.aggregate import Aggregate
from fastmr.streaming.keys import Keys, parse_ranges

_, *ANSWERS = json.loads((Path(__file__).parent.parent / "streaming/hadoop-answers.json").read_text())


def answers(kind):
    rows = [row for row in ANSWERS if row[0] == kind]
    assert rows
    for _, separator, options, data, answer in rows:
        yield separator.encode(), parse_ranges(options, "")[0], [each.encode("latin-1") for each in data], answer


def through(sink_for, keys):
    """The pairs that come out when `keys` go in, each with an empty value."""
    pairs = []
    Cutter(sink_for(CallingSink(lambda *pair: pairs.append(pair))), b"|", 1).cut(b"\n".join([*keys, b""]))
    return pairs


@pytest.mark.parametrize("kind", ["hash", "fields"])
def test_partitions(kind):
    for separator, ranges, keys, answer in answers(kind):
        partitioner = Keys(separator, ranges if kind == "fields" else None)
        assert " ".join(str(partitioner(key, 997)) for key in keys) == answer, ranges


def runs_past_a_fraction(keys, ranges):
    """Between equal fractions Hadoop goes by what follows them in the range, which gives no consistent order."""
    first, *others = ranges
    fields = [key.split(b"\t")[first.first_field - 1 :] for key in keys]
    is_open = first.numeric and not first.last_field and not others
    return is_open and all(b"." in each[0] for each in fields) and any(each[1:] for each in fields)


def test_order():
    for separator, ranges, keys, answer in answers("order"):
        order = Keys(separator, None, ranges)
        pairs = through(lambda sink, order=order: order.to_shuffle(sink, 1), keys)
        made = zip(combinations(keys, 2), combinations([key for key, _ in pairs], 2), answer, strict=True)
        for both, (a, b), sign in made:
            agrees = sign in ("?", "<" if a < b else ">" if a > b else "=")
            assert agrees or (a == b and runs_past_a_fraction(both, ranges)), (ranges, both)
        assert through(lambda sink, order=order: order.to_shuffle(order.from_shuffle(sink), 5), keys) == [
            (key, b"") for key in keys
        ]


def test_numbers_of_any_length_are_in_order():
    numbers = sorted(
        sign * (10**digits + last) for sign in (1, -1) for digits in (1, 253, 254, 255, 600) for last in (0, 1)
    )
    order = Keys(order=parse_ranges("-n", "")[0])
    keys = [key for key, _ in through(lambda sink: order.to_shuffle(sink, 1), [b"%d" % n for n in numbers])]
    assert keys == sorted(set(keys))


def test_aggregates_with_and_without_the_combiner():
    for _, _, (key, *values), answer in answers("aggregate"):
        combined = [value for part in (values[:1], values[1:]) if part for _, value in Aggregate(True)(key, iter(part))]
        for given in values, combined:
            assert [b"\t".join(pair) for pair in Aggregate(False)(key, iter(given))] == [answer.encode("latin-1")]


def test_ends_of_lines_at_every_split():
    for _, _, (content,), answer in answers("lines"):
        for cut in range(1, len(content) + 1):
            splits = [LineBlocks(io.BytesIO(content), "file", *ends) for ends in ((0, cut), (cut, len(content)))]
            sources = [LineRecords(split, "file", binary=True) for split in splits]
            blocks = [bytes(block) for source in sources for block in hadoop_blocks(source, True)]
            assert b"".join(blocks) == answer.encode("latin-1"), content
            assert sum(source.records for source in sources) == answer.count("\n")
