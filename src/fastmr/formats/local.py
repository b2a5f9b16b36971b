"""Opens a file that is on this host's disk or another's, and tells whether it is still the one that was listed.

A host may hold a copy with another time of modification, so that time alone cannot tell. A file has changed if its
ends differ from the listed one's, or if that time differs and its inode has changed since the listing. A file that has
only grown, as logs do, is read as far as it was listed.
"""

import errno
import io
import os
import zlib
from typing import IO, Any, NamedTuple

from fastmr.errors import UnreadableInput
from fastmr.formats import hooks

_ABSENT_OR_FORBIDDEN = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESTALE, errno.EACCES, errno.EPERM}
_END = 4096


def _explained(path: object, error: OSError) -> Exception:
    if error.errno not in _ABSENT_OR_FORBIDDEN:
        return error
    return UnreadableInput(f"The input {path} cannot be opened: {error.strerror}.")


class _File(io.FileIO):
    """On a network disk, a file that is open can still vanish or be forbidden."""

    def readinto(self, buffer: Any) -> int | None:
        try:
            return super().readinto(buffer)
        except OSError as error:
            raise _explained(self.name, error) from None


def open_file(path: str) -> IO[bytes]:
    """A seekable, buffered stream of a file on this host's disk or on another's."""
    try:
        return hooks.open_input.get()(path) or io.BufferedReader(_File(path))
    except OSError as error:
        raise _explained(path, error) from None


class Version(NamedTuple):
    """A file as it was at the time `seen`. Times are nanoseconds since the epoch."""

    size: int
    modified: int
    seen: int
    inode: int | None = None
    ends: int | None = None
    """A checksum of the first and the last bytes. None, as is `inode`, if the file was only listed."""

    def examined(self, stream: IO[bytes]) -> "Version":
        """With what an open stream of the file adds."""
        status = status_of(stream)
        return self._replace(inode=status and status.st_ino, ends=_ends(stream, self.size))

    def holds(self, stream: IO[bytes]) -> bool:
        """Whether the stream's first `size` bytes are still this version, as far as can be told cheaply."""
        status = status_of(stream)
        size = status.st_size if status else stream.seek(0, os.SEEK_END)
        if status and (size, status.st_mtime_ns) == (self.size, self.modified):
            return True
        if size < self.size or (self.ends is not None and self.ends != _ends(stream, self.size)):
            return False
        if size > self.size:
            return self.ends is not None and (not status or self.inode in (None, status.st_ino))
        return not status or status.st_ctime_ns < self.seen


def status_of(stream: IO[bytes]) -> os.stat_result | None:
    """None for a file on another host."""
    return os.fstat(stream.fileno()) if isinstance(getattr(stream, "raw", None), io.FileIO) else None


def _ends(stream: IO[bytes], size: int) -> int:
    checksum = 0
    for start in (0, max(size - _END, 0)):
        stream.seek(start)
        checksum = zlib.crc32(stream.read(min(_END, size)), checksum)
    stream.seek(0)
    return checksum
