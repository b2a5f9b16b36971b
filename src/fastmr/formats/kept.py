"""An earlier round of the same run, as input. Its parts may be on any host, so nothing here looks for them."""

from collections.abc import Iterator, Mapping
from typing import IO, Any, Self

from fastmr.formats.base import Split
from fastmr.formats.files import FileInfo, open_file
from fastmr.formats.pairs import Pairs


class KeptPairs(Pairs):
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

    def _parts(self, split: Split) -> Iterator[Split]:
        yield split

    def _open(self, split: Split) -> tuple[IO[bytes], int | None]:
        return open_file(split.path), split.start + split.size
