import random
import zlib

import pytest

from fastmr._native.gensort import checksum, generate, survey_order


def test_published_ascii_checksum():
    assert checksum(generate(0, 163_840)) == 0x1400FED7BB2C2


def test_published_binary_checksum():
    assert checksum(generate(0, 1_000_000, binary=True)) == 0x7A0E0D4868CD4


def test_first_keys():
    assert generate(0, 2)[:10] == b"AsfAGHM5om"
    assert generate(0, 2)[100:110] == b"~sHd0jDv6X"
    assert generate(0, 1, binary=True)[:10] == b"JimGrayRIP"


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("start", [0, 2**32 - 50, 10**10, 2**63])
def test_jumping_ahead_equals_stepping(start, binary):
    assert b"".join(generate(start + n, 1, binary) for n in range(100)) == generate(start, 100, binary)


def test_a_record_shows_its_number():
    assert generate(10**10, 1)[10:46] == b"  %032X  " % 10**10


def test_checksum_is_the_sum_of_zlib_crcs():
    block = random.Random(1).randbytes(100 * 500)
    assert checksum(block) == sum(zlib.crc32(block[at : at + 100]) for at in range(0, len(block), 100))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [(b"", (None, 0)), (b"a", (None, 0)), (b"abbb\xff", (None, 2)), (b"ba", (1, 0)), (b"accba", (3, 1))],
)
def test_order_looks_at_the_whole_key_and_nothing_else(keys, expected):
    filler = random.Random(2).randbytes
    assert survey_order(b"".join(b"samestart%c%b" % (key, filler(90)) for key in keys)) == expected


@pytest.mark.parametrize("function", [checksum, survey_order])
def test_a_partial_record_is_refused(function):
    with pytest.raises(ValueError, match="150 bytes"):
        function(bytes(150))
