"""Matches a block of lines at once with RE2, through Arrow: lines of UTF-8 as characters, and others as bytes."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastmr.errors import UsageError
from fastmr.patterns import classes
from fastmr.patterns.syntax import translate


def problem(pattern: bytes, ignore_case: bool, text: bool) -> str:
    """Why the pattern cannot be matched against text, or against bytes; empty if it can."""
    line = pa.Array.from_buffers(pa.string() if text else pa.binary(), 1, [None, *map(pa.py_buffer, (bytes(8), b""))])
    try:
        pc.match_substring_regex(line, translate(pattern).pattern, ignore_case=ignore_case)
    except ValueError as error:
        return str(error)
    return ""


def matches(pattern: bytes, ignore_case: bool, count: int, offsets: Any, data: Any, is_text: Any) -> bytes:
    """A bitmap of the lines that match. `is_text` is a bool for all the lines, or has a byte for each."""
    translation = translate(pattern)
    lines = pa.Array.from_buffers(pa.binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    texts = lines.view(pa.string())
    found = pc.match_substring_regex(texts if is_text else lines, translation.pattern, ignore_case=ignore_case)
    valid = None
    if not isinstance(is_text, bool):
        valid = pa.Array.from_buffers(pa.uint8(), count, [None, pa.py_buffer(is_text)]).cast(pa.bool_())
        found = pc.if_else(valid, found, pc.match_substring_regex(lines, translation.pattern, ignore_case=ignore_case))
    if is_text and translation.by_class and not data.isascii():
        wide = pc.invert(pc.string_is_ascii(texts))
        wide = wide if valid is None else pc.and_(wide, valid)
        if wide.true_count:
            found = pc.replace_with_mask(found, wide, _beyond_ascii(pattern, ignore_case, texts.filter(wide)))
    return bytes(found.buffers()[1])


def _beyond_ascii(pattern: bytes, ignore_case: bool, texts: Any) -> Any:
    translation = translate(pattern, wide=True)
    if translation.inside_words:
        raise UsageError(r"The pattern has \B, which RE2 knows only in ASCII, and the input has other characters.")
    if translation.boundaries:
        mark = "\n" * translation.boundaries
        word = f"[{classes.ASCII['word']}{classes.beyond_ascii('word')}]+"
        texts = pc.replace_substring_regex(texts, word, rf"{mark}\0{mark}")
    try:
        return pc.match_substring_regex(texts, translation.pattern, ignore_case=ignore_case)
    except ValueError:
        raise UsageError(
            r"The pattern repeats a class such as \w too often for input beyond ASCII. Use a set such as [a-z]."
        ) from None
