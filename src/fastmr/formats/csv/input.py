"""The `Csv` input: its options, and the plan of its splits. Every task reads its file's header for itself."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from fastmr.errors import UsageError
from fastmr.formats.base import Pair, Split
from fastmr.formats.columns import name_list
from fastmr.formats.compression import codec_of
from fastmr.formats.files import MAX_RECORD_SIZE, WHOLE, FileInfo, Paths, whole_number
from fastmr.formats.lines import LineInput
from fastmr.formats.stores import explained

if TYPE_CHECKING:
    import pyarrow as pa

    from fastmr.formats.arrow import Placed
    from fastmr.formats.csv.header import Header
    from fastmr.formats.csv.rows import Block, Dialect


def character(option: str, value: Any) -> str:
    """`value`, which the user gave for `option`, if CSV can use it as a mark."""
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in "\0\r\n":
        raise UsageError(f"{option} must be one ASCII character other than a line end, not {value!r}.")
    return value


class Csv(LineInput):
    """Rows as (byte offset, dict). Fields are strings unless `types` says otherwise. Empty rows are not records.

    delimiter: a comma by default, and a tab in `.tsv` files.
    quote: None if quotes are plain text.
    header: whether the first row names the columns. If nothing does, they are called "0", "1", ...
    names: the columns' names, in place of the header's.
    skip_rows: rows above the header.
    columns: the columns to give; by default all.
    types: column name -> int, float, bool, date, datetime, bytes or a pyarrow type.
    nulls: spellings of None, besides an empty field, in a column that is not text.
    decimal: the decimal mark.
    ragged: let rows lack fields at the end, which then are empty, or add empty ones.
    strip: whether to drop the spaces around text. It must be given if the header has a space after each delimiter.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        delimiter: str | None = None,
        quote: str | None = '"',
        encoding: str = "utf-8",
        header: bool = True,
        names: Sequence[str] | None = None,
        skip_rows: int = 0,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        nulls: Sequence[str] = (),
        decimal: str = ".",
        ragged: bool = False,
        strip: bool | None = None,
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
        from fastmr.formats.arrow import arrow_types
        from fastmr.formats.csv.header import Layout
        from fastmr.formats.csv.parsing import Conversion

        super().__init__(paths, filesystem, encoding, "strict", max_record_size)
        self._delimiter = None if delimiter is None else character("delimiter", delimiter)
        self._quote = None if quote is None else character("quote", quote)
        if quote == (delimiter or ","):
            raise UsageError("delimiter and quote must differ.")
        if not isinstance(header, bool):
            raise UsageError(f"header must be True or False, not {header!r}. For rows above it, pass skip_rows=.")
        self._layout = Layout(
            header,
            None if names is None else name_list("names", names),
            whole_number("skip_rows", skip_rows, least=0),
            delimiter is not None,
            strip is not None,
        )
        self._conversion = Conversion(
            None if columns is None else name_list("columns", columns),
            arrow_types(types),
            [nulls] if isinstance(nulls, str) else list(nulls),
            character("decimal", decimal),
            ragged,
            bool(strip),
        )

    def columns(self) -> list[str]:
        """The names in each record's dict, going by the first file that has a row."""
        headers = filter(None, (self._header(file.path) for file in self._list()))
        return list(self._conversion.columns or next((header.names for header in headers), []))

    def read(self, split: Split) -> Iterable[Pair]:
        from fastmr.formats.arrow import placed_dicts

        return placed_dicts(self._parse(split))

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """The file's columns."""
        from fastmr.formats.arrow import PlacedBatches

        return PlacedBatches(self._parse(split))

    def _parse(self, split: Split) -> Iterator["Placed"]:
        from fastmr.formats.csv.parsing import Parser

        if header := self._header(split.path):
            parser = Parser(header, self._conversion, self._dialect(split.path), self._encoding, split.path)
            for block in self._row_blocks(split):
                yield from parser.parse(block)

    def _header(self, path: str) -> "Header | None":
        from fastmr.formats.csv.header import read_header

        blocks = self._row_blocks(Split(path, detail=WHOLE))
        return read_header(blocks, self._layout, self._dialect(path), self._encoding, path)

    def _row_blocks(self, split: Split) -> Iterator["Block"]:
        from fastmr.formats.csv.rows import row_blocks

        with closing(self._line_blocks(split)) as lines:
            yield from row_blocks(lines, self._dialect(split.path), split.path, self._max_record_size)

    def _dialect(self, path: str) -> "Dialect":
        from fastmr.formats.csv.rows import Dialect

        name = os.path.splitext(path)[0] if codec_of(path) else path
        return Dialect(self._delimiter or ("\t" if name.lower().endswith(".tsv") else ","), self._quote)

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        from fastmr.formats.csv.rows import row_starts

        if self._quote is None or file.size <= split_size:
            return super()._split_file(file, split_size)
        if not self._reachable(file.path):
            return super()._split_file(file, file.size)
        dialect = self._dialect(file.path)
        with explained(f"{file.path} cannot be read"), self._open_raw(file.path) as stream:
            starts = [*row_starts(stream, file.size, split_size, dialect, file.path, self._max_record_size), file.size]
        return [Split(file.path, start, end - start) for start, end in pairwise(starts)]
