"""Where files are: this machine's disk, or a pyarrow or fsspec file system.

A file in a store is named by a URL without credentials or options, so that its name is safe in messages and reports.
pyarrow is imported only for a store.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any, Literal, NamedTuple

from fastmr.errors import Error, InputError, UsageError

_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+://)(?P<user>[^/]*@)?(?P<host>[^/?]*)(?P<path>.*?)(?P<options>\?\w+=.*)?", re.DOTALL
)
_REQUEST_BYTES = 4 << 20


class Entry(NamedTuple):
    """Something that a folder holds."""

    path: str
    kind: Literal["file", "folder", "other"]
    size: int = 0
    modified: int = 0
    """Nanoseconds since the epoch."""


def is_url(path: str) -> bool:
    return _URL.fullmatch(path) is not None


def public_name(path: str) -> str:
    """The path, without a URL's credentials and options."""
    url = _URL.fullmatch(path)
    return url["scheme"] + url["host"] + url["path"] if url else path


class Disk:
    """This machine's files."""

    def stat(self, path: str) -> Entry | None:
        from stat import S_ISDIR, S_ISREG

        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return Entry(path, "other") if os.path.islink(path) else None
        if S_ISREG(status.st_mode):
            return Entry(path, "file", status.st_size, status.st_mtime_ns)
        return Entry(path, "folder" if S_ISDIR(status.st_mode) else "other")

    def children(self, folder: str) -> list[Entry]:
        # A link back to a folder above would repeat its files without end.
        above = os.path.realpath(folder) + "/"
        entries = filter(None, (self.stat(os.path.join(folder, name)) for name in os.listdir(folder)))
        return [e for e in entries if e.kind != "folder" or not above.startswith(os.path.realpath(e.path) + "/")]


class Store:
    """A pyarrow file system, addressed by public names."""

    def __init__(self, location: str, filesystem: Any = None) -> None:
        """`location` is any URL in the store or, with `filesystem`, any path in it."""
        self._arguments = location, filesystem
        url = _URL.fullmatch(location)
        self._scheme = url["scheme"] if url else ""
        self._root = ""
        if filesystem is not None:
            self.filesystem = _arrow_filesystem(filesystem)
            return
        assert url is not None
        self._scheme += url["host"]
        # The path stays out of the URI, since names hold spaces, accents and wildcards that a URI may not.
        uri = url.expand(r"\g<scheme>\g<user>\g<host>/\g<options>")
        self.filesystem, self._root = _connect(uri, frozenset(os.environ.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        """A store that was named by URL connects afresh on each host, with that host's credentials."""
        return Store, self._arguments

    def inner(self, path: str) -> str:
        """The file system's own name for `path`."""
        return self._root + path.removeprefix(self._scheme)

    def stat(self, path: str) -> Entry | None:
        return self._entry(path, self.filesystem.get_file_info(self.inner(path)))

    def children(self, folder: str) -> list[Entry]:
        from pyarrow.fs import FileSelector

        inner = self.inner(folder)
        listed = self.filesystem.get_file_info(FileSelector(inner, allow_not_found=True))
        found = (info for info in listed if info.path.strip("/") != inner.strip("/"))
        return list(filter(None, (self._entry(os.path.join(folder, info.base_name), info) for info in found)))

    def open_file(self, path: str) -> Any:
        """A `pyarrow.NativeFile`, each read of which is a request."""
        return self.filesystem.open_input_file(self.inner(path))

    def open(self, path: str) -> IO[bytes]:
        """A seekable stream that makes few requests."""
        return io.BufferedReader(self.open_file(path), _REQUEST_BYTES)

    @staticmethod
    def _entry(path: str, info: Any) -> Entry | None:
        from pyarrow.fs import FileType

        if info.type == FileType.File:
            return Entry(path, "file", info.size, info.mtime_ns or 0)
        return None if info.type == FileType.NotFound else Entry(path, "folder")


def store_for(location: str, filesystem: Any = None) -> Store | None:
    """The store that holds `location`; None for this machine's disk."""
    if isinstance(filesystem, Store):
        return filesystem
    return Store(location, filesystem) if filesystem is not None or is_url(location) else None


def _arrow_filesystem(filesystem: Any) -> Any:
    """A pyarrow file system for a pyarrow or fsspec one."""
    from pyarrow import fs

    if isinstance(filesystem, fs.FileSystem):
        return filesystem
    if any(base.__name__ == "AbstractFileSystem" for base in type(filesystem).__mro__):
        return fs.PyFileSystem(fs.FSSpecHandler(filesystem))
    raise UsageError(f"filesystem must be a pyarrow or fsspec file system, not {type(filesystem).__name__}.")


@lru_cache(maxsize=32)
def _connect(uri: str, _environment: object) -> tuple[Any, str]:
    """A client is kept while the environment, from which it takes its endpoint and keys, stays the same."""
    from pyarrow import ArrowException, fs

    try:
        filesystem, root = fs.FileSystem.from_uri(uri)
    except (ArrowException, OSError) as error:
        reason = str(error).replace(uri, public_name(uri))
        raise UsageError(
            f"{public_name(uri)} cannot be opened: {reason}. Correct the URL, or pass a pyarrow or fsspec file system."
        ) from None
    return filesystem, root.rstrip("/")


@contextmanager
def explained(action: str, kind: type[Error] = InputError) -> Iterator[None]:
    """Turn a file system's error into one message that starts with `action`."""
    try:
        yield
    except OSError as error:
        raise kind(f"{action}: {str(error.strerror or error).rstrip('.')}.") from None
