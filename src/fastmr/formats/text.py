"""Lines of text, in and out. Only LF ends a line, and a line belongs to the split in which it starts."""

from collections.abc import Iterable, Iterator
from typing import IO, TYPE_CHECKING, Any

from fastmr._native.lines import LineRecords
from fastmr._native.text import TextWriter
from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Pair, Split, Writer
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.files import MAX_RECORD_SIZE, Paths
from fastmr.formats.lines import LineInput

if TYPE_CHECKING:
    import pyarrow as pa


class Text(LineInput):
    """Lines as (byte offset, line), without the LF or CRLF and without a byte-order mark.

    `encoding` and `errors` are as in `open`. With `binary`, lines are bytes, and only the LF is dropped.
    A line longer than `max_record_size` bytes (256 MB) is refused.
    """

    def __init__(
        self,
        paths: Paths,
        encoding: str = "utf-8",
        errors: str = "strict",
        binary: bool = False,
        *,
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
        if binary and (encoding, errors) != ("utf-8", "strict"):
            raise UsageError("Text(binary=True) does not decode. Leave out either binary, or encoding and errors.")
        super().__init__(paths, filesystem, None if binary else encoding, errors, max_record_size)

    def read(self, split: Split) -> Iterable[Pair]:
        blocks = self._line_blocks(split)
        if self._encoding != "utf-8":
            return self._decode(blocks, split.path)
        return LineRecords(blocks, split.path, binary=self._binary, errors=self._errors, bad=hooks.bad)

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """The columns `offset` and `line`."""
        from fastmr.formats.arrow import line_batch, pair_batches

        for block in self._line_blocks(split):
            batch = line_batch(*block, binary=self._binary) if self._encoding == "utf-8" else None
            if batch is None:
                yield from pair_batches(self._decode([block], split.path), "offset", "line", split.path)
            else:
                yield batch

    def _decode(self, blocks: Iterable[tuple[int, bytes]], path: str) -> Iterator[tuple[int, str]]:
        from codecs import BOM_UTF8
        from io import BytesIO

        for offset, block in blocks:
            for line in BytesIO(block):
                content = line[: -2 if line.endswith(b"\r\n") else -1] if line.endswith(b"\n") else line
                if offset == 0:
                    content = content.removeprefix(BOM_UTF8)
                try:
                    text = content.decode(self._encoding, self._errors)
                except UnicodeError:
                    hooks.bad(path, offset, content, f"the line is not {self._encoding}. Pass encoding= or errors=")
                else:
                    yield offset, text
                offset += len(line)


class TextOutput(CompressibleOutput):
    """`key<TAB>value` lines."""

    def _writer(self, stream: IO[bytes]) -> Writer:
        return TextWriter(stream)
