"""Typed pairs in the engine's own block format, for one job to hand to the next."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import IO, TYPE_CHECKING, Any

from fastmr._native.pairs import PairRecords, PairsWriter, read_pairs
from fastmr.errors import InputError
from fastmr.formats import hooks
from fastmr.formats.base import Split, Writer
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.files import FileInput, Paths

if TYPE_CHECKING:
    import pyarrow as pa


class Pairs(FileInput):
    """The pairs that `output_format="pairs"` stored. Values may be pickles, so read only files that you trust."""

    _unpacks = True
    _position = "key"

    def __init__(self, paths: Paths, *, filesystem: Any = None) -> None:
        super().__init__(paths, filesystem)

    def read(self, split: Split) -> PairRecords:
        stream, end = self._open(split)
        if end is None:  # It is compressed or in an archive, and its index is at the end.
            stream = _copied(stream)
        records = self._split_in_hand = read_pairs(stream, split.path, split.start, end)
        return records

    def _share_before(self, split: Split, key: Any, count: int) -> float:
        return self._split_in_hand.share if self._split_in_hand else 0.0

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """The columns `key` and `value`. A tuple is a list, or a struct if its items differ in type."""
        import pyarrow as pa

        from fastmr.formats.arrow import BATCH_BYTES, CONVERSION_ERRORS
        from fastmr.formats.decoding import decode_column

        with closing(self.read(split)) as records:
            while pairs := records.cells(BATCH_BYTES):
                try:
                    columns = [decode_column(cells, tuples_as_lists=True) for cells in pairs]
                except CONVERSION_ERRORS as error:
                    raise InputError(
                        f"The pairs of {split.path} do not fit Arrow columns: {error}. Read them with a mapper."
                    ) from None
                yield pa.RecordBatch.from_arrays(columns, ["key", "value"])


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
