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

    `pattern` is a regular expression as in `grep -E`, with RE2's additions, or with `fixed` plain text. Several stand
    on separate lines. `invert` selects the other lines. With `count`, lines are counted and not emitted.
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

    @property
    def _skims(self) -> bool:
        """Whether it takes so little time for each byte that its tasks should be large."""
        return self._expression is None and not self._invert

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
    """A pattern for `fastmr.patterns`, which is imported only when one is needed."""

    def __init__(self, pattern: bytes, fixed: bool, ignore_case: bool) -> None:
        from fastmr.patterns.matching import problem

        parts = pattern.split(b"\n")
        if fixed:
            parts = [re.sub(rb"[\0-/:-@\[-`{-\x7f]", lambda found: rb"\x%02x" % found[0][0], part) for part in parts]
        self._pattern = parts[0] if len(parts) == 1 else b"|".join(b"(?:%s)" % part for part in parts)
        self._ignore_case = ignore_case
        problems = {text: problem(self._pattern, ignore_case, text) for text in (True, False)}
        if all(problems.values()):
            raise UsageError(
                f"The pattern {pattern.decode('utf-8', 'backslashreplace')} cannot be used. {problems[True]}. Patterns "
                "run on RE2, in linear time, and so have no backreferences or lookaround. For plain text, use -F."
            )
        self._as_text, self._as_bytes = not problems[True], not problems[False]

    def search(self, line: bytes) -> bool:
        valid = None if line.decode("utf-8", "ignore").encode() == line else b"\0"
        return bool(self.choose(1, bytes(4) + len(line).to_bytes(4, "little"), line, valid)[0] & 1)

    def choose(self, count: int, offsets: Any, data: Any, valid: Any) -> bytes:
        """A bitmap of the lines that match. `valid` has a byte for each line that is UTF-8, or is None if all are."""
        from fastmr.patterns.matching import matches

        is_text = valid if valid is not None and self._as_text and self._as_bytes else self._as_text
        return matches(self._pattern, self._ignore_case, count, offsets, data, is_text)
