"""Finds where CSV rows start, exactly, although a quoted field may hold line ends.

Whether a byte is inside quotes follows from the runs of quote characters before it:

    a run of even length                       changes nothing
    an odd run after a delimiter or line end   flips the state: it opens a field, or closes one
    any other odd run                          leaves the state outside: it closes a field, or is plain text (5" nails)

So the state at any line is known from the last run of the third kind, and planning seldom reads far to place a split.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmr._native.lines import LineBlocks
from fastmr.errors import InputError
from fastmr.formats.streams import borrowed

Positions = NDArray[np.intp]
_LF, _CR = b"\n\r"


class Dialect(NamedTuple):
    delimiter: str
    quote: str | None


class Block:
    """Whole lines of a file, from `offset`, and where quoted fields lie in them."""

    def __init__(self, offset: int, data: bytes, dialect: Dialect, inside: bool = False) -> None:
        if offset == 0 and data.startswith(BOM_UTF8):
            offset, data = len(BOM_UTF8), data[len(BOM_UTF8) :]
        self.offset, self.data = offset, data
        self.bytes = np.frombuffer(data, np.uint8)
        self.settled = False
        """Whether `ends_inside` would be the same whatever the state at the start."""
        self.misquoted: Positions = np.empty(0, np.intp)
        """Closing quotes that text follows."""
        self._runs: Positions = np.empty(0, np.intp)
        self._inside = np.array([inside])
        """The state before the first run, then after each."""
        if dialect.quote and dialect.quote.encode() in data:
            self._follow_quotes(dialect, inside)
        self.ends_inside = bool(self._inside[-1])

    def _follow_quotes(self, dialect: Dialect, inside: bool) -> None:
        padded = np.frombuffer(b"\n" + self.data + b"\n", np.uint8)
        quotes = padded == ord(dialect.quote or "")
        edges = np.flatnonzero(quotes[1:] != quotes[:-1])
        starts, ends = edges[::2], edges[1::2]
        separates = np.zeros(256, bool)
        separates[[_LF, _CR, ord(dialect.delimiter)]] = True
        odd, field_start = ((ends - starts) & 1).astype(bool), separates[padded[starts]]
        resets = odd & ~field_start
        flips = np.cumsum(odd & field_start) + inside
        after = ((flips - np.maximum.accumulate(flips * resets)) & 1).astype(bool)
        self._runs, self._inside = starts, np.concatenate(([inside], after))
        closes = ~after & (self._inside[:-1] | field_start)
        self.misquoted = starts[closes & ~separates[padded[ends + 1]]]
        self.settled = bool(resets.any())

    def unquoted(self, character: int) -> Positions:
        """Where `character` stands outside quotes."""
        return self._outside(np.flatnonzero(self.bytes == character))

    def _outside(self, positions: Positions) -> Positions:
        return np.compress(~self._inside[np.searchsorted(self._runs, positions)], positions)

    def rows(self) -> tuple[Positions, Positions]:
        """Where each row starts and ends, without its LF, CRLF or CR. Empty rows count."""
        if b"\r" not in self.data:
            ends = self.unquoted(_LF)
            starts = ends + 1
        else:
            returns, feeds = self.bytes == _CR, self.bytes == _LF
            pairs = np.append(returns[:-1] & feeds[1:], False)
            ends = self._outside(np.flatnonzero(returns | (feeds & ~np.roll(pairs, 1))))
            starts = ends + 1 + pairs[ends]
        starts, ends = np.append(0, starts), np.append(ends, len(self.data))
        return (starts[:-1], ends[:-1]) if starts[-1] == len(self.data) else (starts, ends)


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
        cut = int(block.unquoted(_LF).max(initial=-1)) + 1 if block.ends_inside else len(block.data)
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

    def lines(start: int, end: int | None) -> LineBlocks:
        stream.seek(0)
        return LineBlocks(borrowed(stream), path, start, end, limit)

    def inside_at(known: int, end: int) -> bool:
        inside, window = False, 1 << 14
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

    def next_row(start: int) -> int:
        for offset, data in lines(start, None):
            if len(ends := Block(offset, data, dialect, inside=True).unquoted(_LF)):
                return offset + int(ends[0]) + 1
            if offset - start > limit:
                break
        return size  # The quote is never closed, and the task that reaches it says where it opened.

    known = 0
    while known < size:
        yield known
        cut = known + step
        known = next_row(cut) if cut < size and inside_at(known, cut) else cut
