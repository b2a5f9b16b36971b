"""Records of a fixed size, such as the sort benchmark's."""

from collections.abc import Iterable
from typing import Any

from fastmr._native.records import FixedRecords
from fastmr.errors import InputError, UsageError
from fastmr.formats.base import Pair, Split
from fastmr.formats.files import MAX_RECORD_SIZE, FileInfo, FileInput, Paths, whole_number


class Records(FileInput):
    """Records of `size` bytes as (the first `key_size` bytes, the rest)."""

    _unpacks = _starts_anywhere = True

    def __init__(self, paths: Paths, size: int = 100, key_size: int = 10, *, filesystem: Any = None) -> None:
        super().__init__(paths, filesystem)
        self._unit = whole_number("The record size", size)
        self._key_size = whole_number("The key size", key_size, least=0)
        if key_size > size:
            raise UsageError(f"The key size, {key_size}, is larger than the record size, {size}.")
        if size > MAX_RECORD_SIZE:
            raise UsageError(f"The record size, {size}, is above the limit of {MAX_RECORD_SIZE >> 20} MB.")

    def read(self, split: Split) -> Iterable[Pair]:
        stream, end = self._open(split)
        return FixedRecords(stream, split.path, split.start, end, self._unit, self._key_size)

    def _share_before(self, split: Split, key: Any, count: int) -> float:
        return count * self._unit / max(self._extent(split), 1)

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        if rest := file.size % self._unit:
            raise InputError(
                f"{file.path}, offset {file.size - rest}: the last record has only {rest} of {self._unit} bytes. "
                "The file is cut short, or its records have another size."
            )
        return super()._split_file(file, split_size)
