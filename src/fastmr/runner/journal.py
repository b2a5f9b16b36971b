"""The record of what a round has committed, from which `resume` continues.

Each line is the CRC-32 of a JSON object in eight hex digits, a space, and the object. The first is a `Header`.
Lines are only appended, and every prefix is a state that the round was in, so reading stops at the first bad one.
"""

import os
import zlib

import msgspec
from msgspec import Struct

from fastmr.code.fingerprint import Identity as Identity
from fastmr.errors import UsageError
from fastmr.task.spec import Done, Kind

VERSION = 1


class Header(Struct, tag=True):
    version: int
    token: str
    identity: Identity
    overwrite: bool


class Resumed(Struct, tag=True):
    """Another run took over here."""


class Boundaries(Struct, tag=True):
    keys: list[bytes]


class Commit(Struct, tag=True):
    kind: Kind
    index: int
    serial: int
    local: bool
    done: Done
    sizes: list[int]
    """Of the staged files, in the order of `done.files`."""


class Undone(Struct, tag=True):
    """The reduce read map output that has since changed."""

    index: int


class Publishing(Struct, tag=True):
    """Every task has committed, and files are being moved into place."""


Record = Header | Resumed | Boundaries | Commit | Undone | Publishing


class History:
    """The state that a journal's records add up to."""

    def __init__(self, header: Header) -> None:
        self.header = header
        self.resumes = 0
        self.boundaries: list[bytes] | None = None
        self.commits: dict[tuple[Kind, int], Commit] = {}
        self.publishing = False
        self.length = 0
        """Bytes of the journal that were good when it was read."""

    def apply(self, record: Record) -> None:
        match record:
            case Commit():
                self.commits[record.kind, record.index] = record
            case Undone():
                self.commits.pop(("reduce", record.index), None)
            case Boundaries():
                self.boundaries = record.keys
            case Resumed():
                self.resumes += 1
            case Publishing():
                self.publishing = True


class _Versioned(Struct):
    version: int


def read(path: str) -> History | None:
    """None if there is no journal, or it lacks a whole header."""
    if not os.path.exists(path):
        return None
    history = None
    decoder = msgspec.json.Decoder(Record)
    with open(path, "rb") as file:
        for line in file:
            content = line[9:-1]
            if line != _line(content):
                break
            if history is None and (version := msgspec.json.decode(content, type=_Versioned).version) != VERSION:
                raise UsageError(
                    f"{path} is a journal of format {version}, which this version of fastmr cannot read. "
                    "Use the version that wrote it, or remove its folder to start afresh."
                )
            record = decoder.decode(content)
            if history is None:
                assert isinstance(record, Header)
                history = History(record)
            history.apply(record)
            history.length += len(line)
    return history


class Journal:
    """Continues `history` at `path`, and keeps it up to date."""

    def __init__(self, path: str, history: History) -> None:
        self.history = history
        self._file = open(path, "ab", 0)  # noqa: SIM115
        self._file.truncate(history.length)
        self.append(Resumed() if history.length else history.header)

    def append(self, record: Record) -> None:
        line = _line(msgspec.json.encode(record))
        while line:
            line = line[self._file.write(line) :]
        self.history.apply(record)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _line(content: bytes) -> bytes:
    return b"%08x %b\n" % (zlib.crc32(content), content)
