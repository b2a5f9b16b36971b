"""The files and archives of `-files` and `-archives`, from the driver to the programs' working folders.

They travel as one side folder of the job. The first task on each host makes a copy, with the archives unpacked and the
files executable, so the user's own are never changed.
"""

import fcntl
import os
import shutil
from collections.abc import Iterable
from typing import NamedTuple

from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.task.context import context

_SIDE_FOLDER = "fastmr-stream-files"


class Shipment(NamedTuple):
    files: tuple[str, ...] = ()
    archives: tuple[str, ...] = ()
    """Both by their names in the working folder."""

    def on_this_host(self) -> dict[str, str]:
        """Name -> path."""
        ready = os.path.join(hooks.shared_scratch.get() or context().scratch, _SIDE_FOLDER)
        if (names := self.files + self.archives) and not os.path.isdir(ready):
            with open(f"{ready}.lock", "wb") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not os.path.isdir(ready):
                    self._copy(context().file(_SIDE_FOLDER), begun := f"{ready}.begun")
                    os.rename(begun, ready)
        return {name: os.path.join(ready, name) for name in names}

    def _copy(self, sent: str, folder: str) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # A task may have been killed at this.
        os.mkdir(folder)
        for name in self.files:
            _copy_executable(os.path.join(sent, name), os.path.join(folder, name))
        for name in self.archives:
            from fastmr.streaming.archives import unpack

            unpack(os.path.join(sent, name), os.path.join(folder, name))


def _copy_executable(source: str, target: str) -> None:
    if os.path.isdir(source):
        os.mkdir(target)
        for name in os.listdir(source):
            _copy_executable(os.path.join(source, name), os.path.join(target, name))
    elif os.path.isfile(source):
        shutil.copyfile(source, target)
        os.chmod(target, 0o700)


class Gathered:
    """On the driver. `files` and `archives` are each `PATH` or `PATH#NAME`."""

    def __init__(self, files: Iterable[str], archives: Iterable[str]) -> None:
        self.paths: dict[str, str] = {}
        """Name -> path."""
        names = [
            tuple(dict.fromkeys(name for each in given for name in self._add(each))) for given in (files, archives)
        ]
        self.shipment = Shipment(*names)
        for name in self.shipment.archives:
            from fastmr.streaming.archives import check

            if name in self.shipment.files or not os.path.isfile(self.paths[name]):
                raise UsageError(f"The archive {self.paths[name]} is a folder, or is also among the files to ship.")
            check(self.paths[name])

    def _add(self, given: str) -> Iterable[str]:
        from glob import glob

        from fastmr.streaming.paths import plain_path

        pattern, mark, link = (given, "", "") if os.path.exists(given) or "#" not in given else given.rpartition("#")
        pattern = plain_path(pattern)
        if "://" in pattern:
            raise UsageError(f"Only files on this machine can be shipped. Copy {pattern} here first.")
        paths = [pattern] if os.path.exists(pattern) else sorted(glob(pattern))
        if not paths:
            raise UsageError(f"The file to ship, {pattern}, does not exist.")
        for path in map(os.path.abspath, paths):
            name = link if mark else os.path.basename(path)
            if name in ("", ".", "..") or "/" in name:
                raise UsageError(f"In {given}, the name in the working folder must be a plain name, with no /.")
            if not (os.path.isfile(path) or os.path.isdir(path)) or not os.access(path, os.R_OK):
                raise UsageError(f"The file to ship, {path}, is not a file or folder that can be read.")
            if self.paths.setdefault(name, path) != path:
                raise UsageError(f"{self.paths[name]} and {path} would both be named {name}. Add #NAME to one.")
            yield name

    def side_files(self, temporary: str) -> list[str]:
        """The job's `files`, which are links in a folder that must outlast the job."""
        os.mkdir(folder := os.path.join(temporary, _SIDE_FOLDER))
        for name, path in self.paths.items():
            os.symlink(path, os.path.join(folder, name))
        return [folder] if self.paths else []
