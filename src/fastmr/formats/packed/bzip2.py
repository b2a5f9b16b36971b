"""Decodes bzip2 a block at a time, in several threads, from any block.

A block starts at any bit, with a mark of 48 bits, and depends on no other. So each is cut out and decoded as a file of
its own. The mark can also occur by chance inside a block, whose first part then fails and is tried with the second.
No thread outlives a step of `decode`.
"""

import os
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from fastmr.formats.packed.feed import PIECE, Damage, Decoded, Feed, Point, decompress

_BLOCK, _END = 0x314159265359, 0x177245385090
_LONGEST = 4 << 20
"""Of what lies between two marks."""
_AT_ONCE = 2 << 20
"""The content of a block that a thread decodes. Only long runs of one byte give more."""
_USUAL_BLOCK = 900_000
_MOST_THREADS = 16
_HEADER = re.compile(rb"BZh[1-9]")


class _Stretch(NamedTuple):
    """The bits from one mark to the next."""

    start: int
    length: int
    bits: int
    last: bool

    def field(self, start: int, length: int) -> int:
        if start + length > self.length:
            raise Damage("it ends in the middle of the data")
        return self.bits >> self.length - start - length & (1 << length) - 1

    def joined(self, other: "_Stretch") -> "_Stretch":
        return _Stretch(self.start, self.length + other.length, self.bits << other.length | other.bits, other.last)


def decode(feed: Feed, start: Point) -> Decoded:
    if not start.state and not _HEADER.match(feed.exactly(4)):
        raise Damage("it has no header")
    offset, (bit, checksum) = start.offset, start.state or (0, 0)
    # A task stops just after a multiple of the step, and what is decoded beyond that is wasted.
    results = _started(_stretches(feed, 8 * feed.position + bit), lambda: 1 + -offset % feed.step // _USUAL_BLOCK)
    for stretch, result in results:
        if stretch.field(0, 48) == _END:
            _check_end(stretch, checksum)
            checksum = 0
            continue
        if result is None and (following := next(results, None)):
            result = _start(stretch := stretch.joined(following[0]))
        if result is None or stretch.last:
            raise Damage("a block cannot be decoded")
        yield Point(offset, stretch.start // 8, (stretch.start % 8, checksum))
        decompressor, piece = result
        while piece:
            offset += len(piece)
            yield piece
            piece = b"" if decompressor.eof else decompress(decompressor, b"")
        if not decompressor.eof:
            raise Damage("a block cannot be decoded")
        checksum = (checksum << 1 | checksum >> 31) & 0xFFFFFFFF ^ stretch.field(48, 32)


def _check_end(stretch: _Stretch, checksum: int) -> None:
    """A member's end has the checksum of its blocks' checksums, and then comes another's header or nothing."""
    if stretch.field(48, 32) != checksum:
        raise Damage("its checksum is wrong")
    size = (stretch.length - 80) // 8
    rest = (stretch.bits & (1 << 8 * size) - 1).to_bytes(size).lstrip(b"\0")
    if rest if stretch.last else not _HEADER.fullmatch(rest):
        raise Damage("a member has no header")


def _started(
    stretches: Iterator[_Stretch], wanted: Callable[[], int]
) -> Iterator[tuple[_Stretch, tuple[Any, bytes] | None]]:
    from concurrent.futures import ThreadPoolExecutor

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, _MOST_THREADS)
    while batch := list(islice(stretches, min(2 * threads, wanted()))):
        with ThreadPoolExecutor(threads) as pool:
            results = list(pool.map(_start, batch))
        yield from zip(batch, results, strict=True)


def _start(stretch: _Stretch) -> tuple[Any, bytes] | None:
    """A decompressor for the block and its first content, or None if this is no whole block."""
    from bz2 import BZ2Decompressor

    try:
        if stretch.field(0, 48) != _BLOCK:
            return None
        length = stretch.length + 80
        bits = (stretch.bits << 80 | _END << 32 | stretch.field(48, 32)) << -length % 8
        decompressor = BZ2Decompressor()
        piece = decompress(decompressor, b"BZh9" + bits.to_bytes(-(-length // 8)), _AT_ONCE)
    except Damage:
        return None
    return (decompressor, piece) if decompressor.eof or len(piece) == _AT_ONCE else None


def _stretches(feed: Feed, start: int) -> Iterator[_Stretch]:
    """All the file's bits from `start`, which is in the byte where `feed` stands."""
    data = b""
    while True:
        more = feed.take(PIECE)
        searched, data = max(len(data) - 6, 0), data + more
        base = 8 * (feed.position - len(data))
        for end in sorted(base + bit for bit in _marks(data, searched)):
            if end > start:
                yield _cut(data, base, start, end, last=False)
                start = end
        if not more:
            yield _cut(data, base, start, 8 * feed.position, last=True)
            return
        if len(data := data[(start - base) // 8 :]) > _LONGEST:
            raise Damage("a block has no end")


def _cut(data: bytes, base: int, start: int, end: int, last: bool) -> _Stretch:
    bits = int.from_bytes(data[(start - base) // 8 : -((base - end) // 8)]) >> -end % 8
    return _Stretch(start, end - start, bits & (1 << end - start) - 1, last)


def _marks(data: bytes, start: int) -> Iterator[int]:
    """The bits at which a mark starts. Whatever its shift, five of its bytes are whole."""
    for mark in (_BLOCK, _END):
        for shift in range(8):
            middle, at = (mark << 8 - shift).to_bytes(7)[1:6], start
            while (at := data.find(middle, at + 1)) > 0:
                around = data[at - 1 : at + 6]
                if len(around) == 7 and int.from_bytes(around) >> 8 - shift & (1 << 48) - 1 == mark:
                    yield 8 * (at - 1) + shift
