"""The `Destination` for a URL, or for a path in a pyarrow or fsspec file system.

Nothing here is atomic but the upload of one object, and nothing needs to be: every file is staged under a
name of its attempt's own. A stream that is dropped half way may leave a partial object, but only under that name.
"""

import io
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from shutil import copyfileobj
from threading import Lock
from typing import IO, Any

from fastmr.errors import UsageError
from fastmr.formats.store_errors import StoreError, retried
from fastmr.formats.stores import Store, public_name
from fastmr.storage.upload import PART, PIECE, Upload

_FLAT_STORES = ("s3", "gcs")
"""They have no folders to make, and no way to move an object."""
_MOVES_AT_ONCE = 16
_copying_here = Lock()


def destination(output: Any) -> "StoreFolder":
    """The destination for a URL or a pair (file system, path)."""
    if isinstance(output, str):
        return StoreFolder(output)
    if isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], str | os.PathLike):
        return StoreFolder(os.fspath(output[1]), output[0])
    raise UsageError(f"The output must be a folder, a URL or a pair (filesystem, path), not {type(output).__name__}.")


class StoreFolder:
    """A `Destination` in a `Store`."""

    memory = 4 * PART

    def __init__(self, location: str, filesystem: Any = None) -> None:
        self.filesystem = Store(location, filesystem)
        """What an input needs to read the parts back."""
        self.location = public_name(location).rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        entries = self.filesystem.children(self._path(folder))
        return list(dict.fromkeys(os.path.basename(entry.path) for entry in entries if entry.kind != "other"))

    def size(self, name: str) -> int | None:
        entry = self.filesystem.stat(self._path(name))
        return entry.size if entry and entry.kind == "file" else None

    def read(self, name: str) -> bytes:
        with self.filesystem.open_file(self._path(name)) as file:
            return bytes(file.read())

    def make_folder(self, name: str) -> None:
        if self.filesystem.kind not in _FLAT_STORES:
            self._request("create_dir", name)

    def create(self, name: str) -> IO[bytes]:
        return io.BufferedWriter(Upload(self.filesystem, self._path(name)), PIECE)

    def move(self, name: str, target: str) -> None:
        try:
            if self.filesystem.kind in _FLAT_STORES or not self._rename(name, target):
                self._copy(name, target)
                self._request("delete_file", name)
        except StoreError as error:
            # An interrupted run may have moved it, or a request whose answer was lost.
            if error.passing or self.size(name) is not None or self.size(target) is None:
                raise

    def move_all(self, targets: Mapping[str, str]) -> None:
        with ThreadPoolExecutor(_MOVES_AT_ONCE if self.filesystem.takes_threads else 1) as pool:
            list(pool.map(self.move, targets.keys(), targets.values()))  # A failure cancels those not yet begun.

    def remove(self, name: str) -> None:
        if entry := self.filesystem.stat(self._path(name)):
            with suppress(FileNotFoundError):
                self._request("delete_file" if entry.kind == "file" else "delete_dir", name)

    def sync(self, folder: str = "") -> None:
        """A store has made each operation durable by the time it answers."""

    def _rename(self, name: str, target: str) -> bool:
        """False if the store cannot, as in an Azure account without a hierarchical namespace."""

        def request() -> bool:
            with suppress(NotImplementedError):
                self.filesystem.filesystem.move(self._inner(name), self._inner(target))
                return True
            return False

        return retried(self._path(name), request)

    def _copy(self, name: str, target: str) -> None:
        try:
            self.filesystem.copy(self._path(name), self._path(target))
        except StoreError as error:
            if error.passing or self.size(name) is None:
                raise
            # The store will not copy it, as S3 will not above 5 GB. One at a time, such objects need no scratch space.
            with _copying_here:
                retried(self._path(name), lambda: self._copy_through_here(name, target))

    def _copy_through_here(self, name: str, target: str) -> None:
        with self.filesystem.open(self._path(name)) as source:
            try:
                with self.create(target) as copy:
                    copyfileobj(source, copy, PIECE)
            except BaseException:
                self.remove(target)  # Closing the stream has published what it held.
                raise

    def _request(self, method: str, name: str) -> None:
        retried(self._path(name), lambda: getattr(self.filesystem.filesystem, method)(self._inner(name)))

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}".rstrip("/")

    def _inner(self, name: str) -> str:
        return self.filesystem.inner(self._path(name))
