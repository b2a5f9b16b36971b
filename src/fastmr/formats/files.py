"""What all file formats share: the listing, its splits, and the windows of a sample.

The listing stays in the process that made it, and tasks learn of their files from their splits. Splits depend on the
files and the split size alone.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Any

from fastmr.errors import InputError, UnreadableInput, UsageError
from fastmr.formats.base import Rows, Split
from fastmr.formats.listing import FileInfo, list_files
from fastmr.formats.local import Version, open_file
from fastmr.formats.opening import LAST_RANGE, RANGE, WHOLE, FileOpener, FileSplit, Members, Window, codec_in_v1
from fastmr.formats.signatures import archive_of, codec_of
from fastmr.formats.stores import explained, public_name
from fastmr.formats.streams import borrowed

if TYPE_CHECKING:
    from fastmr.formats.windows import Windows

__all__ = ["WHOLE", "FileInfo", "FileInput", "list_files", "open_file"]

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

MAX_RECORD_SIZE = 256 << 20
_EXPANSION = 4
"""How much larger than a compressed file its content is taken to be."""
_ENOUGH_FILES = 16
"""A packed file with less than this share of the input is one task: the other files keep the slots busy."""
_LARGE_SHARE = 1 / 5
_MUCH_EXPANSION = 32
_SMALL_RANGE, _MOST_SMALL_RANGES = 1 << 20, 64
"""Reaching a range may take decoding this much, however small the range is."""
_OF_THE_DRIVER = ("_choose", "_listing", "_listed_at", "_as_v1", "_measured_sizes")
_UNSENT = (*_OF_THE_DRIVER, "_member", "_opened", "_decompressed", "_whole_content", "_split_in_hand")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value`, which the user gave for the option `name`, if it is valid."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return value


class FileInput(FileOpener):
    """An input made of files. A subclass defines `read`, and may refine `_split_file`."""

    _unit = 1
    """Splits start at multiples of this."""
    _starts_anywhere = False
    """Whether the format can find the next record from any multiple of `_unit` in the content."""
    _splittable = True
    _listing: list[FileInfo] | None = None
    _listed_at = 0
    _measured_sizes: dict[FileInfo, int | None] | None = None
    _as_v1 = False
    _choose: Callable[[list[FileInfo]], list[FileInfo]] | None = None
    """Picks the files to read from the listing. Each of their splits then gets a task of its own."""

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

    def file_sizes(self) -> dict[str, int]:
        """Each file that this machine sees, in input order, with its size as stored."""
        return {file.path: file.size for file in list_files(self._patterns, filesystem=self._filesystem)}

    def _list(self) -> list[FileInfo]:
        if self._listing is None:
            self._listed_at = time.time_ns()
            self._listing = list_files(self._patterns, filesystem=self._filesystem)
        return self._listing

    def _to_read(self) -> list[FileInfo]:
        return self._choose(self._list()) if self._choose else self._list()

    def _use(self, listing: Iterable[FileInfo]) -> None:
        self._listing, self._listed_at = sorted(listing), self._listed_at or time.time_ns()

    def _split_as_v1(self) -> None:
        """Split and read as release 0.1 did, so that a run which it left unfinished can go on."""
        self._as_v1 = True

    def _is_plain(self) -> bool:
        """Whether the files are on disk and, by their names, not packed; and their splits are free to choose."""
        names = (file.path for file in self._list())
        return not self._as_v1 and not any(self._in_store(name) or codec_of(name) or archive_of(name) for name in names)

    def _size(self) -> int:
        """About the bytes of content. The few compressed files that are much of it are looked into."""
        sizes = {file: self._content_size(file) for file in self._to_read()}
        large = sum(sizes.values()) * _LARGE_SHARE
        measures = self._measured_sizes = {file: self._measured(file) for file, size in sizes.items() if size > large}
        return sum(measures.get(file) or size for file, size in sizes.items())

    def _measured(self, file: FileInfo) -> int | None:
        if self._as_v1 or not (self._starts_anywhere and codec_of(file.path) and self._reachable(file.path)):
            return None
        from fastmr.formats.packed.ranges import outlook

        with suppress(InputError, OSError), self._content(Split(file.path))[0]:  # Planning will say what is wrong.
            if self._decompressed and not self._decompressed.layer:
                return outlook(self._decompressed, file.size).size
        return None

    def _content_size(self, file: FileInfo) -> int:
        return file.size * _EXPANSION if self._named_codec(file.path) else file.size

    def _named_codec(self, path: str) -> str | None:
        return codec_in_v1(path) if self._as_v1 else codec_of(path)

    def splits(self, split_size: int) -> Iterator[Split]:
        total = sum(map(self._content_size, self._to_read()))
        for file in self._to_read():
            yield from self._versioned(file, self._plan(file, split_size, self._content_size(file) / max(total, 1)))

    def _plan(self, file: FileInfo, split_size: int, share: float) -> Iterable[Split]:
        """The splits of a file that is this share of the input."""
        size, codec = self._content_size(file), self._named_codec(file.path)
        packed = codec or (not self._as_v1 and archive_of(file.path))
        if not self._as_v1 and share > 1 / _ENOUGH_FILES and file.size * (_MUCH_EXPANSION if codec else 1) > split_size:
            if self._reachable(file.path):
                with explained(f"{file.path} cannot be read"), suppress(UnreadableInput):
                    if (splits := self._plan_packed(file, split_size, share)) is not None:
                        return splits
            elif codec in ("gzip", "bzip2") and not archive_of(file.path) and share > _LARGE_SHARE:
                return (size > split_size and self._ranges(file, 2 * size, split_size)) or self._whole(file)
        return self._split_file(file, split_size) if self._splittable and not packed else self._whole(file)

    def _plan_packed(self, file: FileInfo, split_size: int, share: float) -> list[Split] | None:
        """Look inside the file. None if it is neither compressed nor an archive."""
        stream, head = self._content(Split(file.path))
        with stream:
            kind, content = self._archive(head, file.path), self._decompressed
            if kind and not content:
                from fastmr.formats.packed.archives import Archive

                splits = []
                for wanted, size, large in Archive(stream, kind, file.path).groups(split_size, _LARGE_SHARE / share):
                    parts = self._ranges(file, size, split_size) if large else []
                    whole = [Split(file.path, wanted.start, size, WHOLE)]
                    splits += [part._replace(detail=Members(wanted, part.detail)) for part in parts or whole]
                return splits
            if content and not kind and not content.layer:
                from fastmr.formats.packed.ranges import outlook

                size, least_share = outlook(content, file.size)
                if share > least_share:
                    self._expect(head, file.path)
                    return self._ranges(file, size, split_size) or self._whole(file)
            return self._whole(file) if content else None

    def _whole(self, file: FileInfo) -> list[Split]:
        return [Split(file.path, 0, max(self._content_size(file), 1), WHOLE)]

    def _ranges(self, file: FileInfo, size: int, split_size: int) -> list[Split]:
        """The splits of a compressed file whose content has about `size` bytes. Empty if it is best left whole."""
        count = min(round(size / max(split_size, self._unit)), max(size // _SMALL_RANGE, _MOST_SMALL_RANGES))
        if count < 2 or not self._starts_anywhere:
            return []
        step = -(-size // count // self._unit) * self._unit
        return [Split(file.path, n * step, step, RANGE if n + 1 < count else LAST_RANGE) for n in range(count)]

    def _versioned(self, file: FileInfo, splits: Iterable[Split]) -> list[FileSplit]:
        """All of a file's splits, able to tell if it changes."""
        marked = [FileSplit(*split) for split in splits]
        version = Version(file.size, file.modified, self._listed_at)
        if len(marked) > 1 and not self._in_store(file.path):
            with suppress(UnreadableInput), open_file(file.path) as stream:
                version = version.examined(stream)
        flags = {"alone": len(marked) == 1, "by_name": self._as_v1, "own_task": bool(self._choose)}
        flags["examined"] = len(marked) > 1 and marked[0].detail == RANGE and self._reachable(file.path)
        for split in marked:
            vars(split).update({name: True for name, value in flags.items() if value}, version=version)
        if self._measured_sizes and len(marked) == 1:
            marked[0].measured = self._measured_sizes.get(file) or 0
        return marked

    def _divides(self, split: Split, share: float) -> bool:
        if split.detail != WHOLE:
            return not isinstance(split.detail, Members) or split.detail.part != WHOLE or len(split.detail.wanted) > 1
        return self._starts_anywhere and share > 1 / 2 and not archive_of(split.path)

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        step = max(split_size // self._unit, 1) * self._unit
        return (Split(file.path, start, min(step, file.size - start)) for start in range(0, file.size, step))

    def _windows(self, split: Split, windows: "Windows") -> Iterator[Split]:
        """The parts of a split that a sample reads, each before the next is asked for. Needs `_starts_anywhere`."""
        return self._row_windows(split, windows, None, None)

    def _row_windows(self, split: Split, windows: "Windows", rows: Rows | None, header: Any) -> Iterator[Split]:
        stream, known, end = self._open_rows(split, rows)
        with stream:
            for low, high in windows.after(known, self._unit):
                if end is not None:
                    if low >= end:
                        return
                    high = min(high, end)
                if rows:
                    low = _row_start(rows, stream, known, low)
                    high = known = _row_start(rows, stream, low, high)
                stream.seek(low)
                if not stream.read(1):
                    return
                if low < high:
                    yield Split(split.path, low, high - low, Window(stream, header))

    def _reachable(self, path: str) -> bool:
        """Whether planning can look inside the file. It cannot if only another host holds it, or may read it."""
        return self._in_store(path) or os.access(path, os.R_OK)


def _row_start(rows: Rows, stream: IO[bytes], known: int, offset: int) -> int:
    return known if known >= offset else rows.find(borrowed(stream), known, offset)
