"""CSV output: UTF-8 as RFC 4180 lays it out, with the header in every part."""

import json
from collections.abc import Sequence
from datetime import date, time
from numbers import Number
from typing import IO, Any

from fastmr._native.rowsinks import CsvSink
from fastmr._native.text import to_json
from fastmr.formats.base import Writer
from fastmr.formats.columns import Columns, Names, Partitioned, partitioned_table, refuse_misspelt
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.csv.input import Csv, character

_FORMULA_STARTS = ("=", "+", "-", "@")


class CsvOutput(CompressibleOutput):
    """Pairs as rows. Text and numbers are written as they are, None as an empty field, and containers as JSON.

    key, value: the column's name; a list of names, to spread a tuple, dict or dataclass; or None, to leave it out.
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

    def _partitioned(self, names: Sequence[str]) -> Partitioned:
        return partitioned_table(self, names)

    def _reader(self, files: Sequence[str], filesystem: Any) -> Csv:
        names = self._columns.names
        return Csv(files, delimiter=self._delimiter, header=self._header, names=names, filesystem=filesystem)


class _CsvWriter(CsvSink):
    def __init__(self, stream: IO[bytes], columns: Columns, delimiter: str, escape_formulas: bool) -> None:
        self._layout = columns.layout()
        super().__init__(stream, self._layout, delimiter, _text, _inert if escape_formulas else None)

    def close(self) -> None:
        refuse_misspelt(self._layout)
        super().close()


def _text(cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "surrogateescape")
    if isinstance(cell, date | time):
        return cell.isoformat()
    text = to_json(cell).decode()
    return json.loads(text) if text.startswith('"') else text


def _inert(cell: Any, text: str) -> str:
    risky = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return f"'{text}" if risky and not isinstance(cell, Number) else text
