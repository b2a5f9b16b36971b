import io
import random
import re

import pytest

from fastmr import Grep, InputError, UsageError
from fastmr._native.lines import LineBlocks, LineRecords
from fastmr._native.records import FixedRecords
from fastmr._native.scanners import scan_lines, scan_literal, scan_words
from fastmr._native.streams import CallingSink


def lines(data, start=0, end=None, **settings):
    return LineRecords(LineBlocks(io.BytesIO(data), "file", start, end), "file", **settings)


def scanned(scan, data):
    keys, source = [], lines(data, binary=True)
    scan(source, CallingSink(lambda key, value: keys.append(key)))
    assert source.records == len(split(data))
    return keys


def split(data):
    return data.removesuffix(b"\n").split(b"\n") if data else []


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (b"\n", [""]),
        (b"a\n\nbc\n", ["a", "", "bc"]),
        (b"a\r\n\r\nbc\r\n", ["a", "", "bc"]),
        (b"a\nlast", ["a", "last"]),
        (b"\xef\xbb\xbf", []),
        (b"\xef\xbb\xbfa\n\xef\xbb\xbfb", ["a", "\ufeffb"]),
        ("a\u2028b\fc\0d\re\x85\n".encode(), ["a\u2028b\fc\0d\re\x85"]),
    ],
)
def test_each_line_once_at_every_split_size(data, expected):
    offsets = [0, *(found.end() for found in re.finditer(b"\n", data))]
    for size in range(1, len(data) + 2):
        found = [record for start in range(0, len(data) + 1, size) for record in lines(data, start, start + size)]
        assert found == list(zip(offsets, expected, strict=False)), size


def test_lines_longer_than_a_read():
    rng = random.Random(1)
    expected = [b"x" * rng.choice([0, 10, 1023, 1024, 262_143, 262_144, 600_000]) for _ in range(20)]
    data = b"\n".join(expected) + b"\n"
    for size in (1000, 262_144, 700_001, len(data)):
        sources = [lines(data, start, start + size, binary=True) for start in range(0, len(data), size)]
        assert [line for source in sources for _, line in source] == expected
        assert sum(source.consumed for source in sources) == len(data)


def test_a_line_past_the_limit_is_refused_without_reading_on():
    stream = io.BytesIO(b"ok\n" + b"x" * (1 << 20) + b"\n" + b"y" * (8 << 20))
    with pytest.raises(InputError, match=f"line at offset {4 + (1 << 20)} is longer than 1,048,576 bytes"):
        list(LineBlocks(stream, "file", max_line=1 << 20))
    assert stream.tell() < 3 << 20


def test_undecodable_text_names_its_offset():
    with pytest.raises(InputError, match="file, line at offset 3: byte 0xe9 at offset 6"):
        list(lines(b"ok\ncaf\xe9\n"))
    assert list(lines(b"caf\xe9", errors="replace")) == [(0, "caf\ufffd")]


def test_fixed_records():
    assert list(FixedRecords(io.BytesIO(b"abcdefghi"), "file", 3, 9, 3, 1)) == [(b"d", b"ef"), (b"g", b"hi")]
    with pytest.raises(InputError, match="at offset 6, has only 2 of 3 bytes"):
        list(FixedRecords(io.BytesIO(b"abcdefgh"), "file", 0, None, 3, 1))


def noise(rng, alphabet):
    return b"".join(rng.choices(alphabet, k=rng.choice([0, 1, 63, 64, 65, 130, 1000, 1000])))


@pytest.mark.parametrize("portable", [False, True])
def test_words_and_lines_match_python(portable):
    rng = random.Random(2)
    alphabet = [b"a", b"b" * 70, b" ", b"\n", b"\t", b"\r", b"\v", b"\f", b"\x08", b"\x0e", b"\0", "é\xa0".encode()]
    for data in [noise(rng, alphabet + rng.choice([[], [b"\xff"]])) for _ in range(150)] + [b"word \n" * 60_000]:
        words = scanned(lambda source, sink: scan_words(source, sink, portable), data)
        assert [word.encode("utf-8", "surrogateescape") for word in words] == data.split()
        assert scanned(scan_lines, data) == split(data)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("invert", [False, True])
def test_literal_search_matches_python(portable, invert):
    rng = random.Random(3)
    cases = [(noise(rng, [b"a", b"a", b"b", b"\xff", b"a" * 9, b"\n"]), rng.randrange(1, 14)) for _ in range(300)]
    cases = [(data, bytes(rng.choices(b"aaab\xff", k=size))) for data, size in cases]
    cases.append(((b"a" * 300_000 + b"\n") * 2 + b"a" * 9000 + b"ba" * 50, b"a" * 5000 + b"ba"))
    for data, literal in cases:
        counts = []

        def scan(source, sink, literal=literal, counts=counts):
            scan_literal(source, sink, literal, invert, counts.append, portable)

        expected = [line for line in split(data) if (literal in line) != invert]
        assert scanned(scan, data) == expected
        assert sum(counts) == len(expected)


@pytest.mark.parametrize("ending", [b"", b"\n"])
def test_literal_search_in_a_mapped_file_at_any_split_size(tmp_path, ending):
    rng = random.Random(4)
    expected = [b"x" * rng.choice([0, 90, 4000]) + b"%d" % number for number in range(15_000)]
    expected[9000] += b"y" * (17 << 20)
    data = b"\n".join(expected) + ending
    (tmp_path / "file").write_bytes(data)
    for size in (300_001, 1 << 21, len(data)):
        found, records = [], 0
        for start in range(0, len(data), size):
            source = LineRecords(LineBlocks((tmp_path / "file").open("rb"), "", start, start + size), "", binary=True)
            scan_literal(source, CallingSink(lambda key, _, found=found: found.append(key)), b"99", False, int)
            records += source.records
        assert (found, records) == ([line for line in expected if b"99" in line], len(expected))


TEXT = "one\n\nTwo é\r\na.b\nÉ\n".encode() + b"a\xffb\nlast"


@pytest.mark.parametrize(
    ("pattern", "settings", "expected"),
    [
        ("^$", {}, [1]),
        ("a.b", {}, [3, 5]),
        ("a.b", {"fixed": True}, [3]),
        ("A.B", {"fixed": True, "ignore_case": True}, [3]),
        ("é", {"ignore_case": True}, [2, 4]),
        ("^.$", {}, [4]),
        (r"\s", {}, [2]),
        ("one\nlast", {}, [0, 6]),
        (b"\xff.", {}, [5]),
        ("[a-z]", {"invert": True}, [1, 4]),
        ("", {}, range(7)),
    ],
)
def test_grep_selects_alike_by_block_and_by_line(pattern, settings, expected):
    grep, expected = Grep(pattern, **settings), [split(TEXT)[index] for index in expected]
    assert scanned(grep._scan, TEXT) == expected
    assert [key for line in split(TEXT) for key, _ in grep(0, line)] == expected


@pytest.mark.parametrize("pattern", [r"(a)\1", "a(?=b)", "(", r"\<word\>"])
def test_syntax_that_re2_lacks_is_refused(pattern):
    with pytest.raises(UsageError, match="RE2"):
        Grep(pattern)
