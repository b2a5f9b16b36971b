"""Where files are: this machine's disk, or a pyarrow or fsspec file system.

A file in a store is named by a URL without credentials or options, so that its name is safe in messages and reports.
Every request to a store is repeated after a passing error, and fails with a `StoreError`. pyarrow is imported only
for a store.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import IO, Any, Literal, NamedTuple, cast

from fastmr.errors import Error, InputError, UsageError
from fastmr.formats.download import Download
from fastmr.formats.store_errors import PATIENCE_SECONDS, StoreError, retried

_URL = re.compile(
    r"(?P<scheme>[A-Za-z][\w+.-]+://)(?P<user>[^/]*@)?(?P<host>[^/?]*)(?P<path>.*?)(?P<options>\?\w+=.*)?", re.DOTALL
)
_AZURE = ("abfs://", "abfss://", "wasb://", "wasbs://")
"""In these URLs, what comes before the @ is a container or an account, and part of the name."""
_OBJECT_STORES = ("s3", "gcs", "abfs")
"""Their folders may be no more than a start that names share."""
_REQUEST_BYTES = 4 << 20
_UPLOAD_SILENCE = 60
_COPY_SILENCE = 900
_PART_TRIES = 5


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
    return _authority(url) + url["path"] if url else path


def _authority(url: re.Match[str]) -> str:
    if url["user"] and url["scheme"].lower() in _AZURE:
        return f"{url['scheme']}{url['user'][:-1].partition(':')[0]}@{url['host']}"
    return url["scheme"] + url["host"]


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

    def entries(self, path: str) -> list[Entry]:
        return [entry] if (entry := self.stat(path)) else []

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
        self._prefix = url["scheme"] if url else ""
        self._root: str | None = None
        self._patient: dict[int, Any] = {}
        if filesystem is not None:
            self.filesystem = _arrow_filesystem(filesystem)
        else:
            assert url is not None
            self._prefix = _authority(url)
            # The path stays out of the URI, since names hold spaces, accents and wildcards that a URI may not.
            uri = url.expand(r"\g<scheme>\g<user>\g<host>/\g<options>")
            self.filesystem, self._root = _connect(uri, frozenset(os.environ.items()))
        self._base, self._subtree = self.filesystem, ""
        while self._base.type_name == "subtree":
            self._base, self._subtree = self._base.base_fs, self._base.base_path + self._subtree
        self.kind: str = self._base.type_name
        """pyarrow's name for the client, such as `s3`, whatever `SubTreeFileSystem` is around it."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A store that was named by URL connects afresh on each host, with that host's credentials."""
        return Store, self._arguments

    @property
    def takes_threads(self) -> bool:
        """Whether several threads may make requests at once. Over FTP or SFTP, fsspec has one connection."""
        if not self.kind.startswith("py::"):
            return True
        return bool(getattr(getattr(self._base.handler, "fs", None), "async_impl", False))

    def inner(self, path: str) -> str:
        """The file system's own name for `path`."""
        rest = path.removeprefix(self._prefix)
        if self._root is None:
            return rest
        return self._root.rstrip("/") + rest if self._root else rest.lstrip("/")

    def stat(self, path: str) -> Entry | None:
        entry = self._entry(path, retried(path, lambda: self.filesystem.get_file_info(self.inner(path))))
        # Google's client overlooks a folder when its search fails, and Azure's overlooks `a/` beside `a.txt`.
        overlooked = entry is None and self.kind in ("gcs", "abfs") and self._list(path)
        return Entry(path, "folder") if overlooked else entry

    def entries(self, path: str) -> list[Entry]:
        """All that has this name. In an object store, a file and a folder may share one."""
        entry = self.stat(path)
        if entry and entry.kind == "file" and self.kind in _OBJECT_STORES:
            with suppress(PermissionError):  # One may be allowed to read an object, and not to list.
                if self.children(path):
                    return [entry, Entry(path, "folder")]
        return [entry] if entry else []

    def children(self, folder: str) -> list[Entry]:
        """Two may share a name. A folder without one, as in `a//b`, is an `other`: pyarrow opens nothing in it."""
        inner = self.inner(folder).strip("/")
        if self.kind not in _OBJECT_STORES:
            found = (info for info in self._list(folder) if info.path.strip("/") != inner)
            return list(filter(None, (self._entry(os.path.join(folder, info.base_name), info) for info in found)))
        children: dict[Entry | None, None] = {}
        for info in self._list(folder):
            name, _, deeper = info.path[len(inner) + bool(inner) :].partition("/")
            if name:
                path = os.path.join(folder, name)
                children[Entry(path, "folder") if deeper else self._entry(path, info)] = None
            else:
                children[Entry(f"{folder}//", "other")] = None
        return list(filter(None, children))

    def _list(self, folder: str) -> list[Any]:
        from pyarrow.fs import FileSelector

        # Google's client leaves out the folders that have no marker object, unless it lists all that is below.
        selector = FileSelector(self.inner(folder), allow_not_found=True, recursive=self.kind == "gcs")
        return list(retried(folder, lambda: self.filesystem.get_file_info(selector)))

    def open_file(self, path: str) -> IO[bytes]:
        """A seekable stream, each read of which is a request."""
        return cast(IO[bytes], Download(path, lambda: self.filesystem.open_input_file(self.inner(path))))

    def open(self, path: str) -> IO[bytes]:
        """A seekable stream that makes few requests."""
        return io.BufferedReader(cast(io.RawIOBase, self.open_file(path)), _REQUEST_BYTES)

    def start_upload(self, path: str) -> Any:
        """A `pyarrow.NativeFile`. Its errors are the client's own, and nothing is repeated."""
        return self._client(_UPLOAD_SILENCE).open_output_stream(self.inner(path), compression=None)

    def copy(self, path: str, target: str) -> None:
        """Have the store copy a file. S3 may say nothing until it has."""
        client = self._client(_COPY_SILENCE)
        retried(path, lambda: client.copy_file(self.inner(path), self.inner(target)))

    def _client(self, silence: int) -> Any:
        """The file system, made to wait so many seconds for an answer. S3's gives up after three."""
        from pyarrow import fs

        # A client is rebuilt as it is for unpickling, which would forget a folder of certificates.
        if self.kind != "s3" or "tls_ca_dir_path=" in self._arguments[0]:
            return self.filesystem
        if silence not in self._patient:
            settings = self._base.__reduce__()[1][0]
            settings["request_timeout"] = max(silence, settings["request_timeout"])
            client = fs.S3FileSystem(**settings, retry_strategy=fs.AwsStandardS3RetryStrategy(_PART_TRIES))
            self._patient[silence] = fs.SubTreeFileSystem(self._subtree, client) if self._subtree else client
        return self._patient[silence]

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

    if uri.startswith(("gs://", "gcs://")) and "retry_limit_seconds=" not in uri:  # The default is 15 minutes.
        uri += f"{'&' if '?' in uri else '?'}retry_limit_seconds={PATIENCE_SECONDS:.0f}"
    name = public_name(uri)

    def connect() -> tuple[Any, str]:
        try:
            return fs.FileSystem.from_uri(uri)  # type: ignore[no-any-return]
        except (ArrowException, OSError) as error:
            raise OSError(str(error).replace(uri, name)) from None

    try:
        return retried(name, connect)  # S3's client asks for the bucket's region.
    except StoreError as error:
        if error.passing:
            raise
        raise UsageError(
            f"{name} cannot be opened: {error.strerror}. Correct the URL, or pass a pyarrow or fsspec file system."
        ) from None


@contextmanager
def explained(action: str, kind: type[Error] = InputError) -> Iterator[None]:
    """Turn a file system's error into one message that starts with `action`."""
    try:
        yield
    except OSError as error:
        raise kind(f"{action}: {str(error.strerror or error).rstrip('.')}.") from None
