"""An earlier round of the same run, as input. Its parts may be on any host, so nothing here looks for them."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from typing import IO, Any, Self

from fastmr.formats.base import Split
from fastmr.formats.files import FileInfo, open_file
from fastmr.formats.pairs import Pairs
from fastmr.formats.windows import Windows


class KeptPairs(Pairs):
    _starts_anywhere = True

    def __init__(self, number: int, parts: Mapping[str, int]) -> None:
        super().__init__(list(parts))
        self._number = number
        self._listing = [FileInfo(path, size, 0) for path, size in parts.items()]

    def __reduce__(self) -> tuple[Any, ...]:
        """Tasks learn the paths from their splits, so a job that is repeated keeps one program."""
        return KeptPairs, (0, {})

    def __copy__(self) -> Self:
        return self

    def _identity(self) -> int:
        return self._number

    def splits(self, split_size: int) -> Iterator[Split]:
        return (split for file in self._list() for split in self._split_file(file, split_size))

    def _windows(self, split: Split, windows: Windows) -> Iterator[Split]:
        end = split.start + split.size
        for low, high in takewhile(lambda window: window[0] < end, windows.after(split.start, 1)):
            yield Split(split.path, low, min(high, end) - low)

    def _parts(self, split: Split) -> Iterator[Split]:
        yield split

    def _open(self, split: Split) -> tuple[IO[bytes], int | None]:
        return open_file(split.path), split.start + split.size
