"""Opens a split as what its file turns out to be: plain, compressed or an archive, and still the version planned for.

Planning looks inside few files, so a task may find that its range of bytes is part of a compressed file or an archive.
The file's first split then stands for all of it, and the others are empty.
"""

import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from fastmr.errors import InputError, UnreadableInput
from fastmr.formats import signatures
from fastmr.formats.base import Input, Rows, Split
from fastmr.formats.local import Version, open_file, status_of
from fastmr.formats.stores import Store, is_url, public_name, store_for
from fastmr.formats.streams import borrowed

if TYPE_CHECKING:
    from fastmr.formats.packed.archives import Member
    from fastmr.formats.packed.content import Decompressed

WHOLE = "whole"
"""The `detail` of a split that is a whole file, whose size is an estimate."""
RANGE, LAST_RANGE = "range", "last range"
"""That of a range of a compressed file's content. All have one size, but the last reaches as far as the content."""
_ONE_READ = 128 << 10
_MOST_LAYERS = 4


class FileSplit(Split):
    """A split that knows which version of its file was planned for."""

    version: Version | None = None
    identity: object = None
    """For a range of an archive's member, what tells that member from any other."""
    alone = False
    """Whether it is the file's only split."""
    examined = False
    """Whether it is a range of content whose head planning has seen."""
    own_task = False
    measured = 0
    """For a whole compressed file, the size of its content if planning has looked into it."""
    by_name = False
    """Whether the file is taken for what its suffix says, and never for an archive, as in release 0.1."""


class Members(NamedTuple):
    """The `detail` of a part of an archive."""

    wanted: range
    part: str = WHOLE
    """Or, if there is one member, the kind of range of it that the split is."""


class Window(NamedTuple):
    """The `detail` of a small part of a split whose content is open already."""

    content: IO[bytes]
    header: Any = None
    """What the format has read of the file's top."""


def codec_in_v1(path: str) -> str | None:
    return signatures.CODEC_NAMES.get(os.path.splitext(path)[1][1:].lower())


class FileOpener(Input):
    """The part of a file input that runs in tasks."""

    _patterns: list[str]
    _filesystem: Any
    _unpacks = False
    """Whether the format reads through `_open`, and so reads compressed files and archives."""
    _member: "Member | None" = None
    """The member of an archive that is being read."""
    _opened: "tuple[str, IO[bytes], bytes, Decompressed | None] | None" = None
    """What `_parts` looked into, for `_open` to take over."""
    _decompressed: "Decompressed | None" = None
    """The content that was opened last, if it was compressed."""
    _whole_content: "tuple[Split, Decompressed | int] | None" = None
    """The split that is being read, if it is all of a packed file, with that file's content or the size of that."""
    _split_in_hand: Any = None
    """What a format keeps of the split that is being read, for `_share_before`."""

    def _in_store(self, path: str) -> bool:
        return self._filesystem is not None or is_url(path)

    def _store(self, path: str) -> Store | None:
        if self._filesystem is not None or not is_url(path):
            return store_for(path, self._filesystem)
        bucket = path.split("/")[:3]
        return Store(next(url for url in self._patterns if public_name(url).split("/")[:3] == bucket))

    def _parts(self, split: Split) -> Iterator[Split]:
        """The split, or the members of the archive that it is in. Raises if the file is not the one planned for."""
        planned = split if isinstance(split, FileSplit) else FileSplit(*split)
        version, unpacks = planned.version, self._unpacks and not planned.by_name
        local = not self._in_store(split.path)
        with self._open_raw(split.path) if local or unpacks else io.BytesIO() as stream:
            status = status_of(stream) if local else None
            if status and planned.alone and not planned.by_name and split.detail in (None, WHOLE):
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
        covered = split.start and ((kind and not isinstance(split.detail, Members)) or self._misplanned(split))
        if self._decompressed and split.detail not in (RANGE, LAST_RANGE):
            self._whole_content = split, self._decompressed
        try:
            if kind and not covered:
                yield from self._members(stream, kind, split)
            elif not covered:
                self._opened = split.path, stream, head, self._decompressed
                yield split
        finally:
            self._member = self._opened = self._whole_content = self._split_in_hand = None
            stream.close()

    def _misplanned(self, split: Split) -> bool:
        """Whether the content that was just opened is compressed, and the split is not a range that fits that."""
        content = self._decompressed
        return content is not None and (split.detail not in (RANGE, LAST_RANGE) or content.layer > 0)

    def _members(self, stream: IO[bytes], kind: str, split: Split) -> Iterator[Split]:
        from fastmr.formats.packed.archives import EVERY_MEMBER, Archive

        if kind == "zip" and self._decompressed:
            raise InputError(f"{split.path} is a zip archive that was compressed again. Unpack it first.")
        wanted, kind_of_part = split.detail if isinstance(split.detail, Members) else Members(EVERY_MEMBER)
        members: Iterable[Member] = Archive(stream, kind, split.path).members(wanted)
        if kind == "zip" and not isinstance(split.detail, Members):  # Planning has seen only its stored size.
            members = list(members)
            self._whole_content = split, sum(member.size for member in members)
        for member in members:
            if kind_of_part == WHOLE:
                self._member = member
                yield Split(member.path, 0, member.size, WHOLE)
            else:
                self._member = member._replace(open=member.open_as_gzip or member.open)
                part = FileSplit(member.path, split.start, split.size, kind_of_part)
                part.identity = getattr(split, "version", None), wanted  # Two members may have one name.
                yield part

    def _archive(self, head: bytes, path: str) -> str | None:
        """The kind of archive to read this content as."""
        return signatures.archive_in(head) or signatures.archive_of(path)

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
            (_, stream, head, self._decompressed), self._opened = self._opened, None
            return stream, head
        stream, self._decompressed = stored or self._open_raw(split.path), None
        try:
            for layer in range(_MOST_LAYERS + 1):
                if layer and getattr(split, "examined", False):
                    return stream, b""
                head = _head(stream, alone=bool(split.start and self._in_store(split.path) and not layer))
                if getattr(split, "by_name", False):
                    codec = None if layer else codec_in_v1(split.path)
                else:
                    codec = self._codec(head, split.path, layer)
                if not codec:
                    return stream, head
                from fastmr.formats.packed.content import Decompressed

                self._decompressed = Decompressed(stream, codec, split.path, layer)
                stream = io.BufferedReader(self._decompressed)
            raise InputError(f"{split.path} is compressed more than {_MOST_LAYERS} times over. Unpack it first.")
        except BaseException:
            stream.close()
            raise

    def _open(self, split: Split) -> tuple[IO[bytes], int | None]:
        """The content of the split's file, from its beginning, and where the split ends (None: with the content)."""
        stream, _, end = self._open_rows(split, None)
        return stream, end

    def _open_rows(self, split: Split, rows: Rows | None) -> tuple[IO[bytes], int, int | None]:
        """The same, with where the split starts. `rows` moves the edges that planning could not put between rows."""
        start, end = split.start, split.start + split.size
        if isinstance(split.detail, Window):
            split.detail.content.seek(start)
            return borrowed(split.detail.content), start, end
        stream, head = self._content(split)
        try:
            if not getattr(split, "by_name", False):
                self._expect(head, split.path)
            if split.detail == WHOLE or self._misplanned(split):
                return stream, start, start or None
            if content := self._decompressed:
                from fastmr.formats.packed.ranges import Range

                identity = (split.version, split.identity) if isinstance(split, FileSplit) else None
                shared = self._decompressed = Range(content, identity, split.size)
                stream = io.BufferedReader(shared)
                return stream, *shared.prepare(start, split.detail == LAST_RANGE, rows)
            if stream.seek(0, os.SEEK_END) < end:
                raise _changed(split.path, "shrunk")
            stream.seek(0)
            return stream, start, end
        except BaseException:
            stream.close()
            raise

    def _extent(self, split: Split) -> float:
        whole, content = self._whole_content or (None, None)
        if not (whole and content and whole.path == split.path):
            return split.size
        if isinstance(content, int):
            return content
        if self._decompressed and not self._member:  # A format may have opened the file again, after its header.
            content = self._decompressed
        stored = version.size if (version := getattr(whole, "version", None)) else whole.size
        return content.expected_size(stored) or max(getattr(whole, "measured", 0) or whole.size, content.size)

    def _bytes_read(self, split: Split) -> int:
        """The true size of the split that has just been read."""
        if not (content := self._decompressed):
            return split.size
        if split.detail not in (RANGE, LAST_RANGE) or content.layer:
            return 0 if split.start else content.size
        size = max(content.size - split.start, 0)
        return min(size, split.size) if split.detail == RANGE else size


def _head(stream: IO[bytes], alone: bool) -> bytes:
    """The first bytes of a new stream. With `alone` its buffer is not filled, which in a store is a large request."""
    if isinstance(stream, io.BufferedReader) and isinstance(stream.raw, io.FileIO):
        stream.seek(0)
        return stream.peek()[: signatures.HEAD]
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
