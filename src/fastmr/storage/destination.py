"""Where output goes, and the few operations that differ between a folder and an object store.

An attempt writes under a name that no other attempt uses, inside `TEMPORARY`. It commits when the coordinator's
journal names it. Only when every task has committed are the files moved into place, and `_SUCCESS` comes last.
So no step relies on an atomic rename, and an attempt that was given up can never touch the output.
"""

import errno
import io
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import IO, Protocol

from xxhash import xxh3_128_hexdigest

from fastmr.storage.names import in_partition

TEMPORARY = "_temporary"


class Destination(Protocol):
    """An output folder. It is pickled and sent to every slot. Names are relative to it, with `/` between folders.

    Methods raise `OSError`.
    """

    location: str
    """An absolute path or a URL, without a trailing slash."""
    memory: int
    """The most bytes that writing takes in one process, which count against a slot's memory."""

    def names(self, folder: str = "") -> list[str]:
        """The files and folders directly in `folder`; none if it does not exist."""

    def size(self, name: str) -> int | None:
        """None if there is no such file."""

    def read(self, name: str) -> bytes: ...

    def make_folder(self, name: str) -> None:
        """Make the folder and its parents, where the store needs that."""

    def create(self, name: str) -> IO[bytes]:
        """Start the file afresh, in a folder that was made. It is durable once closed."""

    def move(self, name: str, target: str) -> None:
        """Move a file, replacing `target`. If interrupted, it leaves the file whole under one name or both.

        It can be repeated: a file that is gone counts as moved if `target` exists.
        """

    def move_all(self, targets: Mapping[str, str]) -> None:
        """`move` each file to its target, in any order, and several at once where that is faster."""

    def remove(self, name: str) -> None:
        """Remove a file, or a folder with all in it, if it exists."""

    def sync(self, folder: str = "") -> None:
        """Make the moves and removals in `folder` durable."""


def marker_name(token: str) -> str:
    """A file that exists while the run with this token owns the output. A host that sees it shares the output."""
    return f"{TEMPORARY}/{token}/owner"


def staged_name(token: str, serial: int, name: str) -> str:
    """Where an attempt writes the file that is to become `name`."""
    if in_partition(name):  # Its folders may be too long for one name, or differ from another's in case alone.
        folder, leaf = os.path.split(name)
        name = f"{xxh3_128_hexdigest(os.fsencode(folder))}-{leaf}"
    return f"{TEMPORARY}/{token}/{serial}-{name.replace('+', '++').replace('/', '+-')}"


def sync_descriptor(fd: int) -> None:
    """Make a file or folder durable, where its file system can. Many SMB and FUSE mounts cannot sync a folder."""
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOSYS):
            raise


class Folder:
    """A `Destination` on a file system."""

    memory = 0

    def __init__(self, path: str, fsync: bool) -> None:
        self.location = os.path.abspath(path)
        self._fsync = fsync

    def names(self, folder: str = "") -> list[str]:
        try:
            return os.listdir(self._path(folder))
        except FileNotFoundError:
            return []

    def size(self, name: str) -> int | None:
        try:
            return os.path.getsize(self._path(name))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(self, name: str) -> bytes:
        with open(self._path(name), "rb") as file:
            return file.read()

    def make_folder(self, name: str) -> None:
        os.makedirs(self._path(name), exist_ok=True)

    def create(self, name: str) -> IO[bytes]:
        return io.BufferedWriter(_OutputFile(self._path(name), self._fsync))

    def move(self, name: str, target: str) -> None:
        try:
            os.replace(self._path(name), self._path(target))
        except FileNotFoundError:
            if self.size(target) is None:
                raise

    def move_all(self, targets: Mapping[str, str]) -> None:
        for name, target in targets.items():
            self.move(name, target)

    def remove(self, name: str) -> None:
        path = self._path(name)
        if os.path.isdir(path) and not os.path.islink(path):
            shutil.rmtree(path)
        else:
            with suppress(FileNotFoundError):
                os.unlink(path)

    def sync(self, folder: str = "") -> None:
        if self._fsync:
            fd = os.open(self._path(folder), os.O_RDONLY)
            try:
                sync_descriptor(fd)
            finally:
                os.close(fd)

    def _path(self, name: str) -> str:
        return os.path.join(self.location, name)


class _OutputFile(io.FileIO):
    """A file that syncs as it closes, and whose errors name it."""

    def __init__(self, path: str, fsync: bool) -> None:
        super().__init__(path, "w")
        self._fsync = fsync

    def write(self, data: object, /) -> int:
        try:
            return super().write(data)  # type: ignore[arg-type]
        except OSError as error:
            error.filename = self.name
            raise

    def close(self) -> None:
        try:
            if self._fsync and not self.closed:
                sync_descriptor(self.fileno())
        except OSError as error:
            error.filename = self.name
            raise
        finally:
            super().close()
