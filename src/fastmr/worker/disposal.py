"""Removes scratch folders without making the job wait for the kernel to free their pages and blocks.

That takes about as long as reading them, and happens only when a file has neither a name nor an open descriptor. So
large files are held open while their names are removed, and closed afterwards: between rounds by the agent, and at
the end by a process that outlives it for just that long.
"""

import os
import resource
import shutil
from contextlib import suppress
from stat import S_ISDIR

_LARGE = 256 << 10
_WORTH_A_PROCESS = 8
"""Files."""


def remove(path: str) -> None:
    """Remove a file or a folder, as far as that can be done."""
    try:
        os.unlink(path)
    except OSError:
        shutil.rmtree(path, ignore_errors=True)


class Disposal:
    """For one thread at a time, but any may set `hurry`."""

    def __init__(self) -> None:
        self.hurry = False
        """Leave the rest to `close_in_background`."""
        self._held: list[int] = []
        self._most = min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4, 4096)

    def remove(self, root: str) -> None:
        with suppress(OSError):
            self._remove_names(root)
        if os.path.lexists(root):  # NFS keeps a name for a file that is open.
            while self._held:
                os.close(self._held.pop())
            remove(root)

    def _remove_names(self, path: str) -> None:
        status = os.lstat(path)
        if S_ISDIR(status.st_mode):
            for name in os.listdir(path):
                self._remove_names(os.path.join(path, name))
            os.rmdir(path)
        else:
            if status.st_size >= _LARGE and len(self._held) < self._most:
                self._held.append(os.open(path, os.O_RDONLY | os.O_NOFOLLOW))
            os.unlink(path)

    def free(self) -> None:
        while self._held and not self.hurry:
            os.close(self._held.pop())

    def close_in_background(self) -> None:
        """Close the files, in a way that returns at once."""
        done, holding = os.pipe()
        if len(self._held) >= _WORTH_A_PROCESS:
            for fd in self._held:
                os.set_inheritable(fd, True)
            streams = [(os.POSIX_SPAWN_DUP2, done, fd) for fd in range(3)]
            with suppress(OSError):
                # It reads until this process has closed the files and then the pipe, so its own exit frees them.
                os.posix_spawn("/bin/cat", ["cat"], {}, file_actions=streams, setsid=True)
        for fd in (*self._held, done, holding):
            os.close(fd)
        self._held.clear()
