"""Parses the blocks of CSV rows that the native scanner does not take, with pyarrow.

A block of sound rows takes one library call. In any other, each bad row is found and reported on its own.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastmr.formats import hooks
from fastmr.formats.arrow import arrow_types
from fastmr.formats.csv.fields import Converter, is_converted
from fastmr.formats.csv.header import Header, is_blank
from fastmr.formats.csv.rows import Block

if TYPE_CHECKING:
    from fastmr.formats.csv.conversion import Conversion, Parsed

_LINE = re.compile(rb"([^\r\n]*)[\r\n]*")


class LibraryParser:
    """`conversion.columns` names every column of the file, and `conversion.types` those to give."""

    def __init__(
        self, header: Header, conversion: "Conversion", date_formats: Mapping[str, str], encoding: str, path: str
    ) -> None:
        dialect, kinds = header.dialect, arrow_types(conversion.types)
        self._header, self._dialect, self._encoding, self._path = header, dialect, encoding, path
        self._ragged, self._wanted = conversion.ragged, list(kinds)
        self.converters = {
            name: Converter(name, kind, conversion.nulls, conversion.decimal, date_formats.get(name))
            for name, kind in kinds.items()
            if is_converted(kind)
        }
        padding = {" " * (index + 1): pa.null() for index in range(header.padding)}  # No real name is blank.
        self._names = [*(conversion.columns or ()), *padding]
        kinds = kinds | dict.fromkeys(self.converters, pa.string()) | padding or {self._names[0]: pa.binary()}
        self._parse_options = csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char=dialect.quote or False, newlines_in_values=True
        )
        self._convert_options = csv.ConvertOptions(
            column_types=kinds,
            include_columns=list(kinds),
            null_values=["", *conversion.nulls],
        )
        self._filler = np.zeros(256, bool)
        self._filler[list(b" \t" + dialect.delimiter.encode())] = True

    def parse(self, block: Block) -> Iterator["Parsed"]:
        starts, ends = map(np.asarray, block.rows())
        wanted = (starts >= self._header.end - block.offset) & (starts < ends)
        starts, ends = starts[wanted], ends[wanted]
        if not len(starts):
            return
        data = np.frombuffer(block.data, np.uint8)
        maybe_blank = self._filler[data[starts]] & self._filler[data[ends - 1]]
        suspects = zip(starts[maybe_blank].tolist(), ends[maybe_blank].tolist(), strict=True)
        blanks = any(is_blank(block.data[start:end], self._dialect) for start, end in suspects)
        repeats = self._header.text is not None and block.data.find(self._header.text, starts[0]) >= 0
        if not (blanks or repeats or block.ends_inside or block.misquoted):
            try:
                columns = self._columns(block.data[starts[0] :])
            except ValueError:
                pass
            else:
                yield (starts + block.offset).data, columns
                return
        yield from self._bisect(list(self._well_formed(block)))

    def _columns(self, rows: bytes) -> dict[str, pa.Array]:
        rows = self._dialect.standard(rows)
        if self._encoding != "utf-8":
            rows = rows.decode(self._encoding).encode()
        # Without the line ends, pyarrow would drop a leading U+FEFF and could not see the end of a lone row.
        data = b"".join((b"\n", rows, b"\n"))
        options = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self._names)
        table = csv.read_csv(pa.BufferReader(data), options, self._parse_options, self._convert_options)
        return {name: self._finished(name, table[name].combine_chunks()) for name in self._wanted}

    def _finished(self, name: str, column: pa.Array) -> pa.Array:
        if name in self.converters:
            return self.converters[name].convert(column)
        if self._dialect.strip and column.type == pa.string():
            from pyarrow.compute import ascii_trim

            return ascii_trim(column, " \t")
        return column

    def _well_formed(self, block: Block) -> Iterator[tuple[int, bytes]]:
        """The rows with sound quotes and the right number of fields. The others are reported."""
        pending = [self._inspect(block)]
        while pending:
            for offset, row, fields in pending[-1]:
                if fields is not None:
                    if (fitted := self._fit(offset, row, fields)) is not None:
                        yield offset, fitted
                    continue
                # A stray quote swallows the lines after it. Only the line that it stands in is bad.
                line = _LINE.match(row)
                assert line is not None
                cure = "If quotes are plain text here, pass quote=None"
                if not self._dialect.escape and f"\\{self._dialect.quote}".encode() in line[1]:
                    cure = r"If a backslash escapes quotes here, as in Spark's files, pass escape='\\'"
                hooks.bad(self._path, offset, line[1], f"a quote is not closed, or text follows its end. {cure}")
                pending.append(self._inspect(Block(offset + line.end(), row[line.end() :], self._dialect)))
                break
            else:
                pending.pop()

    def _inspect(self, block: Block) -> Iterator[tuple[int, bytes, int | None]]:
        """Each data row with its offset and its number of fields, which is None if its quotes are wrong."""
        starts, ends = block.rows()
        delimiters = block.unquoted(ord(self._dialect.delimiter))
        fields = np.searchsorted(delimiters, ends) - np.searchsorted(delimiters, starts) + 1
        fields[np.searchsorted(starts, block.misquoted, "right") - 1] = 0
        if block.ends_inside:
            fields[-1] = 0
        for start, end, count in zip(starts, ends, fields.tolist(), strict=True):
            row = block.data[start:end]
            if block.offset + start >= self._header.end and not is_blank(row, self._dialect):
                yield block.offset + start, row, count or None

    def _fit(self, offset: int, row: bytes, fields: int) -> bytes | None:
        delimiter, width = self._dialect.delimiter.encode(), len(self._names)
        if row.removeprefix(BOM_UTF8) == self._header.text:
            hooks.bad(self._path, offset, row, "the row repeats the header. If it is data, pass names=[...]")
            return None
        if fields == width or (fields < width and self._ragged):
            return row + delimiter * (width - fields)
        if fields > width and row.endswith(delimiter * (fields - width)) and self._ragged:
            return row[: width - fields]
        cure = "ragged=True to let rows lack or add empty fields at the end"
        if fields > width and not row.endswith(delimiter * (fields - width)):
            cure = "skip_rows= if a title stands above the header, or names= with ragged=True to name more columns"
        hooks.bad(self._path, offset, row, f"the row has {fields} fields where {width} are expected. Pass {cure}")
        return None

    def _bisect(self, rows: list[tuple[int, bytes]]) -> Iterator["Parsed"]:
        """pyarrow does not say which row it cannot convert."""
        if not rows:
            return
        offsets, contents = zip(*rows, strict=True)
        try:
            columns = self._columns(b"\n".join(contents))
        except ValueError as error:
            reason = self._explain(error)
        else:
            yield offsets, columns
            return
        if len(rows) == 1:
            hooks.bad(self._path, *rows[0], reason)
        else:
            yield from self._bisect(rows[: len(rows) // 2])
            yield from self._bisect(rows[len(rows) // 2 :])

    def _explain(self, error: Exception) -> str:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            return f"the row is not {self._encoding}. Pass the file's encoding, such as encoding='cp1252'"
        found = re.match(r"In CSV column #(\d+): (?:Row #\d+: )?(.{,300})", str(error), re.DOTALL)
        if found is None:
            return str(error)
        if int(found[1]) >= len(self._header.names):
            return "the row has a value in a column that the header does not name. Pass names=[...]"
        name = self._names[int(found[1])]
        return f"in the column {name!r}, {found[2]}. Check types=, nulls= and decimal=, or read the column as text"
