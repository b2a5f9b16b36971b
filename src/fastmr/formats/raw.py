"""Output that adds nothing to the bytes it is given."""

from collections.abc import Sequence
from typing import IO, Any

from fastmr._native.text import RawWriter
from fastmr.errors import UsageError
from fastmr.formats.base import Writer
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.text import Text


class RawOutput(CompressibleOutput):
    """Each pair as the key's bytes, the value's bytes and `terminator`. Nothing is escaped."""

    def __init__(self, terminator: bytes = b"\n", *, compression: str | None = None) -> None:
        super().__init__(compression)
        if not isinstance(terminator, bytes):
            raise UsageError(f"terminator must be bytes, such as b'\\n', not {terminator!r}.")
        self._terminator = terminator

    def _writer(self, stream: IO[bytes]) -> Writer:
        return RawWriter(stream, self._terminator)

    def _reader(self, files: Sequence[str], filesystem: Any) -> Text:
        if self._terminator != b"\n":
            raise UsageError(
                "The earlier result is not made of lines. Name its format, such as fastmr.Records(result)."
            )
        return Text(files, binary=True, filesystem=filesystem)
