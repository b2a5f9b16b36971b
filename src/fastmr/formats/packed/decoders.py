"""Each codec's decoder, which reads every member of a concatenated file, and its way to skip without decoding."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO, Any

from fastmr.formats.packed import bzip2, gzip, xz, zstd
from fastmr.formats.packed.feed import Damage, Decoded, Feed, Point, drain, varint

_LARGEST_SNAPPY_CHUNK = 64 << 20


def decode(codec: str, feed: Feed, start: Point) -> Decoded:
    """The content from `start`, where `feed` stands."""
    if codec == "gzip":
        return gzip.decode(feed, start)
    if codec == "snappy":
        return _hadoop_snappy(feed, start)
    if codec == "bzip2" and feed.step:
        return bzip2.decode(feed, start)
    if codec == "xz" and feed.step and (index := xz.blocks(feed.source)):
        return xz.decode(feed, start, index)
    return _members(_decompressor(codec), feed, start)


def hop(codec: str, source: IO[bytes], start: Point, offset: int) -> Point:
    """The last point up to `offset` that the sizes stated in the file lead to from `start`."""
    if codec == "xz":
        return [start, *(point for point in xz.points(xz.blocks(source)) if point.offset <= offset)][-1]
    measure = {"gzip": gzip.measure_member, "zstd": zstd.measure_frame}.get(codec)
    with suppress(Damage):  # The task that decodes it will say so.
        while measure and start.state is None and (member := measure(source, start.position, offset - start.offset)):
            start = Point(start.offset + member[0], start.position + member[1])
    return start


def _members(start_member: Callable[[], Any], feed: Feed, start: Point) -> Decoded:
    offset = start.offset
    while not (feed.position and feed.at_end()):
        for piece in drain(start_member(), feed):
            offset += len(piece)
            yield piece
        yield Point(offset, feed.position)


def _decompressor(codec: str) -> Callable[[], Any]:
    if codec == "zlib":
        from isal.igzip_lib import DECOMP_ZLIB, IgzipDecompressor

        return partial(IgzipDecompressor, DECOMP_ZLIB)
    if codec == "bzip2":
        from bz2 import BZ2Decompressor

        return BZ2Decompressor
    if codec == "xz":
        from lzma import LZMADecompressor

        return LZMADecompressor
    if codec == "lz4":
        from lz4.frame import LZ4FrameDecompressor

        return LZ4FrameDecompressor  # type: ignore[no-any-return]
    return zstd.decompressor


def _hadoop_snappy(feed: Feed, start: Point) -> Decoded:
    """Blocks, each its size and then chunks of raw Snappy, each after its stored size."""
    import pyarrow as pa

    offset = start.offset
    while not feed.at_end(padded=False):
        end = offset + int.from_bytes(feed.exactly(4))
        while offset < end:
            chunk = feed.exactly(min(int.from_bytes(feed.exactly(4)), _LARGEST_SNAPPY_CHUNK))
            size = varint(chunk)[0]
            if not 0 < size <= min(end - offset, _LARGEST_SNAPPY_CHUNK):
                raise Damage("it is not in Hadoop's blocks")
            try:
                piece = pa.decompress(chunk, size, "snappy", asbytes=True)
            except (OSError, ValueError) as error:
                raise Damage(str(error)) from None
            offset += size
            yield piece
        yield Point(offset, feed.position)
