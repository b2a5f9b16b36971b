"""The record of what a run has committed, round by round, from which `resume` continues.

Each line is the CRC-32 of a JSON object in eight hex digits, a space, and the object. The first is a `Header`.
Lines are only appended, and every prefix is a state that the run was in, so reading stops at the first bad one.
Only the last commit of each task counts, so counters are exact however often a task ran.
"""

import os
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from fastmr.code.fingerprint import Identity
from fastmr.errors import UsageError
from fastmr.spec import Done, Kind
from fastmr.status.report import Round
from fastmr.storage.destination import sync_descriptor

VERSION = 2


class Header(Struct, tag=True, omit_defaults=True):
    version: int
    token: str
    stale_tokens: list[str] = []
    """Of earlier runs into the same output, whose scratch may still be on some host."""
    identity: Identity | None = None
    """Version 1 had one round, and no `Started`."""


class Resumed(Struct, tag=True):
    """Another run took over here."""


class Started(Struct, tag=True, omit_defaults=True):
    """A round starts from nothing. With no identity, the unfinished round is given up."""

    number: int
    identity: Identity | None = None
    v1: bool = False
    """Release 0.1 made the digests and the splits."""


class Boundaries(Struct, tag=True):
    keys: list[bytes]


class Commit(Struct, tag=True):
    kind: Kind
    index: int
    serial: int
    local: bool
    done: Done
    sizes: list[int]
    """Of the files that it staged in the output, in the order of `done.files`."""


class Undone(Struct, tag=True, omit_defaults=True):
    """The task's part is lost, or came from map output that has since changed."""

    index: int
    kind: Kind = "reduce"


class Publishing(Struct, tag=True):
    """Every task has committed, and files are being moved into place."""


class Finished(Struct, tag=True, omit_defaults=True):
    """A round before the last is complete."""

    round: Round
    side: dict[str, str] = {}
    """Its side outputs: the name that each is to get -> the name under which it is staged."""
    skipped: str = ""
    """Its lines of `_skipped.jsonl`."""
    v1: bool = False


Record = Header | Resumed | Started | Boundaries | Commit | Undone | Publishing | Finished


class _Versioned(Struct):
    version: int


def read(path: str) -> list[Record]:
    """The good records, as this version has them. There are none without a journal or a whole header."""
    records: list[Record] = []
    decoder = msgspec.json.Decoder(Record)
    with suppress(FileNotFoundError), open(path, "rb") as file:
        for line in file:
            content = line[9:-1]
            if line != _line(content):
                break
            if not records and (version := msgspec.json.decode(content, type=_Versioned).version) > VERSION:
                raise UsageError(
                    f"{path} is a journal of format {version}, which this version of fastmr cannot read. "
                    "Use the version that wrote it, or remove its folder to start afresh."
                )
            record = decoder.decode(content)
            if isinstance(record, Header) and record.version == 1:
                records += Header(VERSION, record.token), Started(1, record.identity, v1=True)
            else:
                records.append(record)
    return records


class CommitLog:
    """The state that a run's records add up to. Once it has been saved, it appends each new record to that file."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.header = Header(VERSION, "")
        self.resumes = 0
        self.rounds: list[Finished] = []
        self.started: Started | None = None
        """The unfinished round, to which the next three belong."""
        self.boundaries: list[bytes] | None = None
        self.commits: dict[tuple[Kind, int], Commit] = {}
        self.publishing = False
        self._fd: int | None = None
        self._unwritten = bytearray()
        for record in records:
            self.append(record)

    def save(self, path: str) -> None:
        self._fd = os.open(f"{path}.new", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self.flush(sync=bool(self.resumes))
        os.replace(f"{path}.new", path)

    def append(self, record: Record) -> None:
        """A full disk only puts off the writing."""
        self._apply(record)
        self._unwritten += _line(msgspec.json.encode(record))
        with suppress(OSError):
            self.flush()

    def flush(self, *, sync: bool = False) -> None:
        if self._fd is not None:
            while self._unwritten:
                del self._unwritten[: os.write(self._fd, self._unwritten)]
            if sync:
                sync_descriptor(self._fd)

    def close(self) -> None:
        with suppress(OSError):
            self.flush()
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)

    def in_order(self) -> list[Commit]:
        return [self.commits[task] for task in sorted(self.commits)]

    def counters(self) -> dict[str, int]:
        totals = Counter({"map.local_tasks": 0, "map.remote_tasks": 0})
        for commit in self.commits.values():
            totals.update(commit.done.counters)
            if commit.kind == "map":
                totals["map.local_tasks" if commit.local else "map.remote_tasks"] += 1
        return dict(sorted(totals.items()))

    def _apply(self, record: Record) -> None:
        match record:
            case Commit():
                self.commits[record.kind, record.index] = record
            case Undone():
                self.commits.pop((record.kind, record.index), None)
            case Boundaries():
                self.boundaries = record.keys
            case Publishing():
                self.publishing = True
            case Started() | Finished():
                self.started = record if isinstance(record, Started) and record.identity else None
                self.boundaries, self.commits, self.publishing = None, {}, False
                self.rounds += [record] if isinstance(record, Finished) else []
            case Resumed():
                self.resumes += 1
            case Header():
                self.header = record


def _line(content: bytes) -> bytes:
    return b"%08x %b\n" % (zlib.crc32(content), content)
