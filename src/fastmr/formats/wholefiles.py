"""Each file as one record."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any

from fastmr.errors import InputError
from fastmr.formats.base import Split
from fastmr.formats.files import MAX_RECORD_SIZE, WHOLE, FileInfo, FileInput, Paths
from fastmr.sizes import parse_size


class WholeFiles(FileInput):
    """Files as (path, content), decompressed by suffix unless `decompress` is off.

    Content larger than `max_record_size` bytes (256 MB) is refused.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        decompress: bool = True,
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
        super().__init__(paths, filesystem)
        self._decompress = decompress
        self._max_record_size = parse_size(max_record_size, "max_record_size")

    def splits(self, split_size: int) -> Iterator[Split]:
        for file in self._list():
            self._check_size(file.path, file.size)
            yield Split(file.path, 0, max(self._content_size(file), 1), WHOLE)

    def read(self, split: Split) -> Iterator[tuple[str, bytes]]:
        content = BytesIO()
        with self._open(split)[0] if self._decompress else self._open_raw(split.path) as stream:
            while content.write(stream.read(1 << 18)):
                self._check_size(split.path, content.tell())
        yield split.path, content.getvalue()

    def _content_size(self, file: FileInfo) -> int:
        return super()._content_size(file) if self._decompress else file.size

    def _check_size(self, path: str, size: int) -> None:
        if size > self._max_record_size:
            raise InputError(
                f"{path} holds more than {self._max_record_size:,} bytes, the limit for one record. "
                "Read it with a format that divides it, or raise max_record_size."
            )
