"""Lines to and from programs, and key fields, against plain Python on seeded bytes of any kind."""

import io
import re
from decimal import Decimal
from random import Random

import pytest

from fastmr._native.keyfields import HadoopPartitioner, KeyFields, Ordering, Restoring
from fastmr._native.lines import LineBlocks, LineRecords
from fastmr._native.piping import Cutter, PairWriter, hadoop_blocks, item_blocks, record_blocks
from fastmr._native.streams import CallingSink, emit
from fastmr.errors import CorruptError, InputError
from fastmr.streaming.keys import Range

PIECES = [b"a", b"b", b"\t", b":", b"::", b"\n", b"\n", b"\r", b"\r\n", b"\0", b"\xff", "é".encode(), b"x" * 200]
SEPARATORS = [b"\t", b":", b"::", b":a", b"\n", b"a\n"]
MARK = b"\xef\xbb\xbf"
seeded = pytest.mark.parametrize("seed", range(3))


def noise(random, pieces=PIECES, most=30):
    return b"".join(random.choices(pieces, k=random.randint(0, most)))


def collecting():
    pairs = []
    return pairs, CallingSink(lambda *pair: pairs.append(pair))


def cut(line, separator, fields):
    parts = line.split(separator, fields)
    return (separator.join(parts[:-1]), parts[-1]) if len(parts) > fields else (line, None)


def source(content, **settings):
    return LineRecords(LineBlocks(io.BytesIO(content), "file"), "file", **settings)


@seeded
def test_lines_are_cut_and_joined(seed):
    random = Random(seed)
    for _ in range(300):
        block, separator, fields = noise(random) + b"\n", random.choice(SEPARATORS), random.randint(1, 3)
        cr_ends_line, joint = random.random() < 0.5, random.choice([b"", b"\t", b"-" * 40])
        lines = block.splitlines() if cr_ends_line else block.split(b"\n")[:-1]
        expected = [(key, value or b"") for key, value in (cut(line, separator, fields) for line in lines)]
        pairs, sink = collecting()
        Cutter(sink, separator, fields, cr_ends_line=cr_ends_line).cut(block)
        assert pairs == expected
        direct, added = PairWriter(first := io.BytesIO(), joint), PairWriter(second := io.BytesIO(), joint)
        Cutter(direct, separator, fields, cr_ends_line=cr_ends_line).cut(memoryview(block))
        emit(pairs, added)
        for writer, stream in (direct, first), (added, second):
            writer.close()
            assert stream.getvalue() == b"".join(key + joint + value + b"\n" for key, value in expected)
            assert writer.records == len(expected)


@seeded
def test_text_keeps_every_byte(seed):
    random = Random(seed)
    for _ in range(300):
        block = noise(random) + b"\n"
        pairs, sink = collecting()
        Cutter(sink, b"\t", 1, text=True).cut(block)
        assert pairs == [cut(line, "\t", 1) for line in block.decode(errors="surrogateescape").split("\n")[:-1]]


@seeded
def test_blocks_hold_the_lines_of_their_source(seed):
    random = Random(seed)
    for repeats in [1] * 200 + [3000]:
        content = random.choice([b"", MARK]) + noise(random) * repeats
        records = source(content, errors="replace")
        lines = [line.encode() for _, line in source(content, errors="replace")]
        assert b"".join(record_blocks(records)) == b"\n".join([*lines, b""])
        assert records.records == len(lines)
        lines = content.removeprefix(MARK).splitlines()
        assert b"".join(map(bytes, hadoop_blocks(source(content, binary=True), True))) == b"\n".join([*lines, b""])


def test_text_that_is_not_utf8_is_an_error_as_for_any_mapper():
    with pytest.raises(InputError, match="offset 3"):
        list(record_blocks(source(b"ok\ncaf\xe9\n")))


def test_items_become_lines():
    blocks = list(item_blocks(["é", b"\xff", 3, "\udcfe", *["x" * 999] * 1000], repr))
    assert len(blocks) > 2 and all(block.endswith(b"\n") for block in blocks)
    assert b"".join(blocks) == b"\xc3\xa9\n\xff\n3\n\xfe\n" + (b"x" * 999 + b"\n") * 1000


@seeded
def test_the_default_hash_at_every_length(seed):
    random, partitioner = Random(seed), HadoopPartitioner(16_777_213, None)
    for key in [*map(random.randbytes, range(200)), b"\x80" * 100, b"\x7f" * 100]:
        code = 1
        for byte in memoryview(key).cast("b") if key else ():
            code = 31 * code + byte
        assert partitioner.partition(key) == (code & 0x7FFFFFFF) % 16_777_213


def put(pairs, sink):
    """Give the pairs already encoded, as a map does."""
    Cutter(sink, b"|", 1, cr_ends_line=False).cut(b"".join(b"%s|%s\n" % pair for pair in pairs))


def ordered(keys, ranges, separator=b"\t"):
    pairs, sink = collecting()
    fields = KeyFields(ranges, separator)
    put([(key, b"value") for key in keys], Ordering(sink, fields, HadoopPartitioner(1, fields)))
    return pairs


def number(text):
    sign, whole, fraction = re.match(r"(-?)([0-9]*)(?:\.([0-9]*))?", text.decode("latin-1")).groups("")
    return Decimal(f"{sign}0{whole}.{fraction}0")


@seeded
@pytest.mark.parametrize("reverse", [False, True])
def test_whole_fields_sort_as_python_sorts_them(seed, reverse):
    random, digits = Random(seed), [b"0", b"0", b"1", b"9", b"-", b".", b"e", b"\xff", b"\0", b"7" * 130]
    rows = [(noise(random, digits, 5), noise(random, [b"a", b"\0", b"\1", b"\xff"], 3)) for _ in range(500)]
    ranges = [Range(2, 1, 2, 0, True, reverse), Range(3, 1, 3, 0, False, reverse)]
    made = [key for key, _ in ordered([b"k\t%s\t%s\tz" % row for row in rows], ranges)]
    wanted = [(number(first), second) for first, second in rows]
    places = range(len(rows))
    assert sorted(places, key=made.__getitem__) == sorted(places, key=wanted.__getitem__, reverse=reverse)


@seeded
def test_any_range_of_any_key_is_safe_and_the_key_comes_back(seed):
    random, places = Random(seed), [1, 1, 2, 3, 7, 2**31 - 1]
    pieces = [b"-", b"1.", b"0", *(piece for piece in PIECES if b"\n" not in piece)]
    for _ in range(200):
        ranges = [
            (*random.choices(places, k=2), *random.choices([0, *places], k=2), *random.choices([False, True], k=2))
            for _ in range(random.randint(0, 3))
        ]
        fields = KeyFields(ranges, random.choice([b"\t", b"::", b":::", b"\xff"]))
        given = [(noise(random, pieces, 8), noise(random, pieces)) for _ in range(10)]
        pairs, sink = collecting()
        put(given, Ordering(Restoring(sink), fields, partitioner := HadoopPartitioner(5, fields)))
        assert pairs == given
        assert all(0 <= partitioner.partition(key) < 5 for key, _ in given)


def test_a_value_that_has_lost_its_end_is_refused():
    ((_, value),) = ordered([b"k" * 300], [Range()])
    for size in range(len(value) - len(b"..value") + 1):
        with pytest.raises(CorruptError):
            put([(b"k", value[:size])], Restoring(collecting()[1]))


@seeded
def test_a_damaged_size_is_refused(seed):
    random = Random(seed)
    for size in range(1, 40):
        with pytest.raises(CorruptError):
            put([(b"k", bytes(random.randint(128, 255) for _ in range(size)))], Restoring(collecting()[1]))
        with pytest.raises(CorruptError):
            put([(b"k", b"\xff" * size + b"\x01")], Restoring(collecting()[1]))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda sink: Cutter(sink, b"", 1),
        lambda sink: Cutter(sink, b"\t", 0),
        lambda sink: Cutter(sink, b"\t", 1).cut(b"no end"),
        lambda sink: KeyFields([Range(0)], b"\t"),
        lambda sink: KeyFields([Range(1, 1, -1)], b"\t"),
        lambda sink: KeyFields([Range(2**31)], b"\t"),
        lambda sink: KeyFields([Range()], b""),
        lambda sink: HadoopPartitioner(0, None),
        lambda sink: HadoopPartitioner(1 << 24, None),
    ],
)
def test_what_would_read_out_of_bounds_is_refused(misuse):
    with pytest.raises(ValueError):
        misuse(collecting()[1])
