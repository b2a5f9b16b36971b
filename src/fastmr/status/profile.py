"""Merges the profiles of all committed attempts into one file that `pstats` reads."""

import marshal
import os
from pstats import Stats
from typing import Any

from fastmr.errors import UsageError


class MergedProfile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.abspath(path)
        if os.path.isdir(self.path) or not os.access(os.path.dirname(self.path), os.W_OK):
            raise UsageError(f"The profile cannot be written to {path}. Name a file in a folder that you can write to.")
        self._total: Any = Stats()

    def add(self, marshalled: bytes) -> None:
        one: Any = Stats()
        one.stats = marshal.loads(marshalled)
        self._total.add(one)

    def write(self) -> bool:
        """Write the file, unless there is nothing in it: `pstats` refuses an empty profile."""
        if not self._total.stats:
            return False
        self._total.dump_stats(self.path)
        return True
