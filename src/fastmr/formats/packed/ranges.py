"""Shares one compressed file among tasks, each of which reads a range of its content.

The ranges are those of the plain file, so offsets, order and retries are exact however a task gets to its range. It
starts from the nearest of: a point that the sizes stated in the file lead to, one that a task on its host has noted,
and the decoder that its slot's last task left.

Where points are found only by decoding, tasks take turns. Each decodes its range ahead, notes the point at the end,
and maps while the next one decodes. So a host decodes the file once. With no points at all, each slot does.
"""

import io
from typing import IO, Any, NamedTuple

from fastmr.formats import hooks
from fastmr.formats.base import Rows
from fastmr.formats.packed import gzip, xz, zstd
from fastmr.formats.packed.content import Decoder, Decompressed
from fastmr.formats.packed.decoders import hop
from fastmr.formats.packed.feed import Point
from fastmr.formats.packed.notes import Notes
from fastmr.formats.streams import borrowed

_FOUND_BY_DECODING = ("gzip", "bzip2", "snappy")
_FAR = 1 << 62
_SAMPLE = 2 << 20
_MOST_EXPANSION = 100
_LARGEST_WINDOW = _LARGEST_MEMBER = 128 << 20
_left: dict[str, Decoder] = {}
"""The decoder that this process used last, by file and version."""


class Outlook(NamedTuple):
    size: int
    """Of the content: exact, or more likely too large than too small."""
    least_share: float
    """The share of the input above which dividing the file gains more than it costs."""


def outlook(content: Decompressed, stored: int) -> Outlook:
    """What the first megabytes, and the sizes that the file states, tell of it."""
    source, codec = content.source, content.codec
    if codec == "xz" and (index := xz.blocks(source)):
        size = sum(block.size for block in index)
        return Outlook(size, 0 if 2 * max(block.size for block in index) <= size else 1 / 2)
    wanted = 890_000 if codec == "bzip2" else _SAMPLE  # Nearly all of its first block, which is slow to decode.
    sample, used = content.measure(wanted)
    if sample < wanted:
        return Outlook(sample, 1 / 5)
    size = stored * min(max(round(4 * sample / used), 4), 4 * _MOST_EXPANSION) // 4
    stated = None
    if hop(codec, source, Point(), min(size // 2, _LARGEST_MEMBER)).offset or codec == "bzip2":
        return Outlook(size + size // 8, 0)
    if codec == "gzip" and size < 1 << 31:
        source.seek(stored - 4)  # The last member's size, modulo 4 GB.
        stated = int.from_bytes(source.read(4), "little")
    elif codec == "zstd":
        source.seek(0)
        _, stated, window = zstd.frame_header(source.read(18)) or (0, None, 0)
        if window > _LARGEST_WINDOW:  # Every slot would hold one.
            return Outlook(size, 1)
    size = stated if stated and stated > size // 2 else size + size // 4
    return Outlook(min(size, stored * _MOST_EXPANSION), 1 / 5 if codec in _FOUND_BY_DECODING else 1 / 2)


class Range(Decompressed):
    """The content of a file, for the task that reads one of its ranges. They start at the multiples of `step`."""

    def __init__(self, whole: Decompressed, version: object, step: int) -> None:
        """Takes over the source of `whole`."""
        super().__init__(whole.detach(), whole.codec, whole.path)
        self._subject, self._step = f"{self.path} {version} {step}", step
        self._notes = Notes(self._subject)
        self._ahead: IO[bytes] = io.BytesIO()
        self._ahead_from = self._ahead_to = 0
        self._decoder = _left.pop(self._subject, None)
        _left.clear()
        if self._decoder and self._decoder.feed:
            self._decoder.feed.source = self.source

    def prepare(self, start: int, last: bool, rows: Rows | None) -> tuple[int, int | None]:
        """Get ready to read the range from `start`, and return where its records start and end."""
        end = start + self._step
        in_turn = self.codec in _FOUND_BY_DECODING and (rows or not gzip.measure_member(self.source, 0, _FAR))
        if not in_turn and not rows:
            return start, None if last else end

        def noted(offset: int) -> bool:
            """Whether a task can start there without decoding an earlier range."""
            notes = self._notes
            return notes.latest(rows.kind if rows else "passed", _FAR) >= offset or notes.latest("end", offset) >= 0

        with self._notes.turn(needless=lambda: not in_turn or noted(start if last else end)):
            first = self._row_start(start, rows)
            if not last and not noted(end):
                self._read_ahead(max(start - 1, 0), end)
            edges = first, None if last else self._row_start(end, rows)
        self.seek(0)
        return edges

    def _row_start(self, cut: int, rows: Rows | None) -> int:
        if not rows:
            return cut
        known, found = self._notes.value(rows.kind, cut, (0, 0))
        for offset in range(known + self._step, cut + 1, self._step):
            if found < offset:
                found = rows.find(borrowed(self), found, offset)
            self._notes.add(rows.kind, offset, (offset, found))
        return int(found)

    def _read_ahead(self, start: int, end: int) -> None:
        if self._step > hooks.memory.get() // 4:
            self._ahead = hooks.temporary_file()
        offset = start
        while offset < end and (data := self._at(offset)):
            offset += self._ahead.write(data)
        self._ahead_from, self._ahead_to = start, offset

    def readinto(self, buffer: Any) -> int:
        if not self._ahead_from <= self.position < self._ahead_to:
            return super().readinto(buffer)
        self._ahead.seek(self.position - self._ahead_from)
        size: int = self._ahead.readinto(buffer)  # type: ignore[attr-defined]
        self.position += size
        return size

    def _decoder_for(self, offset: int) -> Decoder:
        if (size := self._notes.latest("end", offset)) >= 0:
            return Decoder(iter(()), Point(size))
        point = hop(self.codec, self.source, self._notes.value("point", offset, Point()), offset)
        if point.offset:
            self._notes.add("point", point.offset, point)
        if self._decoder and self._decoder.start <= offset and self._decoder.end >= point.offset:
            return self._decoder
        return self._decoder_from(point, self._step)

    def _advance(self, decoder: Decoder) -> None:
        before = decoder.end
        decoder.advance()
        if decoder.ended:
            self._notes.add("end", decoder.end, None)
        elif (boundary := decoder.end // self._step * self._step) > before:
            self._notes.add("point", decoder.point.offset, decoder.point)
            self._notes.add("passed", boundary, None)

    def close(self) -> None:
        if self._decoder and not self._decoder.ended:
            _left[self._subject] = self._decoder
        self._ahead.close()
        self._notes.close()
        super().close()
