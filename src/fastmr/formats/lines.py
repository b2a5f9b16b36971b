"""What the formats made of lines share: encodings, the limit on a line, and telling text from what is not text.

UTF-8 and single-byte encodings are scanned as they are, so their files split anywhere. Any other encoding is turned
into UTF-8 as it is read; its files are read whole, and offsets count the UTF-8.
"""

import codecs
import io
from typing import IO, Any

from fastmr._native.lines import LineBlocks
from fastmr.errors import InputError, UsageError
from fastmr.formats import signatures
from fastmr.formats.base import Rows, Split
from fastmr.formats.files import FileInput, Paths
from fastmr.formats.streams import Converted
from fastmr.sizes import parse_size


class LineInput(FileInput):
    """Files of lines. With `encoding` None they are bytes, in any encoding."""

    _unpacks = True

    def __init__(
        self, paths: Paths, filesystem: Any, encoding: str | None, errors: str, max_record_size: int | str
    ) -> None:
        super().__init__(paths, filesystem)
        self._max_record_size = parse_size(max_record_size, "max_record_size")
        self._errors = errors
        self._encoding = "utf-8"
        """The encoding of the bytes that `_line_blocks` gives."""
        self._transcode: str | None = None
        self._binary = encoding is None
        try:
            codecs.lookup_error(errors)
            name = codecs.lookup(encoding or "utf-8").name
            if name not in ("utf-8", "utf-8-sig"):
                if _single_byte(name):
                    self._encoding = name
                else:
                    self._transcode = name
        except (LookupError, TypeError) as error:
            raise UsageError(f"{error}. Use Python's names, such as encoding='cp1252' and errors='replace'.") from None

    @property
    def _splittable(self) -> bool:  # type: ignore[override]
        return self._transcode is None

    @property
    def _starts_anywhere(self) -> bool:  # type: ignore[override]
        return self._splittable

    def _expect(self, head: bytes, path: str) -> None:
        super()._expect(head, path)
        signatures.refuse_not_text(head, path)
        if self._transcode:
            return
        marked = not self._binary and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if wide := signatures.wide_encoding(head) or (marked and self._errors == "strict" and "utf-16"):
            cure = "Convert it to UTF-8, as with iconv" if self._binary else f"Pass encoding={wide!r}"
            raise InputError(f"{path} is {wide[:6].upper()} text. {cure}.")

    def _line_blocks(self, split: Split, rows: Rows | None = None) -> LineBlocks:
        stream, start, end = self._open_rows(split, rows)
        if self._transcode:
            self._split_in_hand = _Transcoded(stream, self._transcode, self._errors, split.path)
            stream = io.BufferedReader(self._split_in_hand)
        return LineBlocks(stream, split.path, start, end, self._max_record_size)

    def _share_before(self, split: Split, key: Any, count: int) -> float:
        growth: float = self._split_in_hand.growth if self._split_in_hand else 1.0
        return super()._share_before(split, key, count) / growth


def _single_byte(encoding: str) -> bool:
    """Whether each byte is a character on its own, and ASCII stands for itself."""
    ascii_bytes = bytes(range(128))
    if ascii_bytes.decode(encoding, "replace") != ascii_bytes.decode():
        return False
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return all(len(decoder.decode(bytes([byte]))) == 1 for byte in range(256))


class _Transcoded(Converted):
    def __init__(self, stream: IO[bytes], encoding: str, errors: str, path: str) -> None:
        super().__init__(io.TextIOWrapper(stream, encoding, errors, newline=""))
        self._problem = f"{path} is not valid {encoding}"
        self._stored, self._given = stream, 0
        self.growth = 1.0
        """Bytes of UTF-8 for each of the source's, so far."""

    def convert(self) -> bytes:
        try:
            data = bytes(self.source.read(1 << 16).encode())
        except UnicodeError as error:
            raise InputError(f"{self._problem} ({error}). Pass the encoding that it has as encoding=.") from None
        if data:
            self._given += len(data)
            self.growth = self._given / self._stored.tell()
        return data
