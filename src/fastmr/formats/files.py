"""What all file formats share: the listing, splits by byte range, and opening a file wherever it is.

The listing stays in the process that made it. Tasks learn of their files from their splits.
"""

import io
import os
from collections.abc import Iterable, Iterator
from typing import IO, Any

from fastmr.errors import InputError, UnreadableInput, UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Input, Split
from fastmr.formats.compression import Decompressed, codec_of
from fastmr.formats.listing import FileInfo, list_files
from fastmr.formats.stores import Store, is_url, public_name, store_for

__all__ = ["FileInfo", "FileInput", "list_files", "open_file"]

Path = str | os.PathLike[str]
Paths = Path | Iterable[Path]

MAX_RECORD_SIZE = 256 << 20
_EXPANSION = 4
"""How much larger than a compressed file its content is taken to be."""
WHOLE = "whole"
"""The `detail` of a split that is a whole file, whose size is an estimate."""
_WINDOW = 8 << 10


def open_file(path: str) -> IO[bytes]:
    """A seekable, buffered stream of a file on this host's disk or on another's."""
    try:
        return hooks.open_input.get()(path) or open(path, "rb")
    except (FileNotFoundError, PermissionError) as error:
        raise UnreadableInput(f"The input {path} cannot be opened: {error.strerror}.") from None


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value`, which the user gave for the option `name`, if it is valid."""
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise UsageError(f"{name} must be a whole number, at least {least}, not {value!r}.")
    return value


class FileInput(Input):
    """An input made of files. A subclass defines `read`, and may refine `_split_file`."""

    _unit = 1
    """Splits start at multiples of this."""
    _listing: list[FileInfo] | None = None
    _decompressed: Decompressed | None = None
    """The compressed file that was opened last."""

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
        return {name: value for name, value in vars(self).items() if name not in ("_listing", "_decompressed")}

    def splits(self, split_size: int) -> Iterator[Split]:
        for file in self._list():
            if self._splittable(file.path):
                yield from self._split_file(file, split_size)
            else:
                yield Split(file.path, 0, max(self._content_size(file), 1), WHOLE)

    def _list(self) -> list[FileInfo]:
        if self._listing is None:
            self._listing = list_files(self._patterns, filesystem=self._filesystem)
        return self._listing

    def _use(self, listing: Iterable[FileInfo]) -> None:
        self._listing = sorted(listing)

    def _size(self) -> int:
        return sum(map(self._content_size, self._list()))

    def _content_size(self, file: FileInfo) -> int:
        return file.size * _EXPANSION if codec_of(file.path) else file.size

    def _bytes_read(self, split: Split) -> int:
        """The true size of the split that has just been read."""
        return self._decompressed.size if self._decompressed and codec_of(split.path) else split.size

    def _splittable(self, path: str) -> bool:
        return codec_of(path) is None

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        step = max(split_size // self._unit, 1) * self._unit
        return (Split(file.path, start, min(step, file.size - start)) for start in range(0, file.size, step))

    def _spread_windows(self, split: Split, count: int) -> list[Split] | None:
        """`_windows`, for a format that can start reading at any multiple of `_unit`."""
        size = max(_WINDOW // self._unit, 1) * self._unit
        stride = split.size // max(count, 1) // self._unit * self._unit
        if split.detail == WHOLE or stride <= size or self._store(split.path):
            return None
        return [Split(split.path, split.start + index * stride, size) for index in range(count)]

    def _store(self, path: str) -> Store | None:
        if self._filesystem is not None or not is_url(path):
            return store_for(path, self._filesystem)
        bucket = path.split("/")[:3]
        return Store(next(url for url in self._patterns if public_name(url).split("/")[:3] == bucket))

    def _reachable(self, path: str) -> bool:
        """Whether planning can look inside the file. It cannot if only another host holds it."""
        return self._filesystem is not None or is_url(path) or os.path.exists(path)

    def _open_raw(self, path: str) -> IO[bytes]:
        store = self._store(path)
        return store.open(path) if store else open_file(path)

    def _open(self, split: Split) -> tuple[IO[bytes], int | None]:
        """The content of the split's file, from its beginning, and where the split ends (None: with the content)."""
        stream = self._open_raw(split.path)
        if split.detail == WHOLE:
            if codec := codec_of(split.path):
                self._decompressed = Decompressed(stream, codec, split.path)
                stream = io.BufferedReader(self._decompressed)
            return stream, None
        end = split.start + split.size
        if stream.seek(0, os.SEEK_END) < end:
            stream.close()
            raise InputError(f"{split.path} has shrunk since the job started. Run the job again when it is complete.")
        stream.seek(0)
        return stream, end
