"""Decodes gzip with ISA-L, from the start of a member or of a deflate block inside one.

A block starts at any bit, and refers to the 32 KB of content before it. No library tells where, but a decoder that is
fed a few bytes at a time gives nothing while it reads a block's header. The header's first bit is then the one from
which a second decoder gives the same content as the first. A point carries the member's running checksum, so the
task that reaches the member's end checks all of it.
"""

import re
import zlib
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from fastmr.formats.packed.feed import PIECE, Damage, Decoded, Feed, Point, decompress

_WINDOW = 32 << 10
_SIP = 24
"""Most headers are over twice as long."""
_LONGEST_SEARCH = 256 << 10
_PROOF = 2 << 10
"""The compressed bytes over which two decoders must agree."""
_LONG_BLOCK = 112 << 10
_BGZF = re.compile(rb"\x1f\x8b\x08\x04.{6}\x06\0BC\x02\0(..)", re.DOTALL)


class _Inside(NamedTuple):
    bit: int
    window: bytes
    """Compressed."""
    checksum: int
    member_start: int
    """In the content."""


def measure_member(source: IO[bytes], position: int, most: int) -> tuple[int, int] | None:
    """The content's size and the stored size of a BGZF member, if there is one with up to `most` bytes of content."""
    source.seek(position)
    if not (found := _BGZF.match(source.read(18))):
        return None
    stored = int.from_bytes(found[1], "little") + 1
    source.seek(position + max(stored, 18) - 4)
    size = int.from_bytes(trailer := source.read(4), "little")
    return (size, stored) if len(trailer) == 4 and size <= most else None


def decode(feed: Feed, start: Point) -> Decoded:
    wanted = start.offset + feed.step
    while start.state or not (feed.position and feed.at_end()):
        member = _Member(feed, start)
        while not member.inflater.eof:
            # Far enough before the next multiple of the step for a block to start in between.
            lead = _LONG_BLOCK * (1 + member.offset // max(feed.position, 1))
            if feed.step and member.offset + lead + PIECE >= wanted and member.offset > start.offset:
                yield from member.until_point()
                wanted = ((member.offset + lead + PIECE) // feed.step + 1) * feed.step
            elif piece := member.inflate(feed.more() if member.inflater.needs_input else b""):
                yield piece
        member.finish()
        yield (start := Point(member.offset, feed.position))


class _Member:
    def __init__(self, feed: Feed, start: Point) -> None:
        from isal.isal_zlib import crc32

        self._feed, self._crc32, self.offset = feed, crc32, start.offset
        if start.state:
            bit, window, self._checksum, self._start = start.state
            self._recent = zlib.decompress(window)
            self.inflater = _inflater(bit, feed.exactly(1)[0], self._recent)
        else:
            _pass_header(feed)
            self._checksum, self._start, self._recent = 0, start.offset, b""
            self.inflater = _inflater()

    def inflate(self, data: bytes | memoryview, most: int = PIECE) -> bytes:
        piece = decompress(self.inflater, data, most)
        self.offset += len(piece)
        self._checksum = self._crc32(piece, self._checksum)
        self._recent = piece if len(piece) >= _WINDOW else self._recent[-_WINDOW:] + piece
        return piece

    def finish(self) -> None:
        self._feed.position -= len(self.inflater.unused_data)
        size = (self.offset - self._start) % (1 << 32)
        if self._feed.exactly(8) != self._checksum.to_bytes(4, "little") + size.to_bytes(4, "little"):
            raise Damage("its checksum is wrong")

    def until_point(self) -> Decoded:
        """Go on to the next block that has a long header, and give its point, a little late. May give none."""
        feed, limit = self._feed, self._feed.position + _LONGEST_SEARCH
        yield from self._all_of(b"")
        pieces: list[bytes] = []
        while not self.inflater.eof and feed.position < limit:
            sip, before = feed.more(_SIP), self.offset
            pieces += self._all_of(sip)
            if self.offset == before and len(sip) == _SIP and not self.inflater.eof:
                yield from _joined(pieces)
                yield from self._proven_point()
                return
            if self.offset - before == _SIP:  # Stored blocks have no long header, and are quick to decode again.
                limit -= 64 * _SIP
            if len(pieces) > 64:
                yield from _joined(pieces)
        yield from _joined(pieces)

    def _all_of(self, data: bytes | memoryview) -> Iterator[bytes]:
        """Everything that the data so far decodes to."""
        while not self.inflater.eof:
            piece, data = self.inflate(data, _WINDOW), b""
            if piece:
                yield piece
            if self.inflater.needs_input and len(piece) < _WINDOW:
                break

    def _proven_point(self) -> Decoded:
        """The latest sip gave nothing, so a header starts in it or in the one before."""
        feed, offset, window, checksum = self._feed, self.offset, self._recent[-_WINDOW:], self._checksum
        first, end = max(feed.position - 2 * _SIP - 8, 0), feed.position
        feed.position = first
        near = feed.exactly(end - first)
        after = bytes(feed.take(_PROOF))
        after += feed.take(_PROOF - len(after))
        pieces = list(self._all_of(after))
        yield from pieces
        expected, data, bits = b"".join(pieces), near + after, int.from_bytes(near, "little")
        for bit in range(8 * len(near) - 8) if len(expected) >= _PROOF // 2 else ():
            if bits >> bit + 1 & 3 == 2 and _gives(bit % 8, data[bit // 8 :], window, expected):
                yield Point(offset, first + bit // 8, _Inside(bit % 8, zlib.compress(window, 1), checksum, self._start))
                return


def _joined(pieces: list[bytes]) -> Iterator[bytes]:
    """Empties the list."""
    if pieces:
        yield b"".join(pieces)
        pieces.clear()


def _gives(bit: int, data: bytes, window: bytes, expected: bytes) -> bool:
    try:
        return decompress(_inflater(bit, data[0], window), data[1:], len(expected)) == expected
    except Damage:
        return False


def _inflater(bit: int = 0, byte: int | None = None, window: bytes = b"") -> Any:
    """A decoder of raw deflate that has been given `byte` from `bit` on.

    The bits below are replaced by the end of some empty blocks, so that later bytes keep their alignment.
    """
    from isal.igzip_lib import DECOMP_DEFLATE, IgzipDecompressor

    inflater = IgzipDecompressor(DECOMP_DEFLATE, zdict=window)
    if byte is not None:
        blocks, length = (_EMPTY_DYNAMIC, _EMPTY_DYNAMIC_BITS) if bit % 2 else (0, 0)
        while length % 8 != bit:
            blocks, length = blocks | _EMPTY_FIXED << length, length + 10
        decompress(inflater, (blocks | byte >> bit << length).to_bytes(length // 8 + 1, "little"))
    return inflater


def _packed(*fields: tuple[int, int]) -> tuple[int, int]:
    """(value, bits) pairs as one such pair, the first in the lowest bits."""
    value = length = 0
    for field, bits in fields:
        value, length = value | field << length, length + bits
    return value, length


_EMPTY_FIXED = 0b010
_EMPTY_DYNAMIC, _EMPTY_DYNAMIC_BITS = _packed(
    (0b100, 3),  # Not the last block, and with codes of its own:
    (0, 5),  # 257 for literals and lengths,
    (1, 5),  # 2 for distances,
    (15, 4),  # and 19 for the lengths of those, of which only "18" (many zeros) and "1" are used.
    *((int(symbol in (2, 17)), 3) for symbol in range(19)),
    (0, 1),  # Literal 0 has one bit,
    (1 | 127 << 1, 8),  # the next 138
    (1 | 106 << 1, 8),  # and 117 have none,
    (0, 3),  # and the end of the block and both distances have one.
    (1, 1),  # The block ends, after an odd number of bits.
)


def _pass_header(feed: Feed) -> None:
    header = feed.exactly(10)
    if header[:3] != b"\x1f\x8b\x08" or header[3] > 31:
        raise Damage("a member has no header")
    if header[3] & 4:
        feed.exactly(int.from_bytes(feed.exactly(2), "little"))
    for _ in range((header[3] & 24).bit_count()):  # A name and a comment.
        while (end := (data := bytes(feed.more(256))).find(0)) < 0:
            pass
        feed.position -= len(data) - end - 1
    feed.exactly(header[3] & 2)
