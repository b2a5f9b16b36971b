"""POSIX's character classes, such as `alpha`, with the characters beyond ASCII that the GNU C library gives them."""

import re
from collections.abc import Callable
from functools import cache
from unicodedata import category

ASCII = {
    "alpha": "A-Za-z",
    "digit": "0-9",
    "xdigit": "0-9A-Fa-f",
    "alnum": "0-9A-Za-z",
    "word": "0-9A-Za-z_",
    "upper": "A-Z",
    "lower": "a-z",
    "space": r"\t-\r ",
    "blank": r"\t ",
    "punct": r"!-/:-@\[-`{-~",
    "cntrl": r"\x00-\x1f\x7f",
    "print": " -~",
    "graph": "!-~",
}
_ALPHABETIC_MARKS = """
    345 5b0-5c7 610-657 659-6dc 6e1-6e8 6ed 711-73f 7a6-7b0 816-817 81b-82c 8d4-8df 8e3-8e9 8f0-93b 93e-94c 94e-94f
    955-983 9be-9cc 9d7-9e3 a01-a03 a3e-a4c a51-a83 abe-acc ae2-afc b01-b03 b3e-b4c b56-b63 b82-bcc bd7 c00-c03
    c3e-c4c c55-c63 c81-c83 cbe-ccc cd5-d03 d3e-d4c d57-d63 d81-d83 dcf-e3a e4d eb1-eb9 ebb-ebc ecd f71-f81 f8d-fbc
    102b-1036 1038 103b-109d 1712-1713 1732-1733 1752-1773 17b6-17c8 1885-1938 1a17-1a5e 1a61-1a74 1abf-1ac0
    1acc-1b04 1b35-1b43 1b80-1ba9 1bac-1bad 1be7-1bf1 1c24-1c36 1de7-1df4 24b6-24e9 2de0-2dff a674-a67b a69e-a69f
    a802 a80b-a827 a880-a8c3 a8c5 a8ff-a92a a947-a952 a980-a983 a9b4-a9bf a9e5-aa4d aa7b-aabe aaeb-aaf5 abe3-abea
    fb1e 10376-1037a 10a01-10a0f 10d24-10eac 11000-11045 11073-11074 11082-110b8 110c2-11132 11145-11146 11180-111bf
    111ce-11234 11237-112e8 11300-11303 1133e-1134c 11357-11363 11435-11441 11443-11445 114b0-114c1 115af-115be
    115dc-1163e 11640-116b5 1171d-1172a 1182c-11838 11930-1193c 11940-11942 119d1-119df 119e4-11a0a 11a35-11a3e
    11a51-11a97 11c2f-11c3e 11c92-11d41 11d43 11d47-11d96 11ef3-11ef6 16f4f-16f92 16ff0-16ff1 1bc9e 1e000-1e02a
    1e947 1f130-1f149 1f150-1f169 1f170-1f189
"""
"""Unicode counts the marks and symbols in these ranges, such as vowel signs, as letters. `unicodedata` cannot tell."""
_PLANES = (range(0x80, 0xD800), range(0xE000, 0x32400), range(0xE0000, 0xE0200))


@cache
def beyond_ascii(name: str) -> str:
    """The class's other characters, as ranges to put in brackets."""
    test = _TESTS.get(name)
    ranges = []
    for plane in _PLANES if test else ():
        members = bytes(map(test, map(chr, plane)))  # type: ignore[arg-type]
        ranges += [f"{chr(plane[run.start()])}-{chr(plane[run.end() - 1])}" for run in re.finditer(b"\1+", members)]
    return "".join(ranges)


@cache
def _marks() -> frozenset[str]:
    ranges = ([int(end, 16) for end in text.split("-")] for text in _ALPHABETIC_MARKS.split())
    characters = (chr(code) for ends in ranges for code in range(ends[0], ends[-1] + 1))
    return frozenset(character for character in characters if category(character) in ("Mn", "Mc", "So"))


def _is_letter(character: str) -> bool:
    return character.isalpha() or category(character) in ("Nd", "Nl") or character in _marks()


def _is_space(character: str) -> bool:
    return character.isspace() and character not in "\x85\xa0\u2007\u202f"


def _is_printable(character: str) -> bool:
    return category(character) not in ("Cc", "Cn", "Zl", "Zp")


_TESTS: dict[str, Callable[[str], bool]] = {
    "alpha": _is_letter,
    "alnum": _is_letter,
    "word": _is_letter,
    "upper": str.istitle,
    "lower": lambda character: character.islower() or character in "\u01c5\u01c8\u01cb\u01f2",
    "space": _is_space,
    "blank": lambda character: _is_space(character) and _is_printable(character),
    "punct": lambda character: _is_printable(character) and not _is_space(character) and not _is_letter(character),
    "cntrl": lambda character: category(character) in ("Cc", "Zl", "Zp"),
    "print": _is_printable,
    "graph": lambda character: _is_printable(character) and not _is_space(character),
}
