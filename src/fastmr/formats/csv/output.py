"""CSV output: UTF-8 as RFC 4180 lays it out, with the header in every part."""

import csv
import io
import json
from collections.abc import Sequence
from datetime import date, time
from numbers import Number
from typing import IO, Any

from fastmr._native.text import to_json
from fastmr.formats.base import Writer
from fastmr.formats.columns import Columns, Names
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.csv.input import Csv, character
from fastmr.formats.streams import FLUSH_SIZE

_FORMULA_STARTS = ("=", "+", "-", "@")
_AS_THEY_ARE = {str, int, float, type(None)}


class CsvOutput(CompressibleOutput):
    """Pairs as rows. Text and numbers are written as they are, None as an empty field, and containers as JSON.

    key, value: the column's name; a list of names, to spread a tuple or a dict; or None, to leave it out.
    escape_formulas: put `'` before text that a spreadsheet would run as a formula.
    """

    suffix = ".csv"

    def __init__(
        self,
        *,
        key: Names = "key",
        value: Names = "value",
        delimiter: str = ",",
        header: bool = True,
        escape_formulas: bool = False,
        compression: str | None = None,
    ) -> None:
        super().__init__(compression)
        self._columns = Columns(key, value)
        self._delimiter = character("delimiter", delimiter)
        self._header, self._escape_formulas = header, escape_formulas

    def _writer(self, stream: IO[bytes]) -> Writer:
        writer = _CsvWriter(stream, self._columns, self._delimiter, self._escape_formulas)
        if self._header:
            writer.write_row(self._columns.names)
        return writer

    def _reader(self, files: Sequence[str], filesystem: Any) -> Csv:
        names = self._columns.names
        return Csv(files, delimiter=self._delimiter, header=self._header, names=names, filesystem=filesystem)


class _CsvWriter:
    def __init__(self, stream: IO[bytes], columns: Columns, delimiter: str, escape_formulas: bool) -> None:
        self._stream, self._text = stream, io.StringIO()
        self._write = csv.writer(self._text, delimiter=delimiter).writerow
        self._write_quoted = csv.writer(self._text, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerow
        self._row, self._escape_formulas = columns.row, escape_formulas
        self._size = 0

    def write(self, key: Any, value: Any) -> None:
        self.write_row(self._row(key, value))

    def write_row(self, row: Sequence[Any]) -> None:
        fields = row if _AS_THEY_ARE.issuperset(map(type, row)) else list(map(_field, row))
        if self._escape_formulas:
            # Quoted, so that a spreadsheet that expects another delimiter cannot start a cell inside a field.
            self._size += self._write_quoted(map(_inert, row, fields))
        elif _is_blank(fields[0]) and all(map(_is_blank, fields)):  # Readers would take it for an empty row.
            self._size += self._write_quoted(fields)
        else:
            self._size += self._write(fields)
        if self._size >= FLUSH_SIZE:
            self.close()

    def close(self) -> None:
        self._stream.write(self._text.getvalue().encode("utf-8", "surrogateescape"))
        self._size = self._text.truncate(self._text.seek(0))


def _is_blank(field: Any) -> bool:
    return field is None or (isinstance(field, str) and not field.strip())


def _field(cell: Any) -> Any:
    if type(cell) in _AS_THEY_ARE:
        return cell
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "surrogateescape")
    if isinstance(cell, date | time):
        return cell.isoformat()
    text = to_json(cell).decode()
    return json.loads(text) if text.startswith('"') else text


def _inert(cell: Any, field: Any) -> Any:
    if field is None or isinstance(cell, Number):
        return field
    risky = field.startswith(("\t", "\r", "\n")) or field.lstrip().startswith(_FORMULA_STARTS)
    return f"'{field}" if risky else field
