"""Each file as one record."""

from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

from fastmr.errors import InputError, UsageError
from fastmr.formats.base import Split
from fastmr.formats.files import MAX_RECORD_SIZE, WHOLE, FileInfo, FileInput, Paths
from fastmr.formats.signatures import archive_of, codec_of
from fastmr.sizes import parse_size


class WholeFiles(FileInput):
    """Files as (path, content).

    Unless `decompress` is off, a file with the suffix of a codec is decompressed. With `members`, one with that of a
    zip or tar archive gives its members. Only the suffix counts, since many kinds of document are such containers
    inside. Content larger than `max_record_size` bytes (256 MB) is refused.
    """

    _with_members = False

    def __init__(
        self,
        paths: Paths,
        *,
        decompress: bool = True,
        members: bool = False,
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
        super().__init__(paths, filesystem)
        self._decompress = decompress
        if members:
            if not decompress:
                raise UsageError("WholeFiles cannot give an archive's members with decompress=False.")
            self._with_members = True
        self._max_record_size = parse_size(max_record_size, "max_record_size")

    @property
    def _unpacks(self) -> bool:  # type: ignore[override]
        return self._decompress

    def member_names(self) -> Iterator[str]:
        """With `members`: the path that each member of the archives has as a record, without reading its content."""
        archives = (file.path for file in self._list() if self._with_members and archive_of(file.path))
        return (member.path for path in archives for member in self._parts(Split(path)))

    def _plan(self, file: FileInfo, split_size: int, share: float) -> Iterable[Split]:
        if self._with_members and archive_of(file.path) and not self._as_v1:
            return super()._plan(file, split_size, share)
        self._check_size(file.path, file.size)
        return [Split(file.path, 0, max(self._content_size(file), 1), WHOLE)]

    def _archive(self, head: bytes, path: str) -> str | None:
        return super()._archive(head, path) if self._with_members and archive_of(path) else None

    def _codec(self, head: bytes, path: str, layer: int) -> str | None:
        named = codec_of(path) or (self._with_members and archive_of(path))
        return super()._codec(head, path, layer) if named and not layer else None

    def _expect(self, head: bytes, path: str) -> None:
        """Any bytes will do."""

    def read(self, split: Split) -> Iterator[tuple[str, bytes]]:
        content = BytesIO()
        with self._open(split)[0] if self._decompress else self._open_raw(split.path) as stream:
            while content.write(stream.read(1 << 18)):
                self._check_size(split.path, content.tell())
        yield split.path, content.getvalue()

    def _divides(self, split: Split, share: float) -> bool:
        return False

    def _content_size(self, file: FileInfo) -> int:
        return super()._content_size(file) if self._decompress else file.size

    def _check_size(self, path: str, size: int) -> None:
        if size > self._max_record_size:
            raise InputError(
                f"{path} holds more than {self._max_record_size:,} bytes, the limit for one record. "
                "Read it with a format that divides it, or raise max_record_size."
            )
