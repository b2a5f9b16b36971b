"""Mappers that run natively on whole blocks of `Text(paths, binary=True)`, and line by line on any other input."""

import re
from collections.abc import Iterator
from typing import Any

from fastmr._native import scanners
from fastmr._native.lines import LineRecords
from fastmr._native.streams import Sink
from fastmr.errors import UsageError
from fastmr.task.context import counter

_MATCHES = counter("grep.matches")


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text


class Lines:
    """Emits (line, None), so that the job sorts or groups whole lines."""

    def __call__(self, offset: Any, line: Any) -> Iterator[tuple[Any, None]]:
        yield line, None

    def _scan(self, lines: LineRecords, sink: Sink) -> None:
        scanners.scan_lines(lines, sink)


class Words:
    """Emits (word, 1) for each word between ASCII whitespace. Text output gives back bytes that are not UTF-8."""

    def __call__(self, offset: Any, line: str | bytes) -> list[tuple[str, int]]:
        return [(word.decode("utf-8", "surrogateescape"), 1) for word in _as_bytes(line).split()]

    def _scan(self, lines: LineRecords, sink: Sink) -> None:
        scanners.scan_words(lines, sink)


class Grep:
    """Emits (line, None) for each line that matches, and counts those lines in the counter `grep.matches`.

    `pattern` is a regular expression in RE2's syntax, or with `fixed` plain text; several stand on separate lines.
    `invert` selects the other lines. With `count`, lines are counted and not emitted.
    """

    def __init__(
        self,
        pattern: str | bytes,
        *,
        fixed: bool = False,
        ignore_case: bool = False,
        invert: bool = False,
        count: bool = False,
    ) -> None:
        pattern = _as_bytes(pattern)
        self._invert, self._count = invert, count
        self._literal, self._expression = b"", None
        plain = fixed or set(pattern).isdisjoint(rb"\.[]()*+?{}|^$")
        if plain and pattern and not ignore_case and b"\n" not in pattern:
            self._literal = pattern
        else:
            self._expression = _Expression(pattern, fixed, ignore_case)

    def __call__(self, offset: Any, line: Any) -> Iterator[tuple[Any, None]]:
        data = _as_bytes(line)
        found = self._literal in data if self._expression is None else self._expression.search(data)
        if found != self._invert:
            _MATCHES.add()
            if not self._count:
                yield line, None

    def _scan(self, lines: LineRecords, sink: Sink) -> None:
        target = None if self._count else sink
        _MATCHES.add(0)
        if self._expression is None:
            scanners.scan_literal(lines, target, self._literal, self._invert, _MATCHES.add)
        else:
            scanners.scan_chosen(lines, target, self._expression.choose, self._invert, _MATCHES.add)


class _Expression:
    """RE2, through Arrow. Lines that are UTF-8 are matched as characters, and others as bytes."""

    def __init__(self, pattern: bytes, fixed: bool, ignore_case: bool) -> None:
        parts = pattern.split(b"\n")
        if fixed:
            parts = [re.sub(rb"[\0-/:-@\[-`{-\x7f]", lambda found: rb"\x%02x" % found[0][0], part) for part in parts]
        shown = pattern.decode("utf-8", "backslashreplace")
        if not fixed and not {b"<", b">"}.isdisjoint(re.findall(rb"\\(.)", pattern)):
            raise UsageError(rf"The pattern {shown} has \< or \>, which RE2 would read as < and >. Use \b.")
        self._pattern = parts[0] if len(parts) == 1 else b"|".join(b"(?:%s)" % part for part in parts)
        self._ignore_case = ignore_case
        problems = {text: self._problem(text) for text in (True, False)}
        if all(problems.values()):
            raise UsageError(
                f"The pattern {shown} cannot be used. {problems[True]}. Patterns are in RE2's syntax, which runs in "
                "linear time and so has no backreferences or lookaround. For plain text, use -F."
            )
        self._as_text, self._as_bytes = not problems[True], not problems[False]

    def search(self, line: bytes) -> bool:
        valid = None if line.decode("utf-8", "ignore").encode() == line else b"\0"
        return bool(self.choose(1, bytes(4) + len(line).to_bytes(4, "little"), line, valid)[0] & 1)

    def choose(self, count: int, offsets: Any, data: Any, valid: Any) -> bytes:
        """A bitmap of the lines that match. `valid` has a byte for each line that is UTF-8, or is None if all are."""
        found = self._match(count, offsets, data, self._as_text)
        if valid is None or not (self._as_text and self._as_bytes):
            return found
        import numpy as np

        mask = int.from_bytes(np.packbits(np.frombuffer(valid, np.uint8), bitorder="little").tobytes(), "little")
        others = self._match(count, offsets, data, False)
        both = int.from_bytes(found, "little") & mask | int.from_bytes(others, "little") & ~mask
        return both.to_bytes(max(len(found), len(others)), "little")

    def _match(self, count: int, offsets: Any, data: Any, text: bool) -> bytes:
        import pyarrow as pa
        import pyarrow.compute as pc

        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
        lines = pa.Array.from_buffers(pa.string() if text else pa.binary(), count, buffers)
        found = pc.match_substring_regex(lines, self._pattern, ignore_case=self._ignore_case)
        return bytes(found.buffers()[1])

    def _problem(self, text: bool) -> str:
        try:
            self._match(1, bytes(8), b"", text)
        except ValueError as error:
            return str(error)
        return ""
