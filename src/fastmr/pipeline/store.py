"""The folder where a pipeline keeps its finished rounds, and the journal that lets another run pick them up.

The folder is found again from the output's name. It holds `journal` and a subfolder for each round. The journal is
JSON lines: a stamp, then one line for each round, appended only once that round's parts are complete. Nothing here is
synced, so a round's parts are measured against the journal before they are used.
"""

import fcntl
import os
import shutil
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from fastmr.errors import UsageError

STAMP = b'{"format":"fastmr-rounds","version":1}\n'
START_AGAIN = "Run it again without resume."


class Entry(msgspec.Struct):
    """One finished round."""

    name: str
    fingerprint: str
    counters: dict[str, int]
    parts: dict[str, int]
    """The size of each, by name."""


class RoundStore:
    """Open from construction until `close`. While it is open, no other process can open the same one."""

    def __init__(self, scratch: str, output: str, resume: bool) -> None:
        digest = sha256(os.fsencode(f"{os.getuid()} {output}")).hexdigest()[:16]
        self.folder = Path(scratch, f"fastmr-rounds-{digest}")
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (
            self.folder.lstat().st_uid != os.getuid()
        ):  # Rounds hold pickles, and others may write to the scratch folder.
            raise UsageError(f"{self.folder} belongs to another user. Choose another scratch folder.")
        self._journal = (self.folder / "journal").open("a+b")
        try:
            self._lock(output)
            self.entries = self._recover(resume)
        except BaseException:
            self._journal.close()
            raise

    def place(self, number: int) -> Path:
        return self.folder / f"round-{number}"

    def record(self, entry: Entry) -> None:
        self._journal.write(msgspec.json.encode(entry) + b"\n")
        self._journal.flush()
        self.entries.append(entry)

    def files(self, number: int) -> list[str]:
        return [str(self.place(number) / name) for name in self.entries[number - 1].parts]

    def report(self, number: int) -> Any:
        try:
            return msgspec.json.decode((self.place(number) / "_report.json").read_bytes())
        except (OSError, msgspec.DecodeError):
            raise self._damaged(number) from None

    def skipped(self) -> bytes:
        """The records that all the rounds left out, as `_skipped.jsonl` lists them."""
        numbers = [number for number, entry in enumerate(self.entries, 1) if entry.counters.get("skipped.records")]
        return b"".join((self.place(number) / "_skipped.jsonl").read_bytes() for number in numbers)

    def verify(self, number: int) -> None:
        for path, size in zip(self.files(number), self.entries[number - 1].parts.values(), strict=True):
            if not os.path.isfile(path) or os.path.getsize(path) != size:
                raise self._damaged(number)

    def discard(self, number: int) -> None:
        """Remove the round's pairs. Its report stays."""
        for path in self.files(number):
            with suppress(FileNotFoundError):
                os.unlink(path)

    def close(self, *, keep: bool) -> None:
        with self._journal:
            if not keep:
                shutil.rmtree(self.folder, ignore_errors=True)

    def _lock(self, output: str) -> None:
        try:
            fcntl.lockf(self._journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise UsageError(
                f"Another pipeline is writing to {output}. Wait for it, or choose another output."
            ) from None

    def _recover(self, resume: bool) -> list[Entry]:
        """Read the journal if resuming, and remove everything that it does not vouch for."""
        self._journal.seek(0)
        lines = [line for line in self._journal if line.endswith(b"\n")] if resume else []
        try:
            if lines and lines[0] != STAMP:
                raise msgspec.DecodeError
            entries = [msgspec.json.decode(line, type=Entry) for line in lines[1:]]
        except msgspec.DecodeError:
            raise UsageError(f"The journal in {self.folder} is damaged or from a later fastmr. {START_AGAIN}") from None
        self._journal.truncate(sum(map(len, lines)))
        if not lines:
            self._journal.write(STAMP)
        for place in set(self.folder.glob("round-*")) - {self.place(number + 1) for number in range(len(entries))}:
            shutil.rmtree(place)
        return entries

    def _damaged(self, number: int) -> UsageError:
        return UsageError(f"The output of round {number} in {self.folder} is missing or cut short. {START_AGAIN}")
