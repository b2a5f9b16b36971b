"""What one attempt is lent: its scratch folder, its input from other hosts, and its place in the output."""

import errno
import io
import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import IO, Any

from msgspec.structs import replace

from fastmr._native.indexes import Indexes
from fastmr.code.loading import LoadedProgram
from fastmr.errors import UsageError
from fastmr.spec import Done, Failed, Segment
from fastmr.storage.destination import Destination, marker_name, staged_name
from fastmr.storage.names import kept_name, kept_part
from fastmr.wire.messages import Data, Read
from fastmr.worker.orders import Assign, Load, Outcome, upload_folder

_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
"""A host may see the output folder and be unable to write in it."""
_FIRST_BLOCK = 64 << 10
_LARGEST_BLOCK = 4 << 20


class RoundEnv:
    """What the attempts of one round in one process share."""

    def __init__(self, load: Load, side_files: Mapping[str, str]) -> None:
        self.load = load
        self.side_files = side_files
        self.destination: Destination = pickle.loads(load.destination)
        self.memory = max(load.memory - self.destination.memory, load.memory // 2)
        self.indexes = Indexes(load.host, load.reducers, load.memory, Segment)
        self.program = LoadedProgram(load.program, load.blobs)
        self._shared: bool | None = None

    def shares_output(self) -> bool:
        """Whether this host can write into the very folder that the driver has claimed."""
        if self._shared is None:
            self._shared = False
            with suppress(OSError):
                self._shared = self.destination.size(marker_name(self.load.token)) is not None
        return self._shared


class SlotAttemptEnv:
    """The `AttemptEnv` of one attempt. `ask` gets a block of a file that only another host holds."""

    def __init__(
        self, round: RoundEnv, order: Assign, cell: memoryview, ask: Callable[[Read], Data] | None = None
    ) -> None:
        self.host = round.load.host
        self.memory = round.memory
        self.folder = order.folder
        self.cell = cell
        self._round = round
        self._order = order
        self._ask = ask
        self._elsewhere = set(order.elsewhere)
        self._staged: list[str] = []
        self._uploads: dict[str, str] = {}
        self._part = b""
        self._input_lost = False

    def segments(self) -> Sequence[Segment]:
        local = self._round.indexes.segments(self._order.local, self._order.task.index)
        if not self._order.fetched:
            return local
        return sorted([*local, *self._order.fetched], key=attrgetter("source"))

    def open_input(self, path: str) -> IO[bytes] | None:
        name = os.fsencode(path)
        if name in self._elsewhere:
            return io.BufferedReader(_RemoteFile(lambda offset, size: self._fetch(name, offset, size)))
        on_driver, here = self._round.load.kept
        return open(here + part, "rb") if (part := kept_name(name, on_driver)) else None

    def create(self, name: str) -> IO[bytes]:
        if (keep := self._round.load.keep) and name.startswith("part-"):
            self._part = kept_part(keep, self._order.task.index, self._order.serial)
            os.makedirs(keep, exist_ok=True)
            return open(self._part, "wb")
        if self._round.shares_output():
            self._staged.append(staged_name(self._round.load.token, self._order.serial, name))
            try:
                return self._round.destination.create(self._staged[-1])
            except OSError as error:
                if error.errno not in _READ_ONLY:
                    raise
        folder = upload_folder(self.folder)
        os.makedirs(folder, exist_ok=True)
        return open(self._uploads.setdefault(name, os.path.join(folder, str(len(self._uploads)))), "wb")

    def shipped(self, name: str) -> str:
        if name not in self._round.side_files:
            raise UsageError(f"No side file is named {name!r}. Send it with files=[...] (--file).")
        return self._round.side_files[name]

    def outcome(self, result: Done | Failed) -> Outcome:
        if isinstance(result, Done):
            return Outcome(result, {name: path for name, path in self._uploads.items() if name in result.files})
        for name in self._staged:
            with suppress(OSError):
                self._round.destination.remove(name)
        with suppress(OSError):
            os.unlink(self._part)
        return Outcome(replace(result, cause="lost") if self._input_lost else result)

    def _fetch(self, path: bytes, offset: int, size: int) -> Data:
        assert self._ask is not None
        answer = self._ask(Read(self._order.serial, path, offset, size))
        if answer.error:
            self._input_lost = True
            raise OSError(answer.error)
        return answer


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
