"""`Grep` against GNU grep -E in a UTF-8 locale."""

import io
import os
import random
import subprocess

import pytest

import fastmr
from fastmr._native import scanners
from fastmr._native.lines import LineBlocks, LineRecords
from fastmr.patterns.syntax import translate

LETTERS = [*"aabAB_1 .-]{}\\\t\v", "é", "É", "ß", "中", "٣", "ि", "\u0301", "«", "\xa0", "\u2003"]
CLASSES = ["alpha", "alnum", "digit", "upper", "lower", "space", "blank", "punct", "cntrl", "print", "graph", "xdigit"]
ATOMS = [*"abB_ é中.-]", r"\.", r"\\", r"\w", r"\W", r"\s", r"\S", "[a-b]", "[^a]", "[]a]", "[^]é-]", "[^-a]", "[[a]"]
ATOMS += [f"[{sign}[:{name}:]{more}]" for name in CLASSES for sign, more in [("", ""), ("^", "_")]]
REPEATS = ["", "", "", "", "*", "+", "?", "{2}", "{,2}", "{1,}", "{01,2}", "{,}"]


def selected(pattern, lines, **options):
    """The numbers of the lines that match, when they are matched as one block."""
    expression, chosen = fastmr.Grep(pattern, **options)._expression, []

    def choose(count, *block):
        bitmap = expression.choose(count, *block)
        chosen.extend(index for index in range(count) if bitmap[index // 8] >> index % 8 & 1)
        return bitmap

    records = LineRecords(LineBlocks(io.BytesIO(b"\n".join(lines) + b"\n"), "in"), "in", binary=True)
    scanners.scan_chosen(records, None, choose, False, int)
    return chosen


def by_gnu(pattern, lines, *flags):
    command, environment = ["grep", "-anE", *flags, "--", pattern], {**os.environ, "LC_ALL": "C.UTF-8"}
    done = subprocess.run(command, input=b"\n".join(lines) + b"\n", capture_output=True, env=environment)
    assert done.returncode in (0, 1), done.stderr
    return [int(line.split(b":")[0]) - 1 for line in done.stdout.split(b"\n") if line]


def random_pattern(choose, depth=0):
    def piece():
        group = not depth and choose.random() < 0.15
        atom = f"({random_pattern(choose, 1)})" if group else choose.choice(ATOMS)
        return atom + choose.choice(REPEATS[: 4 if group else None]) + r"\b" * (choose.random() < 0.2)

    start, end = ("", "") if depth else (choose.choice(["", "^", r"\b", r"^\b"]), choose.choice(["", "$"]))
    branch = start + "".join(piece() for _ in range(choose.randint(1, 3))) + end
    return branch + (f"|{random_pattern(choose, depth)}" if choose.random() < 0.2 else "")


def test_random_patterns_select_what_gnu_grep_selects():
    choose = random.Random(1)
    lines = ["".join(choose.choices(LETTERS, k=choose.randrange(5))).encode() for _ in range(400)]
    for _ in range(80):
        pattern = f"({random_pattern(choose)})"
        assert not translate(pattern.encode()).extensions
        assert selected(pattern, lines) == by_gnu(pattern, lines), pattern


@pytest.mark.parametrize("pattern", [r"^\w+$", r"caf\b", r"\bÉ", "^[[:alpha:]]+$", "[[:upper:]]", "a{,2}f", r"[\]"])
@pytest.mark.parametrize("ignore_case", [False, True])
def test_words_with_accents(pattern, ignore_case):
    lines = [line.encode() for line in ["café", "caf", "caf é", "CAFÉ", "été", "f", "\\"]]
    assert selected(pattern, lines, ignore_case=ignore_case) == by_gnu(pattern, lines, *["-i"] * ignore_case)


def test_lines_that_are_not_utf8_are_bytes_beside_lines_that_are():
    assert selected(r"caf\b", [b"caf\xe9", "café".encode(), b"caf"]) == [0, 2]


@pytest.mark.parametrize(
    ("pattern", "cure"),
    [("[:alpha:]", r"\[\[:alpha:\]\]"), ("[[=e=]]", "RE2 lacks"), ("[[.a.]b]", "RE2 lacks"), (r"\<a", r"Use \\b")],
)
def test_what_re2_would_misread_is_refused(pattern, cure):
    with pytest.raises(fastmr.UsageError, match=cure):
        fastmr.Grep(pattern)


def test_the_inside_of_words_is_known_only_in_ascii():
    assert selected(r"a\B", [b"ab", b"a b"]) == [0]
    with pytest.raises(fastmr.UsageError, match="only in ASCII"):
        selected(r"a\B", ["aé".encode()])


@pytest.mark.parametrize(
    ("pattern", "noted", "lines"),
    [
        (r"\b\d", r"\d", [1]),
        (r"[\w]\b$", r"\w in brackets", [0, 1, 2]),
        ("(?i)D", "(?i)", [0]),
        ("^d+?$", "+?", [0]),
        (r"\b\pL\b", r"\pL", [0, 1, 2]),
    ],
)
def test_re2s_own_forms_keep_their_meaning_and_are_noted(pattern, noted, lines):
    assert translate(pattern.encode()).extensions == [noted]
    assert selected(pattern, [b"d", "é 1".encode(), "é".encode(), b""]) == lines
