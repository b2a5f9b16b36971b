"""What all file formats share: the listing, its splits, and opening a split as what its file turns out to be.

The listing stays in the process that made it, and tasks learn of their files from their splits. Planning looks inside
few files, so a task may find that its range of bytes is part of a compressed file or an archive. The file's first
split then stands for all of it, and the others are empty.
"""

import io
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from fastmr.errors import InputError, UnreadableInput, UsageError
from fastmr.formats import signatures
from fastmr.formats.base import Input, Split
from fastmr.formats.listing import FileInfo, list_files
from fastmr.formats.local import Version, open_file, status_of
from fastmr.formats.signatures import archive_of, codec_of
from fastmr.formats.stores import Store, explained, is_url, public_name, store_for

if TYPE_CHECKING:
    from fastmr.formats.archives import Member

__all__ = ["FileInfo", "FileInput", "list_files", "open_file"]

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

MAX_RECORD_SIZE = 256 << 20
_EXPANSION = 4
"""How much larger than a compressed file its content is taken to be."""
WHOLE = "whole"
"""The `detail` of a split that is a whole file, whose size is an estimate."""
_WINDOW = 8 << 10
_ONE_READ = 128 << 10
_MOST_LAYERS = 4
_ENOUGH_FILES = 64
"""A packed file with less than this share of the input is one task: the other files keep the slots busy."""
_UNSENT = ("_listing", "_listed_at", "_as_v1", "_member", "_opened", "_decompressed")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value`, which the user gave for the option `name`, if it is valid."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return value


class FileSplit(Split):
    """A split that knows which version of its file was planned for."""

    version: Version | None = None
    alone = False
    """Whether it is the file's only split."""
    by_name = False
    """Whether the file is taken for what its suffix says, and never for an archive, as in release 0.1."""


class FileInput(Input):
    """An input made of files. A subclass defines `read`, and may refine `_split_file`."""

    _unit = 1
    """Splits start at multiples of this."""
    _unpacks = False
    """Whether the format reads through `_open`, and so reads compressed files and archives."""
    _listing: list[FileInfo] | None = None
    _listed_at = 0
    _as_v1 = False
    _member: "Member | None" = None
    """The member of an archive that is being read."""
    _opened: tuple[str, IO[bytes], bytes] | None = None
    """The content that `_parts` looked into and its head, for `_open` to take over."""
    _decompressed: Any = None
    """The content that was opened last, if it was compressed."""

    def __init__(self, paths: Paths, filesystem: Any = None) -> None:
        if hasattr(paths, "_input"):  # An earlier Result.
            paths, filesystem = paths.files, getattr(paths, "_filesystem", None)  # type: ignore[union-attr]
        several = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        given: list[Any] = list(paths) if several else [paths]  # type: ignore[arg-type]
        for path in given:
            if not isinstance(path, str | bytes | os.PathLike) or not path:
                raise UsageError(f"{type(self).__name__} takes a path, folder, glob or a list of them, not {path!r}.")
        self._patterns = [os.fsdecode(path) for path in given]
        self._filesystem = filesystem

    def __repr__(self) -> str:
        return f"{type(self).__name__}({[public_name(pattern) for pattern in self._patterns]})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _UNSENT}

    def _list(self) -> list[FileInfo]:
        if self._listing is None:
            self._listed_at = time.time_ns()
            self._listing = list_files(self._patterns, filesystem=self._filesystem)
        return self._listing

    def _use(self, listing: Iterable[FileInfo]) -> None:
        self._listing, self._listed_at = sorted(listing), self._listed_at or time.time_ns()

    def _split_as_v1(self) -> None:
        """Split and read as release 0.1 did, so that a run which it left unfinished can go on."""
        self._as_v1 = True

    def _size(self) -> int:
        return sum(map(self._content_size, self._list()))

    def _content_size(self, file: FileInfo) -> int:
        return file.size * _EXPANSION if self._named_codec(file.path, self._as_v1) else file.size

    @staticmethod
    def _named_codec(path: str, as_v1: bool) -> str | None:
        return signatures.CODEC_NAMES.get(os.path.splitext(path)[1][1:].lower()) if as_v1 else codec_of(path)

    def splits(self, split_size: int) -> Iterator[Split]:
        total = self._size()
        for file in self._list():
            yield from self._versioned(file, self._plan(file, split_size, self._content_size(file) / max(total, 1)))

    def _plan(self, file: FileInfo, split_size: int, share: float) -> Iterable[Split]:
        """The splits of a file that is this share of the input."""
        size = self._content_size(file)
        whole = [Split(file.path, 0, max(size, 1), WHOLE)]
        packed = self._named_codec(file.path, self._as_v1) or (not self._as_v1 and archive_of(file.path))
        if not self._as_v1 and size > split_size and share > 1 / _ENOUGH_FILES and self._reachable(file.path):
            with explained(f"{file.path} cannot be read"), suppress(UnreadableInput):
                stream, head = self._content(Split(file.path))
                with stream:
                    kind = self._archive(head, file.path)
                    if kind and not self._decompressed:
                        from fastmr.formats.archives import Archive

                        groups = Archive(stream, kind, file.path).groups(split_size)
                        return [Split(file.path, members.start, size, members) for members, size in groups]
                    packed = packed or self._decompressed
        return self._split_file(file, split_size) if not packed and self._splittable(file.path) else whole

    def _versioned(self, file: FileInfo, splits: Iterable[Split]) -> list[FileSplit]:
        """All of a file's splits, able to tell if it changes."""
        marked = [FileSplit(*split) for split in splits]
        version = Version(file.size, file.modified, self._listed_at)
        if len(marked) > 1 and not self._in_store(file.path):
            with suppress(UnreadableInput), open_file(file.path) as stream:
                version = version.examined(stream)
        for split in marked:
            split.version, split.alone, split.by_name = version, len(marked) == 1, self._as_v1
        return marked

    def _splittable(self, path: str) -> bool:
        """Whether reading can start in the middle of the content."""
        return True

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        step = max(split_size // self._unit, 1) * self._unit
        return (Split(file.path, start, min(step, file.size - start)) for start in range(0, file.size, step))

    def _spread_windows(self, split: Split, count: int) -> list[Split] | None:
        """`_windows`, for a format that can start reading at any multiple of `_unit`."""
        size = max(_WINDOW // self._unit, 1) * self._unit
        stride = split.size // max(count, 1) // self._unit * self._unit
        if split.detail is not None or stride <= size or self._store(split.path):
            return None
        return [Split(split.path, split.start + index * stride, size) for index in range(count)]

    def _in_store(self, path: str) -> bool:
        return self._filesystem is not None or is_url(path)

    def _store(self, path: str) -> Store | None:
        if self._filesystem is not None or not is_url(path):
            return store_for(path, self._filesystem)
        bucket = path.split("/")[:3]
        return Store(next(url for url in self._patterns if public_name(url).split("/")[:3] == bucket))

    def _reachable(self, path: str) -> bool:
        """Whether planning can look inside the file. It cannot if only another host holds it, or may read it."""
        return self._in_store(path) or os.access(path, os.R_OK)

    def _parts(self, split: Split) -> Iterator[Split]:
        """The split, or the members of the archive that it is in. Raises if the file is not the one planned for."""
        planned = split if isinstance(split, FileSplit) else FileSplit(*split)
        version, unpacks = planned.version, self._unpacks and not planned.by_name
        local = not self._in_store(split.path)
        with self._open_raw(split.path) if local or unpacks else io.BytesIO() as stream:
            status = status_of(stream) if local else None
            if status and planned.alone and not planned.by_name and not isinstance(split.detail, range):
                # The file as it is now is one version too, and a small one is read in a single call.
                split = Split(split.path, 0, status.st_size) if split.detail is None else split
                version = Version(status.st_size, status.st_mtime_ns, 0)
                version = version.examined(stream) if status.st_size > _ONE_READ else None
            elif local and version and not version.holds(stream):
                raise _changed(split.path)
            yield from self._unpacked_parts(split, stream) if unpacks else [split]
        if version and not self._is_still(split.path, version):
            raise _changed(split.path)

    def _is_still(self, path: str, version: Version) -> bool:
        if store := self._store(path):
            now = store.stat(path)
            if now is None or now.size != version.size:
                return False
            # A listing may give milliseconds where the answer about one object has only seconds.
            rounded = not (now.modified % 10**9 and version.modified % 10**9)
            return abs(now.modified - version.modified) < (10**9 if rounded else 1)
        try:
            with open_file(path) as stream:
                return version.holds(stream)
        except UnreadableInput:  # It has gone, but only after it was read.
            return True

    def _unpacked_parts(self, split: Split, stored: IO[bytes]) -> Iterator[Split]:
        stream, head = self._content(split, stored)
        kind = self._archive(head, split.path)
        covered = split.start and split.detail is None and (kind or self._decompressed)
        try:
            if kind and not covered:
                yield from self._members(stream, kind, split)
            elif not covered:
                self._opened = split.path, stream, head
                yield split
        finally:
            self._member = self._opened = None
            stream.close()

    def _members(self, stream: IO[bytes], kind: str, split: Split) -> Iterator[Split]:
        from fastmr.formats.archives import EVERY_MEMBER, Archive

        if kind == "zip" and self._decompressed:
            raise InputError(f"{split.path} is a zip archive that was compressed again. Unpack it first.")
        for self._member in Archive(stream, kind, split.path).members(
            split.detail if isinstance(split.detail, range) else EVERY_MEMBER
        ):
            yield Split(self._member.path, 0, self._member.size, WHOLE)

    def _archive(self, head: bytes, path: str) -> str | None:
        """The kind of archive to read this content as."""
        return signatures.archive_in(head) or archive_of(path)

    def _codec(self, head: bytes, path: str, layer: int) -> str | None:
        """The codec to decode this content with, after `layer` others."""
        return signatures.codec_in(head, "" if layer else path)

    def _expect(self, head: bytes, path: str) -> None:
        """Raise if content that starts so is not for this format."""
        signatures.refuse_packed(head, path)

    def _open_raw(self, path: str) -> IO[bytes]:
        if self._member and self._member.path == path:
            return self._member.open()
        store = self._store(path)
        return store.open(path) if store else open_file(path)

    def _content(self, split: Split, stored: IO[bytes] | None = None) -> tuple[IO[bytes], bytes]:
        """The content of the split's file, from its beginning, and its first bytes."""
        if self._opened and self._opened[0] == split.path:
            (_, stream, head), self._opened = self._opened, None
            return stream, head
        stream, self._decompressed = stored or self._open_raw(split.path), None
        try:
            for layer in range(_MOST_LAYERS + 1):
                head = _head(stream, alone=bool(split.start and self._in_store(split.path) and not layer))
                if getattr(split, "by_name", False):
                    codec = None if layer else self._named_codec(split.path, as_v1=True)
                else:
                    codec = self._codec(head, split.path, layer)
                if not codec:
                    return stream, head
                from fastmr.formats.decompressed import Decompressed

                self._decompressed = Decompressed(stream, codec, split.path)
                stream = io.BufferedReader(self._decompressed)
            raise InputError(f"{split.path} is compressed more than {_MOST_LAYERS} times over. Unpack it first.")
        except BaseException:
            stream.close()
            raise

    def _open(self, split: Split) -> tuple[IO[bytes], int | None]:
        """The content of the split's file, from its beginning, and where the split ends (None: with the content)."""
        stream, head = self._content(split)
        try:
            if not getattr(split, "by_name", False):
                self._expect(head, split.path)
            if split.detail == WHOLE or self._decompressed:
                return stream, split.start or None
            end = split.start + split.size
            if stream.seek(0, os.SEEK_END) < end:
                raise _changed(split.path, "shrunk")
            stream.seek(0)
            return stream, end
        except BaseException:
            stream.close()
            raise

    def _bytes_read(self, split: Split) -> int:
        """The true size of the split that has just been read."""
        return int(self._decompressed.size) if self._decompressed else split.size


def _head(stream: IO[bytes], alone: bool) -> bytes:
    """The first bytes of a new stream. With `alone` its buffer is not filled, which in a store is a large request."""
    source = getattr(stream, "raw", stream) if alone else stream
    head = b""
    source.seek(0)
    while len(head) < signatures.HEAD and (more := source.read(signatures.HEAD - len(head))):
        head += more
    source.seek(0)
    return head


def _changed(path: str, how: str = "changed") -> InputError:
    """Another host may still hold the version that was listed."""
    return UnreadableInput(f"{path} has {how} since the job started. Run the job again when it is complete.")
