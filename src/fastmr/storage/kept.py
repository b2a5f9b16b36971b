"""The driver's folder of kept rounds, which is found again from the output's name. Nothing in it is synced."""

import os
import shutil
from contextlib import suppress

from fastmr.status.report import Round
from fastmr.storage import locks


class KeptRounds:
    """Held from construction until `close`. Rounds hold pickles, so the folder is private."""

    def __init__(self, scratch: str, output: str) -> None:
        from hashlib import sha256  # It loads OpenSSL, which a single job can do without.

        digest = sha256(os.fsencode(f"{os.getuid()} {output}")).hexdigest()[:16]
        self.folder = os.path.join(scratch, f"fastmr-rounds-{digest}")
        refusal = f"Another pipeline is writing to {output}. Wait for it, or choose another output."
        self._lock = locks.lock(self.folder, refusal, private=True)

    @property
    def empty(self) -> bool:
        return os.listdir(self.folder) == ["lock"]

    def place(self, number: int) -> str:
        return os.path.join(self.folder, f"round-{number}")

    def parts(self, round: Round) -> dict[str, int]:
        """The size of each, by path."""
        return {os.path.join(self.place(round.number), name): size for name, size in round.parts.items()}

    def clear(self) -> None:
        for name in set(os.listdir(self.folder)) - {"lock"}:
            path = os.path.join(self.folder, name)
            shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)

    def close(self, *, keep: bool) -> None:
        with self._lock:
            if not keep:
                shutil.rmtree(self.folder, ignore_errors=True)
        with suppress(OSError):  # NFS has kept the lock's name until now.
            os.rmdir(self.folder)


def is_whole(path: str | bytes, size: int) -> bool:
    try:
        return os.path.getsize(path) == size
    except OSError:
        return False
