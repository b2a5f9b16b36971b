"""Parses blocks of CSV rows with pyarrow, and keeps each row's offset.

A block of sound rows takes one library call. In any other, each bad row is found and reported on its own.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from fastmr.errors import InputError
from fastmr.formats import hooks
from fastmr.formats.arrow import Placed
from fastmr.formats.columns import missing_column
from fastmr.formats.csv.header import Header, is_blank
from fastmr.formats.csv.rows import Block, Dialect

_LINE = re.compile(rb"([^\r\n]*)[\r\n]*")


class Conversion(NamedTuple):
    """What the user said of the fields."""

    columns: list[str] | None
    types: Mapping[str, pa.DataType]
    nulls: list[str]
    decimal: str
    ragged: bool
    strip: bool


class Parser:
    """Parses the data rows of one file."""

    def __init__(self, header: Header, conversion: Conversion, dialect: Dialect, encoding: str, path: str) -> None:
        for name in (*(conversion.columns or ()), *conversion.types):
            if name not in header.names:
                raise InputError(missing_column(path, name, header.names))
        self._header, self._dialect, self._encoding, self._path = header, dialect, encoding, path
        self._ragged, self._strip = conversion.ragged, conversion.strip
        self._wanted = conversion.columns or header.names
        padding = {" " * (index + 1): pa.null() for index in range(header.padding)}  # No real name is blank.
        self._names = [*header.names, *padding]
        self._parse_options = csv.ParseOptions(
            delimiter=dialect.delimiter, quote_char=dialect.quote or False, newlines_in_values=True
        )
        self._convert_options = csv.ConvertOptions(
            column_types={name: conversion.types.get(name, pa.string()) for name in header.names} | padding,
            include_columns=[*self._wanted, *padding],
            null_values=["", *conversion.nulls],
            decimal_point=conversion.decimal,
        )
        self._filler = np.zeros(256, bool)
        self._filler[list(b" \t" + dialect.delimiter.encode())] = True

    def parse(self, block: Block) -> Iterator[Placed]:
        starts, ends = block.rows()
        wanted = (starts >= self._header.end - block.offset) & (starts < ends)
        starts, ends = starts[wanted], ends[wanted]
        if not len(starts):
            return
        maybe_blank = self._filler[block.bytes[starts]] & self._filler[block.bytes[ends - 1]]
        suspects = zip(starts[maybe_blank].tolist(), ends[maybe_blank].tolist(), strict=True)
        blanks = any(is_blank(block.data[start:end], self._dialect) for start, end in suspects)
        repeats = self._header.text is not None and block.data.find(self._header.text, starts[0]) >= 0
        if not (blanks or repeats or block.ends_inside or len(block.misquoted)):
            try:
                batch = self._batch(memoryview(block.data)[starts[0] :])
            except (pa.ArrowInvalid, UnicodeError):
                pass
            else:
                yield (starts + block.offset).data, batch
                return
        yield from self._bisect(list(self._well_formed(block)))

    def _batch(self, rows: bytes | memoryview) -> pa.RecordBatch:
        if self._encoding != "utf-8":
            rows = str(rows, self._encoding).encode()
        # Without the line ends, pyarrow would drop a leading U+FEFF and could not see the end of a lone row.
        data = b"".join((b"\n", rows, b"\n"))
        options = csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self._names)
        table = csv.read_csv(pa.BufferReader(data), options, self._parse_options, self._convert_options)
        batch = table.select(self._wanted).combine_chunks().to_batches()[0]
        return pa.record_batch(list(map(self._stripped, batch.columns)), self._wanted) if self._strip else batch

    def _stripped(self, column: pa.Array) -> pa.Array:
        import pyarrow.compute as pc

        if column.type != pa.string():
            return column
        if self._dialect.quote and pc.any(pc.starts_with(column, f" {self._dialect.quote}")).as_py():
            raise pa.ArrowInvalid("a space stands before a quote. Remove it, or pass quote=None")
        return pc.ascii_trim(column, " \t")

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
                reason = (
                    "a quote is not closed, or text follows its end. If quotes are plain text here, pass quote=None"
                )
                hooks.bad(self._path, offset, line[1], reason)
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
        for start, end, count in zip(starts.tolist(), ends.tolist(), fields.tolist(), strict=True):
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

    def _bisect(self, rows: list[tuple[int, bytes]]) -> Iterator[Placed]:
        """pyarrow does not say which row it cannot convert."""
        if not rows:
            return
        offsets, contents = zip(*rows, strict=True)
        try:
            batch = self._batch(b"\n".join(contents))
        except (pa.ArrowInvalid, UnicodeError) as error:
            reason = self._explain(error)
        else:
            yield offsets, batch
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
