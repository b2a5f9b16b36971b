"""Decodes xz from any block. Each member ends with an index of its blocks, of which `xz -T` writes many."""

import io
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from fastmr.formats.packed.feed import PIECE, Damage, Decoded, Feed, Point, decompress, varint

_LARGEST_INDEX = 16 << 20
_MOST_MEMBERS = 10_000


class Block(NamedTuple):
    header: bytes
    """Its member's, which names the kind of checksum."""
    position: int
    stored: int
    size: int


def blocks(source: IO[bytes]) -> list[Block]:
    """All the file's blocks, or none if its indexes cannot be used."""
    members: list[list[Block]] = []
    end = source.seek(0, io.SEEK_END)
    try:
        while end and len(members) < _MOST_MEMBERS:
            end, member = _member_before(source, end)
            members.append(member)
    except Damage:
        return []
    return [] if end else [block for member in reversed(members) for block in member]


def _member_before(source: IO[bytes], end: int) -> tuple[int, list[Block]]:
    footer = _read(source, end - 12, 12)
    if footer.endswith(bytes(4)):  # Padding.
        return end - 4, []
    size = 4 * (int.from_bytes(footer[4:8], "little") + 1)
    if footer[10:] != b"YZ" or size > _LARGEST_INDEX:
        raise Damage
    index = _read(source, end - 12 - size, size)
    if index[0] or zlib.crc32(index[:-4]).to_bytes(4, "little") != index[-4:]:
        raise Damage
    sizes, (count, at) = [], varint(index, 1)
    for _ in range(count):
        stored, at = varint(index, at)
        content, at = varint(index, at)
        sizes.append((stored + -stored % 4, content))
    start = end - 12 - size - sum(stored for stored, _ in sizes) - 12
    header, position, member = _read(source, start, 12), start + 12, []
    if not header.startswith(b"\xfd7zXZ\0" + footer[8:10]):
        raise Damage
    for stored, content in sizes:
        member.append(Block(header, position, stored, content))
        position += stored
    return start, member


def _read(source: IO[bytes], position: int, size: int) -> bytes:
    if position < 0:
        raise Damage
    source.seek(position)
    return source.read(size)


def points(index: list[Block]) -> Iterator[Point]:
    offset = 0
    for number, block in enumerate(index):
        yield Point(offset, block.position, number)
        offset += block.size


def decode(feed: Feed, start: Point, index: list[Block]) -> Decoded:
    from lzma import LZMADecompressor

    for block in index[start.state or 0 :]:
        decompressor, end, size = LZMADecompressor(), block.position + block.stored, 0
        feed.position, data = block.position, block.header
        while (piece := decompress(decompressor, data)) or feed.position < end:
            if piece:
                size += len(piece)
                yield piece
            wanted = decompressor.needs_input and feed.position < end
            data = bytes(feed.more(min(PIECE // 4, end - feed.position))) if wanted else b""
        if size != block.size:
            raise Damage("a block differs from the index")
