"""The folder behind `cache(folder)`: an entry for each input file, made of pieces. docs/file-format.md has the format.

Files get their names only when they are whole, and nothing is used unless its checksum holds, so none needs an fsync.
A piece is named by its content, and a sound one is never written again. Only names of the forms here are ever removed,
and only while no other run uses the folder. Methods raise `OSError`.
"""

import fcntl
import json
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

VERSION = 1
_BLOCK = 1 << 20
_OWN = re.compile(r"(?P<branch>\d+)-[0-9a-f]{32}\.(entry|pairs)|[0-9a-f]{32}\.tmp")


class Entry(NamedTuple):
    """What the steps made of one file."""

    file: str
    pieces: list[str]
    """The checksums of the `pairs` files that hold its items, in order."""
    counters: dict[str, int]
    skipped: list[list[Any]]
    """For each bad record: its file, offset, content and error."""


class CacheFolder:
    """In use from when it is made until `close`. A `branch` is the number of one of the dataset's inputs."""

    def __init__(self, folder: str) -> None:
        self.path = os.path.join(folder, f"fastmr-cache-{VERSION}")
        self._needed: set[str] = set()
        os.makedirs(self.path, exist_ok=True)
        self._users = open(os.path.join(self.path, "users.lock"), "a+b", 0)  # noqa: SIM115
        fcntl.flock(self._users, fcntl.LOCK_SH)

    def close(self) -> None:
        with self._users:
            fcntl.flock(self._users, fcntl.LOCK_UN)  # Workers that were forked meanwhile share the lock.

    def piece_path(self, branch: int, checksum: str) -> str:
        return os.path.join(self.path, f"{branch}-{checksum}.pairs")

    def find(self, branch: int, key: str) -> Entry | None:
        """None unless the entry and all its pieces are sound. Any thread may call it."""
        try:
            with open(self._entry_path(branch, key), "rb") as file:
                line, _, checksum = file.read().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum_line(line) or (fields := json.loads(line))["key"] != key:
            return None
        entry = Entry(*(fields[name] for name in Entry._fields))
        return entry if all(_holds(self.piece_path(branch, piece), piece) for piece in entry.pieces) else None

    def add_piece(self, branch: int, source: IO[bytes], size: int) -> str:
        """Store the next `size` bytes, and give their checksum."""
        digest = xxh3_128()
        with self._temporary() as copy:
            for start in range(0, size, _BLOCK):
                digest.update(block := source.read(min(_BLOCK, size - start)))
                copy.write(block)
            copy.close()
            with self._alone_in_changing():
                if not _holds(path := self.piece_path(branch, digest.hexdigest()), digest.hexdigest()):
                    os.replace(copy.name, path)
        return digest.hexdigest()

    def add(self, branch: int, key: str, entry: Entry) -> None:
        line = json.dumps({"format": "fastmr-cache", "version": VERSION, "key": key, **entry._asdict()}).encode()
        with self._temporary() as file:
            file.write(line + b"\n" + _checksum_line(line))
            file.close()
            os.replace(file.name, self._entry_path(branch, key))

    def keep_only(self, branch: int, branches: int, entries: Collection[tuple[str, Entry]]) -> None:
        """Remove the branch's other entries, those of branches that are gone, and what killed runs left.

        While another run uses the folder, that is left to a later one.
        """
        for key, entry in entries:
            self._needed.update([self._entry_path(branch, key), *(self.piece_path(branch, at) for at in entry.pieces)])
        with self._alone_in_changing():  # Nobody else can remove anything while the lock changes its kind.
            try:
                with suppress(BlockingIOError):
                    fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    for name in os.listdir(self.path):
                        own, path = _OWN.fullmatch(name), os.path.join(self.path, name)
                        number = int(own["branch"] or branch) if own else -1
                        if (number == branch or number >= branches) and path not in self._needed:
                            os.unlink(path)
            finally:
                fcntl.flock(self._users, fcntl.LOCK_SH)

    def _entry_path(self, branch: int, key: str) -> str:
        return os.path.join(self.path, f"{branch}-{key}.entry")

    @contextmanager
    def _temporary(self) -> Iterator[IO[bytes]]:
        path = os.path.join(self.path, f"{os.urandom(16).hex()}.tmp")
        try:
            with open(path, "xb") as file:
                yield file
        finally:
            with suppress(FileNotFoundError):
                os.unlink(path)

    @contextmanager
    def _alone_in_changing(self) -> Iterator[None]:
        with open(os.path.join(self.path, "change.lock"), "ab", 0) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(lock, fcntl.LOCK_UN)


def _checksum_line(line: bytes) -> bytes:
    return xxh3_128_hexdigest(line).encode() + b"\n"


def _holds(path: str, checksum: str) -> bool:
    digest = xxh3_128()
    with suppress(OSError), open(path, "rb", 0) as file:
        while block := file.read(_BLOCK):
            digest.update(block)
        return digest.hexdigest() == checksum
    return False
