"""Parses blocks of CSV rows into batches, and keeps each row's offset.

The native scanner takes a block of ordinary rows, and pyarrow any other of sound rows. In the rest, each bad row is
found and reported on its own.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastmr._native.csvscan import CsvScanner, Treatment
from fastmr.errors import InputError
from fastmr.formats import hooks
from fastmr.formats.arrow import Placed, completed
from fastmr.formats.columns import missing_column, respelled
from fastmr.formats.csv.fields import Converter, Misfit, is_converted
from fastmr.formats.csv.header import Header, is_blank
from fastmr.formats.csv.rows import Block
from fastmr.formats.to_arrow import finished

_LINE = re.compile(rb"([^\r\n]*)[\r\n]*")
_SCANNED = {pa.string(): Treatment.AS_TEXT, pa.int64(): Treatment.AS_INT, pa.float64(): Treatment.AS_FLOAT}


class Conversion(NamedTuple):
    """What the user said of the fields."""

    columns: list[str] | None
    types: Mapping[str, pa.DataType]
    nulls: list[str]
    decimal: str
    ragged: bool
    strip: bool

    def spelled(self, names: list[str]) -> list[str]:
        """A file's names, in the letter case that the user gave them."""
        return respelled(respelled(names, self.types), self.columns or ())


class Parser:
    """Parses the data rows of one file.

    constants: columns that the file's folders give.
    date_formats: by the names in `conversion.types`.
    may_lack: whether one of `conversion.columns` that the file lacks is null.
    fields: if given, the batches may lack other columns.
    """

    def __init__(
        self,
        header: Header,
        conversion: Conversion,
        encoding: str,
        path: str,
        *,
        constants: Mapping[str, str | None],
        date_formats: Mapping[str, str],
        may_lack: bool,
        fields: Container[str] | None,
    ) -> None:
        self._header, self._dialect, self._encoding, self._path = header, header.dialect, encoding, path
        self._conversion, self._constants = conversion, constants
        names = conversion.spelled(header.names)
        self._wanted = conversion.columns or list(dict.fromkeys([*names, *constants]))
        self._kinds = {name: pa.string() for name in names if name in self._wanted}
        self._converters: dict[str, Converter] = {}
        typed_names = respelled(header.names, conversion.types)
        lacking = [name for name in conversion.columns or () if name not in names and name not in constants]
        for name in [] if may_lack and self._kinds else lacking:
            raise InputError(missing_column(path, name, header.names))
        for typed, kind in conversion.types.items():
            if typed not in typed_names and typed.casefold() not in map(str.casefold, lacking):
                raise InputError(missing_column(path, typed, header.names))
            if typed in typed_names and (name := names[typed_names.index(typed)]) in self._kinds:
                self._kinds[name] = kind
                spaced = self._dialect.strip and (pa.types.is_floating(kind) or pa.types.is_decimal(kind))
                if spaced or is_converted(kind):
                    form = date_formats.get(typed)
                    self._converters[name] = Converter(name, kind, conversion.nulls, conversion.decimal, form)
        self._checked = self._kinds
        if fields is not None:  # The scanner checks a block's text at once, but typed fields only as it converts them.
            self._wanted = [name for name in self._wanted if name in fields]
            self._kinds = {name: kind for name, kind in self._kinds.items() if name in fields or kind != pa.string()}
        self._names = [*names, *(" " * (index + 1) for index in range(header.padding))]  # No real name is blank.
        self._scanner = self._make_scanner()
        self._filler = np.zeros(256, bool)
        self._filler[list(b" \t" + self._dialect.delimiter.encode())] = True

    def _make_scanner(self) -> CsvScanner | None:
        if self._dialect.strip or not all(kind in _SCANNED or is_converted(kind) for kind in self._kinds.values()):
            return None
        treatments = [
            _SCANNED.get(self._kinds[name], Treatment.AS_TEXT_OR_NULL) if name in self._kinds else Treatment.SKIP
            for name in self._names[: len(self._header.names)]
        ]
        treatments += [Treatment.EXPECT_EMPTY] * self._header.padding
        return CsvScanner(
            self._dialect, treatments, self._conversion.nulls, self._conversion.decimal, self._header.text
        )

    def parse(self, block: Block) -> Iterator[Placed]:
        if scanned := self._scanned(block):
            yield from [scanned] if len(scanned[0]) else []
            return
        starts, ends = block.rows()
        wanted = (starts >= self._header.end - block.offset) & (starts < ends)
        starts, ends = starts[wanted], ends[wanted]
        if not len(starts):
            return
        maybe_blank = self._filler[block.bytes[starts]] & self._filler[block.bytes[ends - 1]]
        suspects = zip(starts[maybe_blank].tolist(), ends[maybe_blank].tolist(), strict=True)
        blanks = any(is_blank(block.data[start:end], self._dialect) for start, end in suspects)
        repeats = self._header.text is not None and block.data.find(self._header.text, starts[0]) >= 0
        if not (blanks or repeats or block.ends_inside or block.misquoted):
            try:
                batch = self._batch(block.data[starts[0] :])
            except ValueError:
                pass
            else:
                yield (starts + block.offset).data, batch
                return
        yield from self._bisect(list(self._well_formed(block)))

    def _scanned(self, block: Block) -> Placed | None:
        data, escape = block.data, self._dialect.escape
        if (
            not self._scanner
            or (escape and escape.encode() in data)
            or not (self._encoding == "utf-8" or data.isascii())
        ):
            return None
        if scanned := self._scanner.scan(data, max(self._header.end - block.offset, 0), block.offset):
            offsets, arrays = (
                memoryview(scanned[0]).cast("q"),
                dict(zip(self._kinds, map(finished, scanned[1]), strict=True)),
            )
            with suppress(Misfit):
                return offsets, self._finish(arrays, len(offsets))
        return None

    def _batch(self, rows: bytes) -> pa.RecordBatch:
        from pyarrow import csv

        rows = self._dialect.standard(rows)
        if self._encoding != "utf-8":
            rows = rows.decode(self._encoding).encode()
        # Without the line ends, pyarrow would drop a leading U+FEFF and could not see the end of a lone row.
        data = b"".join((b"\n", rows, b"\n"))
        kinds = {name: pa.string() if name in self._converters else kind for name, kind in self._checked.items()}
        kinds |= dict.fromkeys(self._names[len(self._header.names) :], pa.null())
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self._names),
            csv.ParseOptions(
                delimiter=self._dialect.delimiter, quote_char=self._dialect.quote or False, newlines_in_values=True
            ),
            csv.ConvertOptions(
                column_types=kinds or {self._names[0]: pa.binary()},
                include_columns=list(kinds) or self._names[:1],
                null_values=["", *self._conversion.nulls],
                decimal_point=self._conversion.decimal,
            ),
        )
        batch = table.combine_chunks().to_batches()[0]
        arrays = {name: batch[name] for name in self._kinds}
        if self._dialect.strip:
            from pyarrow.compute import ascii_trim

            arrays |= {name: ascii_trim(text, " \t") for name, text in arrays.items() if text.type == pa.string()}
        return self._finish(arrays, batch.num_rows)

    def _finish(self, arrays: dict[str, pa.Array], count: int) -> pa.RecordBatch:
        for name, converter in self._converters.items():
            if arrays[name].type == pa.string():
                arrays[name] = converter.convert(arrays[name])
        return completed(arrays, self._wanted, count, self._constants)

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
        for start, end, count in zip(starts.tolist(), ends.tolist(), fields.tolist(), strict=True):
            row = block.data[start:end]
            if block.offset + start >= self._header.end and not is_blank(row, self._dialect):
                yield block.offset + start, row, count or None

    def _fit(self, offset: int, row: bytes, fields: int) -> bytes | None:
        delimiter, width = self._dialect.delimiter.encode(), len(self._names)
        if row.removeprefix(BOM_UTF8) == self._header.text:
            hooks.bad(self._path, offset, row, "the row repeats the header. If it is data, pass names=[...]")
            return None
        if fields == width or (fields < width and self._conversion.ragged):
            return row + delimiter * (width - fields)
        if fields > width and row.endswith(delimiter * (fields - width)) and self._conversion.ragged:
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
        except ValueError as error:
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
