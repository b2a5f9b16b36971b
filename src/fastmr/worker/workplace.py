"""What one attempt is lent: its scratch folder, its input from other hosts, and its place in the output."""

import errno
import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import IO, Any

from fastmr._native.indexes import Indexes
from fastmr.errors import UsageError
from fastmr.storage.destination import Destination, marker_name, staged_name
from fastmr.task.spec import Done, Failed, Segment
from fastmr.wire.messages import Data, Read
from fastmr.worker.orders import Assign, Outcome

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
"""A host may see the output folder and be unable to write in it."""
_FIRST_BLOCK = 64 << 10
_LARGEST_BLOCK = 4 << 20


class Site:
    """What the attempts of one round in one process share."""

    def __init__(
        self, host: str, memory: int, reducers: int, token: str, destination: Destination, side_files: Mapping[str, str]
    ) -> None:
        self.host = host
        self.memory = max(memory - destination.memory, memory // 2)
        self.token = token
        self.destination = destination
        self.side_files = side_files
        self.indexes = Indexes(host, reducers, memory, Segment)
        self._shared: bool | None = None

    def shares_output(self) -> bool:
        """Whether this host can write into the very folder that the driver has claimed."""
        if self._shared is None:
            self._shared = False
            with suppress(OSError):
                self._shared = self.destination.size(marker_name(self.token)) is not None
        return self._shared


class Workbench:
    """The `Workplace` of one attempt. `ask` gets a block of a file that only another host holds."""

    def __init__(self, site: Site, order: Assign, cell: memoryview, ask: Callable[[Read], Data] | None = None) -> None:
        self.host = site.host
        self.memory = site.memory
        self.folder = order.folder
        self.cell = cell
        self._site = site
        self._order = order
        self._ask = ask
        self._elsewhere = set(order.elsewhere)
        self._staged: list[str] = []
        self._uploads: dict[str, str] = {}
        self._input_lost = False

    def segments(self) -> Sequence[Segment]:
        local = self._site.indexes.segments(self._order.local, self._order.task.index)
        if not self._order.fetched:
            return local
        return sorted([*local, *self._order.fetched], key=attrgetter("source"))

    def open_input(self, path: str) -> IO[bytes] | None:
        name = os.fsencode(path)
        if name not in self._elsewhere:
            return None
        return io.BufferedReader(_RemoteFile(lambda offset, size: self._fetch(name, offset, size)))

    def create(self, name: str) -> IO[bytes]:
        if self._site.shares_output():
            self._staged.append(staged_name(self._site.token, self._order.serial, name))
            try:
                return self._site.destination.create(self._staged[-1])
            except OSError as error:
                if error.errno not in _READ_ONLY:
                    raise
        folder = upload_folder(self.folder)
        os.makedirs(folder, exist_ok=True)
        return open(self._uploads.setdefault(name, os.path.join(folder, str(len(self._uploads)))), "wb")

    def shipped(self, name: str) -> str:
        if name not in self._site.side_files:
            raise UsageError(f"No side file is named {name!r}. Send it with files=[...] (--file).")
        return self._site.side_files[name]

    def outcome(self, result: Done | Failed) -> Outcome:
        if isinstance(result, Done):
            return Outcome(result, {name: path for name, path in self._uploads.items() if name in result.files})
        for name in self._staged:
            with suppress(OSError):
                self._site.destination.remove(name)
        return Outcome(result, input_lost=self._input_lost)

    def _fetch(self, path: bytes, offset: int, size: int) -> Data:
        assert self._ask is not None
        answer = self._ask(Read(self._order.serial, path, offset, size))
        if answer.error:
            self._input_lost = True
            raise OSError(answer.error)
        return answer


def upload_folder(folder: str) -> str:
    """Where the attempt with this scratch folder keeps the output that the agent is to upload."""
    return f"{folder}-output"


class _RemoteFile(io.RawIOBase):
    """Reads in blocks that grow while the reading is sequential, which suits small splits and long ones."""

    def __init__(self, fetch: Callable[[int, int], Data]) -> None:
        self._fetch = fetch
        self._position = 0
        self._size: int | None = None
        self._block = memoryview(b"")
        self._block_start = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            if self._size is None:
                self._size = self._fetch(0, 0).file_size
            offset += self._size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any, /) -> int:
        target = memoryview(buffer).cast("B")
        skip = self._position - self._block_start
        if not 0 <= skip < len(self._block):
            size = max(_FIRST_BLOCK, len(target), 2 * skip if skip == len(self._block) else 0)
            self._block = memoryview(self._fetch(self._position, min(size, _LARGEST_BLOCK)).data)
            self._block_start, skip = self._position, 0
        data = self._block[skip : skip + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)
