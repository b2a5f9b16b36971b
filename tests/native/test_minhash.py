import pickle
import random
import unicodedata
from itertools import product
from math import sqrt

import pytest

import fastmr
from fastmr import MinHash

SCRIPTS = "abcdefgXYZ019  ,.\n", "abcéÉßñ  ¡", "абвгДЕ  ab", "的一是不了人我在。ab ", "a😀𠀀ﷺ한글 \u0301\ud800"


def bands(minhash, text):
    keys = minhash.buckets(text)
    return [keys[at : at + 16] for at in range(0, len(keys), 16)]


def similarity(minhash, one, other):
    return minhash.similarity(minhash.shingles(one), minhash.shingles(other))


@pytest.mark.parametrize("shape", [(5, 14, 8), (1, 1, 1), (3, 11, 3), (1000, 2, 32)])
def test_the_portable_path_gives_the_same_bits(shape):
    rng, fast, portable = random.Random(1), MinHash(*shape), MinHash(*shape, _portable=True)
    texts = ["".join(rng.choices(script, k=size)) for script in SCRIPTS for size in (0, 9, 60, 1024, 30_000)]
    assert [fast.buckets(text) for text in texts] == [portable.buckets(text) for text in texts]
    assert {len(fast.buckets(text)) for text in texts} == {0, 16 * shape[1]}


def test_the_buckets_are_the_same_on_every_machine():
    minhash = pickle.loads(pickle.dumps(MinHash(2, 1, 40)))
    assert minhash.buckets("One café, 两个 words").hex() == "f89d657bb1ac61cc6432cdb6039b0235"


@pytest.mark.parametrize("ngram", [1, 5, 1000])
@pytest.mark.parametrize("letters", ["abc", "qжя"])
def test_shingles_are_the_runs_of_words_in_a_text_of_any_length(ngram, letters):
    rng, minhash = random.Random(2), MinHash(ngram)
    for size in ngram - 1, ngram, ngram + 1, ngram + 1023, ngram + 1024, 4000:
        one = ["".join(rng.choices(letters, k=rng.randint(1, 4))) for _ in range(size)]
        other = ["changed", *one[1:], "added"]
        sets = [{tuple(words[at : at + ngram]) for at in range(len(words) - ngram + 1)} for words in (one, other)]
        assert len(minhash.shingles(" ".join(one))) == 4 * len(sets[0])
        assert similarity(minhash, " ".join(one), ", ".join(other)) == len(sets[0] & sets[1]) / len(sets[0] | sets[1])


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("The  Cat,\tsat - on\r\nit!", "the cat sat on it"),
        ("Straße ÉCOLE ﬁn ΣΟΦΟΣ", "strasse ecole fin σοφος"),
        ("don\u2019t co\u00adoperate\u00a0\uff21\uff22", "don't cooperate ab"),
        ("我爱北京\uff0c天安门abc了", "我 爱 北 京 天 安 门 abc 了"),
        ("ｶﾞｷﾞのテスト", "ガ ギ の テ ス ト"),
        ("สวัสดีครับ", "ส วั ส ดี ค รั บ"),
        ("한국어 문장 하나", unicodedata.normalize("NFD", "한국어 문장 하나")),
        ("good👍👍", "good 👍 👍"),
        ("x" * 5000 + " y", "X" * 5000 + "—y"),
    ],
    ids=range(9),
)
def test_words_are_normalised(one, other):
    assert MinHash(2).buckets(one) == MinHash(2).buckets(other) != b""


@pytest.mark.parametrize(
    ("one", "other"), [("a b", "b a"), ("ab c", "a bc"), ("in 1999", "in 2024"), ("का म", "की म"), ("かき", "がき")]
)
def test_other_differences_count(one, other):
    assert set(bands(MinHash(2), one)).isdisjoint(bands(MinHash(2), other))


def test_every_character_can_be_read():
    text = "a".join(map(chr, [*range(0x3400), *range(0xD7F0, 0xD810), *range(0xFB00, 0x10000), 0x10FFFF]))
    assert MinHash().buckets(text) == MinHash().buckets(unicodedata.normalize("NFKD", text))


def test_words_that_differ_in_any_way_have_other_hashes():
    words = ["".join(letters) for size in range(1, 11) for letters in product("abя", repeat=size)]
    words += ["a" * n + "b" + "a" * (199 - n) for n in range(200)]
    assert len(set(map(MinHash(1, 1, 8).buckets, words))) == len(words)


def test_texts_of_one_shingle_do_not_collide():
    minhash = MinHash(5, 1, 8)
    assert len({minhash.buckets(f"this is page number {n}") for n in range(300_000)}) == 300_000


@pytest.mark.parametrize("shape", [(14, 8), (20, 3), (3, 20)])
def test_the_chance_of_a_shared_bucket_follows_the_formula(shape):
    rng, minhash, pairs = random.Random(3), MinHash(5, *shape), 1500
    for percent in 30, 50, 60, 70, 80, 90, 95:
        found = 0
        for _ in range(pairs):
            words = rng.randbytes(4 * 104).hex(" ", 4).split()  # 100 shingles
            one, other = " ".join(words[: 54 + percent // 2]), " ".join(words[50 - (percent + 1) // 2 :])
            found += not set(bands(minhash, one)).isdisjoint(bands(minhash, other))
        assert similarity(minhash, one, other) == percent / 100
        chance = 1 - (1 - (percent / 100) ** minhash.rows) ** minhash.bands
        assert abs(found - chance * pairs) <= 3.5 * sqrt(pairs * chance * (1 - chance)) + 1, percent


@pytest.mark.parametrize("shape", [(0,), (1001,), (5, -1), (5, 14, 2.0), (5, 200, 200), (5, 1 << 70)])
def test_a_shape_out_of_range_is_refused(shape):
    with pytest.raises(fastmr.UsageError):
        MinHash(*shape)
