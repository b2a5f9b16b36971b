"""The native row writers give what Python's `csv` and pyarrow give."""

import csv
import io
import random
import struct

import pyarrow as pa
import pytest
from support.reading import write_part

import fastmr
from fastmr._native.arrays import ArrayBuilder
from fastmr.formats.arrow import placed_dicts
from fastmr.formats.to_arrow import finished

MAKERS = [
    lambda chance: chance.choice([0, -1, 2**63 - 1, -(2**63), chance.randrange(-(10**12), 10**12)]),
    lambda chance: round(chance.gauss() * 10 ** chance.randrange(-6, 18), chance.randrange(9)),
    lambda chance: struct.unpack("d", chance.randbytes(8))[0],
    lambda chance: "".join(chance.choices(["a", "é", '"', ",", ".", "\r", "\n", "long " * 9], k=chance.randrange(4))),
    lambda chance: chance.randbytes(chance.randrange(20)),
    lambda chance: chance.random() < 0.5,
]


@pytest.mark.parametrize("delimiter", ",\t.")
def test_csv_is_written_as_the_csv_module_writes_it(tmp_path, delimiter):
    chance = random.Random(delimiter)
    makers = [*MAKERS[:4], lambda chance: None, lambda chance: 10**30]
    rows = [[n, *(maker(chance) for maker in chance.choices(makers, k=3))] for n in range(5000)]
    expected = io.StringIO()
    csv.writer(expected, delimiter=delimiter).writerows([list("abcd"), *rows])
    output = fastmr.CsvOutput(key=None, value=list("abcd"), delimiter=delimiter)
    assert write_part(tmp_path, output, enumerate(rows)).read_bytes() == expected.getvalue().encode()


@pytest.mark.parametrize("output", [fastmr.CsvOutput(), fastmr.JsonLinesOutput(), fastmr.ParquetOutput()])
def test_a_pair_that_fails_leaves_nothing(output):
    cycle = []
    cycle.append(cycle)
    streams = [io.BytesIO(), io.BytesIO()]
    for stream in streams:
        writer = output.open(stream)
        if stream is streams[0]:
            with pytest.raises((fastmr.UsageError, ValueError)):
                writer.write("bad", cycle)
        writer.write("good", 1)
        writer.close()
    assert streams[0].getvalue() == streams[1].getvalue()


@pytest.mark.parametrize("seed", range(3))
def test_columns_are_built_and_read_as_pyarrow_does(seed):
    chance, builder = random.Random(seed), ArrayBuilder()
    for maker in MAKERS * 10:
        nulls = chance.choice([0, 0.3, 0.9])
        values = [None if chance.random() < nulls else maker(chance) for _ in range(chance.randrange(40))]
        builder.extend(values)
        array = finished(builder.finish())
        array.validate(full=True)
        assert (array.type, repr(array.to_pylist())) == (pa.array(values).type, repr(values))

        start = chance.randrange(len(values) + 1)
        rows = placed_dicts([(range(start, len(values)), pa.record_batch({"x": array[start:]}))], "in")
        assert repr(list(rows)) == repr([(row, {"x": value}) for row, value in enumerate(values)][start:])

        odd = chance.choice([2**70, "\udc80", [1]])
        builder.extend([*values, odd, None])
        assert repr(builder.finish()) == repr([*values, odd, None])
