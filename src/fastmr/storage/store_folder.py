"""The `Destination` for a URL, or for a path in a pyarrow or fsspec file system.

Nothing here is atomic but the upload of one object, and nothing needs to be: every file is staged under a
name of its attempt's own. A stream that is dropped half way may leave a partial object, but only under that name.
"""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from shutil import copyfileobj
from typing import IO, Any

from fastmr.errors import UsageError
from fastmr.formats.stores import Store, public_name

_LARGEST_COPY = 5 << 30
"""S3 refuses to copy a larger object in one request, which is how pyarrow moves one."""
_FLAT_STORES = ("s3", "gcs")
"""Their folders are only prefixes of names."""
_BUFFER = 1 << 20


def destination(output: Any) -> "StoreFolder":
    """The destination for a URL or a pair (file system, path)."""
    if isinstance(output, str):
        return StoreFolder(output)
    if isinstance(output, tuple) and len(output) == 2 and isinstance(output[1], str | os.PathLike):
        return StoreFolder(os.fspath(output[1]), output[0])
    raise UsageError(f"The output must be a folder, a URL or a pair (filesystem, path), not {type(output).__name__}.")


class StoreFolder:
    """A `Destination` in a `Store`."""

    def __init__(self, location: str, filesystem: Any = None) -> None:
        self.filesystem = Store(location, filesystem)
        """What an input needs to read the parts back."""
        self.location = public_name(location).rstrip("/")

    def names(self, folder: str = "") -> list[str]:
        return [os.path.basename(entry.path) for entry in self.filesystem.children(self._path(folder))]

    def size(self, name: str) -> int | None:
        entry = self.filesystem.stat(self._path(name))
        return entry.size if entry and entry.kind == "file" else None

    def read(self, name: str) -> bytes:
        with self.filesystem.open_file(self._path(name)) as file:
            return bytes(file.read())

    def make_folder(self, name: str) -> None:
        if self._arrow.type_name not in _FLAT_STORES:
            self._arrow.create_dir(self._inner(name))

    def create(self, name: str) -> IO[bytes]:
        return io.BufferedWriter(_Upload(self._arrow, self._inner(name), self._path(name)), _BUFFER)

    def move(self, name: str, target: str) -> None:
        if self._arrow.type_name == "s3" and (self.size(name) or 0) > _LARGEST_COPY:
            self._copy_through_here(name, target)
            self._arrow.delete_file(self._inner(name))
        else:
            self._arrow.move(self._inner(name), self._inner(target))

    def move_all(self, targets: Mapping[str, str]) -> None:
        for name, target in targets.items():
            self.move(name, target)

    def remove(self, name: str) -> None:
        if entry := self.filesystem.stat(self._path(name)):
            with suppress(FileNotFoundError):
                (self._arrow.delete_file if entry.kind == "file" else self._arrow.delete_dir)(self._inner(name))

    def sync(self, folder: str = "") -> None:
        """A store has made each operation durable by the time it answers."""

    def _copy_through_here(self, name: str, target: str) -> None:
        try:
            with self.filesystem.open(self._path(name)) as source, self.create(target) as copy:
                copyfileobj(source, copy, _BUFFER)
        except BaseException:
            self.remove(target)  # Closing the stream has published what it held.
            raise

    @property
    def _arrow(self) -> Any:
        return self.filesystem.filesystem

    def _path(self, name: str) -> str:
        return f"{self.location}/{name}".rstrip("/")

    def _inner(self, name: str) -> str:
        return self.filesystem.inner(self._path(name))


class _Upload(io.RawIOBase):
    """An object on its way to the store. Its errors name it."""

    def __init__(self, filesystem: Any, inner: str, path: str) -> None:
        self._path = path
        self._stream: Any = None
        with self._naming_errors():
            self._stream = filesystem.open_output_stream(inner, compression=None)

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with self._naming_errors():
            # The upload may go on after this returns, when the caller has reused its buffer.
            return int(self._stream.write(bytes(data)))

    def tell(self) -> int:
        return int(self._stream.tell())

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._stream is not None:
                with self._naming_errors():
                    self._stream.close()

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror or str(error), self._path) from None
