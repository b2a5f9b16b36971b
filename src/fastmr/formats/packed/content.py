"""Content that is produced in order, as a stream that can seek: forward by decoding, and far back by starting again."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from typing import IO, Any

from fastmr.errors import InputError
from fastmr.formats.packed.decoders import decode
from fastmr.formats.packed.feed import Damage, Feed, Point

_HISTORY = 2 << 20
"""Enough to read a header, and then read again from its start."""


def damaged(path: str, kind: str, reason: object) -> InputError:
    return InputError(f"{path} is cut short, damaged or not {kind} data ({reason}). Replace the file, or leave it out.")


class Decoder:
    """Pieces in progress, with the latest of them: the content from `start` to `end`."""

    def __init__(self, pieces: Iterator[bytes | Point], point: Point, feed: Feed | None = None) -> None:
        self._pieces, self.feed = pieces, feed
        self._held: list[bytes] = []
        self._offsets: list[int] = []
        self.point = point
        """The latest that was passed."""
        self.start = self.end = point.offset
        self.ended = False
        self.growth = 0.0
        """Bytes of content for each of the file's, as of when the decoder last needed more of those."""

    def advance(self) -> None:
        position = self.feed.position if self.feed else 0
        piece = next(self._pieces, None)
        if position and self.feed and self.feed.position > position:
            self.growth = self.end / position
        if piece is None:
            self.ended = True
        elif isinstance(piece, Point):
            self.point = piece
        else:
            if self.end - self.start > _HISTORY + _HISTORY // 4:
                old = bisect_right(self._offsets, self.end - _HISTORY) - 1
                self.start = self._offsets[old]
                del self._held[:old], self._offsets[:old]
            self._held.append(piece)
            self._offsets.append(self.end)
            self.end += len(piece)

    def at(self, offset: int) -> memoryview:
        """Some bytes from `offset` on, which is held."""
        index = bisect_right(self._offsets, offset) - 1
        return memoryview(self._held[index])[offset - self._offsets[index] :]


class Content(io.RawIOBase):
    """A subclass defines `_restarted`."""

    position = 0
    size = 0
    """How far the content is known to reach."""
    _growth, _ended = 0.0, False
    _decoder: Decoder | None = None

    def _restarted(self) -> Decoder:
        raise NotImplementedError

    def _decoder_for(self, offset: int) -> Decoder:
        """A decoder that has not gone past `offset`."""
        return self._decoder if self._decoder and self._decoder.start <= offset else self._restarted()

    def _advance(self, decoder: Decoder) -> None:
        decoder.advance()

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the end of this content is not known")
        self.position = offset + self.position * whence
        return self.position

    def readinto(self, buffer: Any) -> int:
        data = self._at(self.position)[: len(buffer)]
        memoryview(buffer).cast("B")[: len(data)] = data
        self.position += len(data)
        return len(data)

    def _at(self, offset: int) -> memoryview:
        """Some bytes from `offset` on. None are left only at the end."""
        decoder = self._decoder
        if decoder is None or not decoder.start <= offset <= decoder.end:
            decoder = self._decoder_for(offset)
        self._decoder = None  # If this fails, its pieces would next seem to have ended.
        while offset >= decoder.end and not decoder.ended:
            self._advance(decoder)
        self._decoder, self.size = decoder, max(self.size, decoder.end)
        self._growth, self._ended = decoder.growth, decoder.ended
        return decoder.at(offset) if offset < decoder.end else memoryview(b"")

    def close(self) -> None:
        self._decoder = None
        super().close()


class Decompressed(Content):
    """The content of a compressed file. Owns `source`."""

    def __init__(self, source: IO[bytes], codec: str, path: str, layer: int = 0) -> None:
        self.source, self.codec, self.path = source, codec, path
        self.layer = layer
        """How many other codecs `source` has been through."""

    def _restarted(self) -> Decoder:
        return self._decoder_from(Point())

    def _decoder_from(self, point: Point, step: int = 0) -> Decoder:
        feed = Feed(self.source, point.position, step)
        return Decoder(decode(self.codec, feed, point), point, feed)

    def expected_size(self, stored: int) -> float:
        """Of the content of a file with `stored` bytes, going by what has been decoded. 0 if that is too little."""
        return self.size if self._ended else self._growth * stored

    def detach(self) -> IO[bytes]:
        """Give up the source."""
        source, self.source, self._decoder = self.source, io.BytesIO(), None
        return source

    def measure(self, size: int) -> tuple[int, int]:
        """Decode at least `size` bytes if there are as many. Returns how many, and about how many of the file's."""
        self._at(size)
        assert self._decoder and self._decoder.feed
        return self._decoder.end, self._decoder.feed.position

    def _at(self, offset: int) -> memoryview:
        try:
            return super()._at(offset)
        except Damage as error:
            raise damaged(self.path, self.codec, error) from None

    def close(self) -> None:
        self.source.close()
        super().close()
