"""Folders that one run at a time may use. A lock ends with its process, and no forked child inherits it."""

import fcntl
import os
from typing import IO
from weakref import WeakSet

from fastmr.errors import UsageError
from fastmr.status import log

_held: WeakSet[IO[bytes]] = WeakSet()
os.register_at_fork(after_in_child=lambda: [lock.close() for lock in _held])


def lock(folder: str, refusal: str, *, private: bool = False) -> IO[bytes]:
    """Make the folder, and hold it until the file returned is closed. A `private` one must be this user's alone."""
    while True:
        os.makedirs(folder, 0o700 if private else 0o777, exist_ok=True)
        if private and os.lstat(folder).st_uid != os.geteuid():
            raise UsageError(f"{folder} belongs to another user. Name another folder with scratch (--scratch).")
        file = open(os.path.join(folder, "lock"), "ab", 0)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(refusal) from None
        except OSError as error:
            log.warning("%s cannot be locked (%s), so a second run into it would not be noticed.", folder, error)
        if os.fstat(file.fileno()).st_nlink:  # Otherwise its holder has just finished, and removed it.
            _held.add(file)
            return file
        file.close()
