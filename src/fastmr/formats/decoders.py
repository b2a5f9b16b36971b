"""Decodes each codec as a stream of pieces of bounded size, with every member of a concatenated file.

Data that cannot be decoded raises `Damage`. An error in reading the file passes through as it is, since the file may
be sound and another attempt may succeed.
"""

from collections.abc import Callable, Iterator
from typing import IO, Any

from fastmr.formats.streams import zstd_module

PIECE = 256 << 10
_LARGEST_SNAPPY_CHUNK = 64 << 20


class Damage(Exception):
    """The bytes are not what the codec writes."""


class Feed:
    """A compressed file's bytes from `position` on."""

    def __init__(self, source: IO[bytes], position: int = 0) -> None:
        self.source, self.position = source, position
        self._held, self._held_from = memoryview(b""), 0

    def take(self, most: int = PIECE // 4) -> memoryview:
        """Empty only at the end."""
        if not 0 <= self.position - self._held_from < len(self._held):
            self.source.seek(self.position)
            self._held, self._held_from = memoryview(self.source.read(PIECE)), self.position
        start = self.position - self._held_from
        data = self._held[start : start + most]
        self.position += len(data)
        return data

    def more(self, most: int = PIECE // 4) -> memoryview:
        if not (data := self.take(most)):
            raise Damage("it ends in the middle of the data")
        return data

    def exactly(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            data += self.more(size - len(data))
        return bytes(data)

    def at_end(self, padded: bool) -> bool:
        """Whether nothing is left. With `padded`, zeros are passed first."""
        while data := self.take(512):
            if rest := bytes(data).lstrip(b"\0") if padded else data:
                self.position -= len(rest)
                return False
        return True


def decode(codec: str, feed: Feed) -> Iterator[bytes]:
    """The content, in pieces that are not empty."""
    if codec == "snappy":
        yield from _hadoop_snappy(feed)
        return
    start_member = _decompressor(codec)
    while True:
        yield from drain(start_member(), feed)
        if feed.at_end(padded=True):
            return


def drain(decompressor: Any, feed: Feed) -> Iterator[bytes]:
    """Run a decompressor like those of `bz2` and `lzma` to its end, and leave `feed` just after that."""
    while not decompressor.eof:
        if piece := step(decompressor, feed.more() if decompressor.needs_input else b""):
            yield piece
    feed.position -= len(decompressor.unused_data or b"")


def step(decompressor: Any, data: bytes | memoryview, most: int = PIECE) -> bytes:
    try:
        return decompressor.decompress(data, most)  # type: ignore[no-any-return]
    except MemoryError:
        raise
    except Exception as error:  # Each library has a class of its own, and bz2 uses OSError.
        raise Damage(str(error)) from None


def _decompressor(codec: str) -> Callable[[], Any]:
    if codec in ("gzip", "zlib"):
        from isal import igzip_lib

        return lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP if codec == "gzip" else igzip_lib.DECOMP_ZLIB)
    if codec == "bzip2":
        from bz2 import BZ2Decompressor

        return BZ2Decompressor
    if codec == "xz":
        from lzma import LZMADecompressor

        return LZMADecompressor
    if codec == "lz4":
        from lz4.frame import LZ4FrameDecompressor

        return LZ4FrameDecompressor  # type: ignore[no-any-return]
    zstd = zstd_module()
    window = zstd.DecompressionParameter.window_log_max
    return lambda: zstd.ZstdDecompressor(options={window: window.bounds()[1]})


def _hadoop_snappy(feed: Feed) -> Iterator[bytes]:
    """Blocks, each its size and then chunks of raw Snappy, each after its stored size."""
    from pyarrow import decompress

    while not feed.at_end(padded=False):
        left = int.from_bytes(feed.exactly(4))
        while left:
            stored, size = int.from_bytes(feed.exactly(4)), 0
            chunk = feed.exactly(min(stored, _LARGEST_SNAPPY_CHUNK))
            for index, byte in enumerate(chunk[:5]):
                size |= (byte & 127) << 7 * index
                if byte < 128:
                    break
            if not 0 < size <= min(left, _LARGEST_SNAPPY_CHUNK):
                raise Damage("it is not in Hadoop's blocks")
            try:
                piece = decompress(chunk, size, "snappy", asbytes=True)
            except (OSError, ValueError) as error:
                raise Damage(str(error)) from None
            left -= size
            yield piece
