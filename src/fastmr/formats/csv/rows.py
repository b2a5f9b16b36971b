"""Finds where CSV rows start, exactly, although a quoted field may hold line ends.

Whether a byte is inside quotes follows from the runs of quote characters before it:

    a run of even length                       changes nothing
    an odd run after a delimiter or line end   flips the state: it opens a field, or closes one
    any other odd run                          leaves the state outside: it closes a field, or is plain text (5" nails)

A quote after an odd number of escape characters, if the dialect has one, is no quote character.

So the state at any line is known from the last run of the third kind, and planning seldom reads far to place a split.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, NamedTuple

from fastmr._native.csvscan import find_unquoted, follow_quotes, row_bounds
from fastmr._native.lines import LineBlocks
from fastmr.errors import InputError
from fastmr.formats.streams import borrowed

_LF = ord("\n")
_PIECE = 128 << 10


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None
    escape: str | None = None
    strip: bool = False
    """Whether spaces around a field, even before its opening quote, are not part of it."""

    def standard(self, rows: bytes) -> bytes:
        """Sound rows, with their quoted fields as RFC 4180 spells them."""
        if self.quote is None:
            return rows
        quote, escape = self.quote.encode(), (self.escape or "").encode()
        if not ((escape and escape in rows) or (self.strip and b" " + quote in rows)):
            return rows
        q, e, d = map(re.escape, (quote, escape, self.delimiter.encode()))
        spaces = b" *+" if self.strip and self.delimiter != " " else b""
        content = b"[^%s%s]++|%s" % (q, e, q + q) + (b"|%s." % e if escape else b"")
        quoted = re.compile(rb"(?<![^%s\r\n])%s(%s(?:%s)*+%s)" % (d, spaces, q, content, q), re.DOTALL)
        if not escape:
            return quoted.sub(rb"\1", rows)
        escaped = re.compile(b"%s[%s%s]" % (e, e, q))
        meanings = {escape + escape: escape, escape + quote: quote + quote}
        return quoted.sub(lambda field: escaped.sub(lambda pair: meanings[pair[0]], field[1]), rows)


class Block:
    """Whole lines of a file, from `offset`, and where quoted fields lie in them."""

    def __init__(self, offset: int, data: bytes, dialect: Dialect, inside: bool = False) -> None:
        if offset == 0 and data.startswith(BOM_UTF8):
            offset, data = len(BOM_UTF8), data[len(BOM_UTF8) :]
        self.offset, self.data = offset, data
        changes, misquoted, self.ends_inside, settled = follow_quotes(data, dialect, inside)
        self._changes, self._starts_inside = changes, inside
        self.settled = settled
        """Whether `ends_inside` would be the same whatever the state at the start."""
        self.misquoted = misquoted
        """Closing quotes that text follows."""

    def unquoted(self, character: int) -> Sequence[int]:
        """Where `character` stands outside quotes."""
        return memoryview(find_unquoted(self.data, self._changes, self._starts_inside, character)).cast("q")

    def rows(self) -> tuple[Sequence[int], Sequence[int]]:
        """Where each row starts and ends, without its LF, CRLF or CR. Empty rows count."""
        bounds = memoryview(row_bounds(self.data, self._changes, self._starts_inside)).cast("q")
        return bounds[::2], bounds[1::2]


def row_blocks(lines: Iterable[tuple[int, bytes]], dialect: Dialect, path: str, limit: int) -> Iterator[Block]:
    """Regroup blocks of lines, which begin with a row, into blocks of rows. Only the last may end inside quotes."""
    held: list[bytes] = []
    held_from = 0
    for offset, data in lines:
        block = Block(offset, data, dialect, inside=bool(held))
        if not held and not block.ends_inside:
            yield block
            continue
        if not held:
            held_from = block.offset
        cut = max(block.unquoted(_LF)[-1:], default=-1) + 1 if block.ends_inside else len(block.data)
        if cut:
            yield Block(held_from, b"".join([*held, block.data[:cut]]), dialect)
            held, held_from = [], block.offset + cut
        if block.ends_inside:
            held.append(block.data[cut:])
            if offset + len(data) - held_from > limit:
                raise InputError(
                    f"{path}, offset {held_from}: a quote is not closed within {limit:,} bytes, the limit for a row. "
                    "Close it, pass quote=None if quotes are plain text in this file, or raise max_record_size."
                )
    if held:
        yield Block(held_from, b"".join(held), dialect)


def row_starts(stream: IO[bytes], size: int, step: int, dialect: Dialect, path: str, limit: int) -> Iterator[int]:
    """0, then offsets about `step` apart. The first line at or after each starts a row."""

    lines = partial(_lines, stream, path, limit)

    def inside_at(known: int, end: int) -> bool:
        inside, window = False, 1 << 14
        if not _may_have_quote(stream, known, end, dialect):
            return False
        while end > known:
            start, flipped, settled = max(known, end - window), False, False
            for offset, data in lines(start, end):
                block = Block(offset, data, dialect, flipped)
                flipped, settled = block.ends_inside, settled or block.settled
            inside ^= flipped
            if settled:
                break
            end, window = start, window * 16
        return inside

    known = 0
    while known < size:
        yield known
        cut = known + step
        known = _next_row(lines, cut, dialect, limit) if cut < size and inside_at(known, cut) else cut


def _may_have_quote(stream: IO[bytes], start: int, end: int, dialect: Dialect) -> bool:
    """In the lines that start in this range. It is the cheapest way through a file that has none."""
    piece, quote = bytearray(_PIECE), (dialect.quote or "\n").encode()
    at = stream.seek(start)
    while size := stream.readinto(piece):  # type: ignore[attr-defined]
        if piece.find(quote, 0, size) >= 0:
            return True
        if piece.find(_LF, max(end - at, 0), size) >= 0:
            break
        at += size
    return False


def row_start(stream: IO[bytes], known: int, cut: int, dialect: Dialect, path: str, limit: int) -> int:
    """The same for one offset, `cut`, given an earlier one. This reads all between them, but only forward."""
    lines, inside = partial(_lines, stream, path, limit), False
    for offset, data in lines(known, cut):
        inside = Block(offset, data, dialect, inside).ends_inside
    return _next_row(lines, cut, dialect, limit) if inside else cut


def _lines(stream: IO[bytes], path: str, limit: int, start: int, end: int | None) -> LineBlocks:
    stream.seek(0)
    return LineBlocks(borrowed(stream), path, start, end, limit)


def _next_row(lines: Callable[[int, int | None], LineBlocks], cut: int, dialect: Dialect, limit: int) -> int:
    """After the row inside whose quotes the first line from `cut` starts."""
    near = cut + (4 << 10)
    for start, end in (cut, near), (near, near + limit):
        for offset, data in lines(start, end):
            if len(ends := Block(offset, data, dialect, inside=True).unquoted(_LF)):
                return offset + int(ends[0]) + 1
    return 1 << 61  # The quote is never closed, and the task that reaches it says where it opened.
