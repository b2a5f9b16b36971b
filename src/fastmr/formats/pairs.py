"""Typed pairs in the engine's own block format, for one job to hand to the next."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

from fastmr._native.pairs import PairsWriter, read_pairs
from fastmr.formats import hooks
from fastmr.formats.base import Pair, Split, Writer
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.files import FileInput, Paths


class Pairs(FileInput):
    """The pairs that `output_format="pairs"` stored. Values may be pickles, so read only files that you trust."""

    def __init__(self, paths: Paths, *, filesystem: Any = None) -> None:
        super().__init__(paths, filesystem)

    def read(self, split: Split) -> Iterable[Pair]:
        stream, end = self._open(split)
        if not stream.seekable():  # It is compressed, and its index is at the end.
            stream = _copied(stream)
        return read_pairs(stream, split.path, split.start, end)


def _copied(stream: IO[bytes]) -> IO[bytes]:
    from shutil import copyfileobj

    copy = hooks.temporary_file()
    with stream:
        copyfileobj(stream, copy)
    copy.seek(0)
    return copy


class PairsOutput(CompressibleOutput):
    """Pairs with their types intact."""

    suffix = ".pairs"

    def _writer(self, stream: IO[bytes]) -> Writer:
        return PairsWriter(stream)

    def _reader(self, files: Sequence[str], filesystem: Any) -> Pairs:
        return Pairs(files, filesystem=filesystem)
