"""The members of zip and tar archives, in the order in which they are stored.

A member is named as a file in a folder with the archive's name. Nothing is unpacked to disk. A range of members is
one of indexes in a zip archive, and of their headers' offsets in a tar archive.
"""

import io
import posixpath
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

from fastmr.errors import Error, InputError
from fastmr.formats.listing import is_bookkeeping
from fastmr.formats.packed.content import Content, Decoder, damaged
from fastmr.formats.packed.feed import PIECE, Point

EVERY_MEMBER = range(1 << 62)
_MANY_MEMBERS, _FEW_GROUPS = 10_000, 32
"""Each task reads a zip archive's whole directory, so one with many members is divided into few groups."""


class Member(NamedTuple):
    path: str
    size: int
    place: int
    """What a range of members counts."""
    open: Callable[[], IO[bytes]]
    """In a tar archive, valid only until the next member is asked for."""
    open_as_gzip: Callable[[], IO[bytes]] | None
    """For a deflated member of a zip archive, which then can be shared among tasks as a gzip file is."""


class Archive:
    """Borrows `stream`."""

    def __init__(self, stream: IO[bytes], kind: str, path: str) -> None:
        self._source: Any = _Watched(stream)
        self._kind, self._path = kind, path

    def members(self, wanted: range = EVERY_MEMBER) -> Iterator[Member]:
        """The files, but for those that tools leave for themselves."""
        with self._explained(self._path):
            for member in self._zip(wanted) if self._kind == "zip" else self._tar(wanted):
                name = posixpath.normpath(f"/{member.path}").lstrip("/")
                if not any(map(is_bookkeeping, name.split("/"))):
                    path = f"{self._path}/{name}"
                    yield member._replace(path=path, open=partial(self._open, member.open, path))

    def groups(self, group_size: int, large_share: float) -> Iterator[tuple[range, int, bool]]:
        """Ranges that hold every member between them, each with its members' bytes: about `group_size`.

        A member that can be shared, and is more than `large_share` of them all, is a group alone and marked so.
        """
        members = [(member.place, member.size, bool(member.open_as_gzip)) for member in self.members()]
        total = sum(size for _, size, _ in members)
        if self._kind == "zip" and len(members) > _MANY_MEMBERS:
            group_size = max(group_size, total // _FEW_GROUPS)
        start, held, was_large = 0, None, False
        for place, size, shareable in members:
            large = shareable and size > max(total * large_share, group_size)
            if held is not None and (large or held + size > group_size):
                yield range(start, place), max(held, 1), was_large
                start, held = place, 0
            held, was_large = (held or 0) + size, large
        yield range(start, EVERY_MEMBER.stop), max(held or 0, 1), was_large

    def _zip(self, wanted: range) -> Iterator[Member]:
        from zipfile import ZIP_DEFLATED, ZipFile

        archive = ZipFile(self._source)
        if {"[Content_Types].xml", "mimetype"} & archive.NameToInfo.keys():
            raise InputError(f"{self._path} is a spreadsheet or another document in a zip archive. Save it as CSV.")
        for index, entry in enumerate(archive.infolist()[wanted.start : wanted.stop], wanted.start):
            if entry.flag_bits & 1:
                raise InputError(f"{self._path} is an encrypted zip archive. Unpack it first.")
            if entry.external_attr >> 28 == 0o12:
                raise self._link(entry.filename)
            if b"PK\1\2" in entry.comment:
                raise EOFError("an entry of its directory runs into the next")
            if entry.file_size or not entry.is_dir():
                as_gzip = partial(self._as_gzip, entry) if entry.compress_type == ZIP_DEFLATED else None
                yield Member(entry.filename, entry.file_size, index, partial(archive.open, entry), as_gzip)

    def _as_gzip(self, entry: Any) -> IO[bytes]:
        with self._explained(self._path):
            self._source.seek(entry.header_offset + 26)
            start = entry.header_offset + 30 + sum(struct.unpack("<HH", self._source.read(4)))
        trailer = struct.pack("<II", entry.CRC, entry.file_size % (1 << 32))
        return io.BufferedReader(_GzipView(self._source, start, entry.compress_size, trailer))

    def _tar(self, wanted: range) -> Iterator[Member]:
        """`tarfile` takes a damaged header, a missing end and the end of the first of several archives for the end."""
        from tarfile import TarFile

        place: int | None = wanted.start
        while place is not None:
            self._source.seek(place)
            archive: Any = TarFile(fileobj=self._source)
            while (entry := archive.next()) is not None:
                archive.members.clear()
                if place >= wanted.stop:
                    return
                if entry.isfile():
                    yield Member(entry.name, entry.size, place, partial(archive.extractfile, entry), None)
                elif not entry.isdir():
                    raise self._link(entry.name)
                place = archive.offset
            place = self._after_zeros(archive.offset)
            if place is not None and place >= wanted.stop:
                return

    def _after_zeros(self, end: int) -> int | None:
        """Where another tar archive starts, after the one whose members end at `end`."""
        self._source.seek(end)
        if self._source.read(512) != bytes(512):
            raise EOFError(f"at offset {end} there is neither a member nor the archive's end")
        while data := self._source.read(1 << 16):
            if rest := data.lstrip(b"\0"):
                return int(self._source.tell()) - len(rest)
        return None

    def _link(self, name: str) -> InputError:
        return InputError(f"{self._path} holds {name}, which is a link or a device. Unpack the archive first.")

    def _open(self, open_member: Callable[[], IO[bytes]], path: str) -> IO[bytes]:
        def pieces() -> Iterator[bytes]:
            with self._explained(path), open_member() as stream:
                while piece := stream.read(PIECE):
                    yield piece

        return io.BufferedReader(_MemberContent(pieces))

    @contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except (Error, MemoryError):
            raise
        except NotImplementedError as error:
            raise InputError(f"{path} cannot be read: {error}. Unpack the archive first.") from None
        except Exception as error:  # Damage comes as a dozen classes, OSError among them.
            raise self._source.failure or damaged(path, self._kind, error) from None


class _Watched:
    """Remembers why a stream failed, since `zipfile` reports that as damage."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self.failure: Exception | None = None
        self.seek, self.tell, self.seekable = stream.seek, stream.tell, stream.seekable

    def read(self, size: int = -1) -> bytes:
        try:
            return self._stream.read(size)
        except (OSError, Error) as error:
            self.failure = error
            raise


class _GzipView(Content):
    """Deflated bytes of `source` between gzip's header and `trailer`."""

    _HEADER = b"\x1f\x8b\x08" + bytes(7)

    def __init__(self, source: IO[bytes], start: int, size: int, trailer: bytes) -> None:
        self._source, self._start, self._size, self._trailer = source, start, size, trailer

    def _at(self, offset: int) -> memoryview:
        if (inside := offset - len(self._HEADER)) < 0:
            return memoryview(self._HEADER[offset:])
        if inside >= self._size:
            return memoryview(self._trailer[inside - self._size :])
        self._source.seek(self._start + inside)
        return memoryview(self._source.read(min(self._size - inside, PIECE)))


class _MemberContent(Content):
    def __init__(self, pieces: Callable[[], Iterator[bytes]]) -> None:
        self._pieces = pieces

    def _restarted(self) -> Decoder:
        return Decoder(self._pieces(), Point())
