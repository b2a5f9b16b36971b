"""One run's scratch folders on one host: `<scratch>/fastmr-<token>-<random>/`, with a folder for each attempt.

The agent that owns a folder holds a lock in it. One whose lock is free was left by an agent that has gone, and the
next agent with the same token takes it over: to offer its finished work to the run, and in the end to remove it.
"""

import fcntl
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from tempfile import gettempdir, mkdtemp

from fastmr.errors import UsageError
from fastmr.spec import MAP_OUTPUT
from fastmr.worker.disposal import Disposal, remove

_LOCK = "lock"
KEPT = "rounds"
"""The folder, in the first of them, that holds kept parts."""


def first(parents: Sequence[str]) -> str:
    return parents[0] if parents else gettempdir()


def prepare_here(parents: Sequence[str]) -> list[str]:
    """`prepare`, for the driver."""
    try:
        return prepare(parents)
    except OSError as error:
        raise UsageError(trouble("this machine", error)) from None


def prepare(parents: Sequence[str]) -> list[str]:
    """The scratch folders to use, which now exist."""
    folders = [os.path.abspath(os.path.expanduser(parent)) for parent in parents] or [gettempdir()]
    for folder in folders:
        os.makedirs(folder, exist_ok=True)
    return folders


def trouble(host: str, error: OSError) -> str:
    return (
        f"Scratch space on {host} cannot be used: {error}. "
        "Free some space there, or name another folder with scratch (--scratch)."
    )


def kept_parts(folder: str) -> list[str]:
    """Each as what follows `folder` in its path."""
    return [os.path.join(parent, name).removeprefix(folder) for parent, _, names in os.walk(folder) for name in names]


class Scratch:
    def __init__(self, parents: Sequence[str], token: str, disposal: Disposal) -> None:
        self._disposal = disposal
        self._parents = parents
        self._prefix = f"fastmr-{token}-"
        self._own: list[str] = []
        self._locks: dict[str, int] = {}

    def create(self) -> None:
        for parent in self._parents:
            root = mkdtemp(prefix=self._prefix, dir=parent)
            self._own.append(root)
            # The lock gets its name only once it is held, so that nobody takes over a folder that is being made.
            unnamed = os.path.join(root, f"{_LOCK}.new")
            self._locks[root] = os.open(unnamed, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._locks[root], fcntl.LOCK_EX)
            os.rename(unnamed, os.path.join(root, _LOCK))

    def path(self, number: int, name: str = "") -> str:
        """A place for attempt or partition `number`. The numbers take turns among the disks."""
        return os.path.join(self._own[number % len(self._own)], name or str(number))

    def take_over(self) -> dict[int, str]:
        """Claim the folders that were left, make their kept parts this agent's, and return their map output."""
        outputs = {}
        for root in self._left():
            for name in os.listdir(root):
                if name.isdecimal() and os.path.exists(path := os.path.join(root, name, MAP_OUTPUT)):
                    outputs[int(name)] = path
            for part in kept_parts(os.path.join(root, KEPT)):
                with suppress(OSError):
                    os.makedirs(os.path.dirname(target := self.path(0, KEPT) + part), exist_ok=True)
                    os.rename(os.path.join(root, KEPT) + part, target)
        return outputs

    def discard(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._disposal.remove(path)
        self._disposal.free()

    def release(self, keep: Iterable[str] = ()) -> None:
        """Remove everything but these entries of the folders, and what other live agents hold."""
        kept = set(keep)
        roots = {os.path.dirname(path) for path in kept}
        if not kept:
            list(self._left())
        for root, lock in self._locks.items():
            for entry in os.scandir(root) if root in roots else ():
                if entry.name != _LOCK and entry.path not in kept:
                    remove(entry.path)
            if root not in roots:
                self._disposal.remove(root)
            os.close(lock)
            with suppress(OSError):  # NFS has kept the lock's name until now.
                os.rmdir(root)
        self._locks.clear()
        self._disposal.free()

    def _left(self) -> Iterator[str]:
        for parent in self._parents:
            with suppress(OSError):
                for name in os.listdir(parent):
                    root = os.path.join(parent, name)
                    if name.startswith(self._prefix) and root not in self._locks and self._claim(root):
                        yield root

    def _claim(self, root: str) -> bool:
        try:
            lock = os.open(os.path.join(root, _LOCK), os.O_RDWR | os.O_NOFOLLOW)
        except OSError:
            return False
        with suppress(OSError):
            if os.lstat(root).st_uid == os.geteuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._locks[root] = lock
                return True
        os.close(lock)
        return False
