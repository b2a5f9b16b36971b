"""Parses blocks of CSV rows into columns, and keeps each row's offset.

The native scanner takes a block of ordinary rows, and `library` any other. So a file of text, ints and floats with
nothing unusual in it is read without importing pyarrow.
"""

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fastmr._native.csvscan import CsvScanner, Treatment
from fastmr.errors import InputError
from fastmr.formats.columns import missing_column, respelled
from fastmr.formats.csv.conversion import Conversion, Parsed
from fastmr.formats.csv.header import Header
from fastmr.formats.csv.rows import Block

if TYPE_CHECKING:
    from fastmr.formats.csv.library import LibraryParser

SCANNED = {str: Treatment.AS_TEXT, int: Treatment.AS_INT, float: Treatment.AS_FLOAT}


class Parser:
    """Parses the data rows of one file.

    optional: those of `conversion.columns` that the file may lack.
    date_formats: by the names in `conversion.types`.
    fields: if given, other columns may be left out.
    """

    def __init__(
        self,
        header: Header,
        conversion: Conversion,
        encoding: str,
        path: str,
        *,
        optional: Container[str],
        date_formats: Mapping[str, str],
        fields: Container[str] | None,
    ) -> None:
        self._header, self._conversion, self._encoding, self._path = header, conversion, encoding, path
        self._names = conversion.spelled(header.names)
        wanted = set(conversion.columns or self._names)
        self._kinds: dict[str, Any] = {name: str for name in self._names if name in wanted}
        self._date_formats: dict[str, str] = {}
        lacking = [name for name in conversion.columns or () if name not in self._names]
        for name in lacking:
            if name not in optional:
                raise InputError(missing_column(path, name, header.names))
        typed_names = respelled(header.names, conversion.types)
        for typed, kind in conversion.types.items():
            if typed not in typed_names and typed.casefold() not in map(str.casefold, lacking):
                raise InputError(missing_column(path, typed, header.names))
            if typed in typed_names and (name := self._names[typed_names.index(typed)]) in self._kinds:
                self._kinds[name] = kind
                if typed in date_formats:
                    self._date_formats[name] = date_formats[typed]
        # The scanner checks a block's text at once, but a typed field only as it converts it.
        self._built = [
            name for name, kind in self._kinds.items() if fields is None or name in fields or kind is not str
        ]
        self._unfinished = [name for name in self._built if self._kinds[name] not in SCANNED]
        self._scanner = self._make_scanner()

    @cached_property
    def _library(self) -> "LibraryParser":
        from fastmr.formats.csv.library import LibraryParser

        conversion = self._conversion._replace(columns=self._names, types=self._kinds)
        return LibraryParser(self._header, conversion, self._date_formats, self._encoding, self._path)

    def _make_scanner(self) -> CsvScanner | None:
        header, conversion = self._header, self._conversion
        if header.dialect.strip or not all(name in self._library.converters for name in self._unfinished):
            return None
        built = {name: SCANNED.get(self._kinds[name], Treatment.AS_TEXT_OR_NULL) for name in self._built}
        treatments = [built.get(name, Treatment.SKIP) for name in self._names]
        treatments += [Treatment.EXPECT_EMPTY] * header.padding
        return CsvScanner(header.dialect, treatments, conversion.nulls, conversion.decimal, header.text)

    def parse(self, block: Block) -> Iterator[Parsed]:
        if (scanned := self._scanned(block)) is None:
            yield from self._library.parse(block)
        elif len(scanned[0]):
            yield scanned

    def _scanned(self, block: Block) -> Parsed | None:
        data, escape, ascii = block.data, self._header.dialect.escape, block.data.isascii()
        if not self._scanner or (escape and escape.encode() in data) or not (self._encoding == "utf-8" or ascii):
            return None
        if not (scanned := self._scanner.scan(data, max(self._header.end - block.offset, 0), block.offset, ascii)):
            return None
        columns = dict(zip(self._built, scanned[1], strict=True))
        try:
            for name in self._unfinished:
                columns[name] = self._library.converters[name].convert_packed(columns[name])
        except ValueError:
            return None
        return memoryview(scanned[0]).cast("q"), columns
