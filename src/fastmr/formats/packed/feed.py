"""What the decoders share: the compressed bytes, the places where decoding can start, and damage.

Data that cannot be decoded raises `Damage`. An error in reading the file passes through as it is, since the file may
be sound and another attempt may succeed.
"""

from collections.abc import Iterator
from typing import IO, Any, NamedTuple

PIECE = 256 << 10


class Damage(Exception):
    """The bytes are not what the codec writes."""


class Point(NamedTuple):
    """A place from which a file can be decoded without what comes before."""

    offset: int = 0
    """In the content."""
    position: int = 0
    """In the file."""
    state: Any = None
    """What the codec needs in the middle of a member. None at the start of one, and at the end of the file."""


Decoded = Iterator[bytes | Point]
"""Content in pieces of bounded size, and between them the points that are passed."""


class Feed:
    """A compressed file's bytes from `position` on. `source` may be exchanged for another stream of the file."""

    def __init__(self, source: IO[bytes], position: int = 0, step: int = 0) -> None:
        self.source, self.position = source, position
        self.step = step
        """If not 0, reading will start near the multiples of this in the content, so points are worth some work."""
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

    def at_end(self, padded: bool = True) -> bool:
        """Whether nothing is left. With `padded`, zeros are passed first."""
        while data := self.take(512):
            if rest := bytes(data).lstrip(b"\0") if padded else data:
                self.position -= len(rest)
                return False
        return True


def drain(decompressor: Any, feed: Feed) -> Iterator[bytes]:
    """Run a decompressor like those of `bz2` and `lzma` to its end, and leave `feed` just after that."""
    while not decompressor.eof:
        if piece := decompress(decompressor, feed.more() if decompressor.needs_input else b""):
            yield piece
    feed.position -= len(decompressor.unused_data or b"")


def decompress(decompressor: Any, data: bytes | memoryview, most: int = PIECE) -> bytes:
    try:
        return decompressor.decompress(data, most)  # type: ignore[no-any-return]
    except MemoryError:
        raise
    except Exception as error:  # Each library has a class of its own, and bz2 uses OSError.
        raise Damage(str(error)) from None


def varint(data: bytes, start: int = 0) -> tuple[int, int]:
    """The number at `start`, seven bits to a byte and the lowest first, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + 9]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, start + index + 1
    raise Damage("a number has no end")
