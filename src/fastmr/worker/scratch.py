"""One round's scratch folders on one host: `<scratch>/fastmr-<token>-<random>/<serial>/`.

The agent that owns a folder holds a lock in it. One whose lock is free was left by an agent that has gone, and the
next agent with the same token takes it over: to offer its map output to a resumed run, and in the end to remove it.
"""

import fcntl
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from tempfile import gettempdir, mkdtemp

from fastmr.task.spec import MAP_OUTPUT
from fastmr.worker.disposal import Disposal, remove

_LOCK = "lock"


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
        """Claim the folders that were left, and return the map output in them, by serial."""
        outputs = {}
        for root in self._left():
            for name in os.listdir(root):
                if name.isdecimal() and os.path.exists(path := os.path.join(root, name, MAP_OUTPUT)):
                    outputs[int(name)] = path
        return outputs

    def release(self, keep: Sequence[str] = ()) -> None:
        """Remove everything but these map output files."""
        kept = {os.path.dirname(path) for path in keep}
        roots = {os.path.dirname(folder) for folder in kept}
        for root, lock in self._locks.items():
            if root in roots:
                for entry in os.scandir(root):
                    if entry.name != _LOCK and entry.path not in kept:
                        (remove if entry.is_dir() else os.unlink)(entry.path)
            else:
                self._disposal.remove(root)
            os.close(lock)
            with suppress(OSError):  # NFS has kept the lock's name until now.
                os.rmdir(root)
        self._locks.clear()

    def sweep(self) -> None:
        """Remove everything with this token, but what other live agents hold."""
        self.take_over()
        self.release()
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
