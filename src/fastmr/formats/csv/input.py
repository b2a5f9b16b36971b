"""The `Csv` input: its options, and the plan of its splits. Every task reads its file's header for itself."""

import os
from collections.abc import Container, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import pairwise
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from fastmr._native.arrays import ArrayReader, DictRecords
from fastmr.errors import UsageError
from fastmr.formats.base import Pair, Rows, Split
from fastmr.formats.columns import all_found, name_list
from fastmr.formats.compression import codec_of
from fastmr.formats.csv.conversion import Conversion, Parsed
from fastmr.formats.csv.header import Header, Layout, read_header
from fastmr.formats.csv.parsing import SCANNED, Parser
from fastmr.formats.csv.rows import Block, Dialect, row_blocks, row_start, row_starts
from fastmr.formats.files import MAX_RECORD_SIZE, WHOLE, FileInfo, Paths, whole_number
from fastmr.formats.lines import LineInput
from fastmr.formats.opening import Window
from fastmr.formats.partitions import partition_values
from fastmr.formats.stores import explained

if TYPE_CHECKING:
    import pyarrow as pa

    from fastmr.formats.arrow import Placed
    from fastmr.formats.windows import Windows


def character(option: str, value: Any) -> str:
    """`value`, which the user gave for `option`, if CSV can use it as a mark."""
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in "\0\r\n":
        raise UsageError(f"{option} must be one ASCII character other than a line end, not {value!r}.")
    return value


def _types(given: Any) -> dict[str, Any]:
    if given is None or (isinstance(given, dict) and all(kind in tuple(SCANNED) for kind in given.values())):
        return dict(given or {})
    from fastmr.formats.arrow import arrow_types

    own = dict(zip(arrow_types({kind.__name__: kind for kind in SCANNED}).values(), SCANNED, strict=True))
    return {name: own.get(kind, kind) for name, kind in arrow_types(given).items()}


def _date_formats(given: Any, types: Mapping[str, Any]) -> dict[str, str]:
    import pyarrow as pa

    from fastmr.formats.arrow import arrow_types

    dated = [name for name, kind in arrow_types(types).items() if pa.types.is_date(kind) or pa.types.is_timestamp(kind)]
    formats = dict(given) if isinstance(given, Mapping) else dict.fromkeys(dated, given)
    if not formats or not formats.keys() <= set(dated):
        raise UsageError("date_format is for the columns that types= makes dates, as in types={'day': datetime.date}.")
    if not all(isinstance(form, str) and "%" in form for form in formats.values()):
        raise UsageError(f"date_format takes the formats of strptime, such as '%d.%m.%Y', not {given!r}.")
    return formats


def _readable(column: Any) -> ArrayReader | list[Any]:
    if isinstance(column, tuple):
        return ArrayReader(*column)
    from fastmr.formats.from_arrow import readable

    return readable(column)


class Csv(LineInput):
    """Rows as (byte offset, dict). Fields are strings unless `types` says otherwise. Empty rows are not records.

    delimiter: by default a comma, a tab in `.tsv` files, or the one that the top of the file shows.
    quote: None if quotes are plain text.
    escape: the character, such as Spark's backslash, that makes a quote inside quotes plain text.
    header: whether the first row names the columns. If nothing does, they are called "0", "1", ...
    names: the columns' names, in place of the header's.
    skip_rows: rows above the header.
    columns: the columns to give; by default all. One that only some files have is None in the others.
    types: column name -> int, float, bool, date, datetime, bytes or a pyarrow type.
    date_format: a `strptime` format for all dates and times, or column name -> format. By default, ISO 8601.
    nulls: spellings of None, besides an empty field, in a column that is not text.
    decimal: the decimal mark.
    ragged: let rows lack fields at the end, which then are empty, or add empty ones.
    strip: whether to drop the spaces around text. By default, if the header has one after each delimiter.
    partitions: add a column for each folder, such as `year=2024/`, directly above a file.
    """

    _escape: str | None = None
    _date_formats: Mapping[str, str] = MappingProxyType({})
    _partitions = False
    _may_lack = True

    def __init__(
        self,
        paths: Paths,
        *,
        delimiter: str | None = None,
        quote: str | None = '"',
        escape: str | None = None,
        encoding: str = "utf-8",
        header: bool = True,
        names: Sequence[str] | None = None,
        skip_rows: int = 0,
        columns: Sequence[str] | None = None,
        types: Mapping[str, Any] | None = None,
        date_format: str | Mapping[str, str] | None = None,
        nulls: Sequence[str] = (),
        decimal: str = ".",
        ragged: bool = False,
        strip: bool | None = None,
        partitions: bool = False,
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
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
            _types(types),
            [nulls] if isinstance(nulls, str) else list(nulls),
            character("decimal", decimal),
            ragged,
            bool(strip),
        )
        if escape not in (None, quote):
            self._escape = character("escape", escape)
            if escape == (delimiter or ","):
                raise UsageError("delimiter and escape must differ.")
        if date_format is not None:
            self._date_formats = _date_formats(date_format, self._conversion.types)
        if partitions:
            self._partitions = True

    def columns(self) -> list[str]:
        """The names in each record's dict, going by the first file that has a row."""
        names = filter(None, (self._names_in(file.path) for file in self._list()))
        return list(self._conversion.columns or next(names, []))

    def splits(self, split_size: int) -> Iterator[Split]:
        wanted = self._conversion.columns
        if wanted and not all_found(wanted, [file.path for file in self._list()], self._names_in):
            self._may_lack = False
        return super().splits(split_size)

    def read(self, split: Split) -> Iterable[Pair]:
        return self._read_fields(split, None)

    def _read_fields(self, split: Split, fields: Container[str] | None) -> Iterable[Pair]:
        return DictRecords(self._tables(split, fields), split.path)

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """The file's columns."""
        from fastmr.formats.arrow import PlacedBatches

        return PlacedBatches(self._placed(split))

    def _tables(self, split: Split, fields: Container[str] | None) -> Generator[tuple[Sequence[int], list[str], Any]]:
        constants = self._constants(split.path)
        for names, (offsets, columns) in self._parse(split, fields):
            filled = [
                _readable(columns[name]) if name in columns else [constants.get(name)] * len(offsets) for name in names
            ]
            yield offsets, names, filled

    def _placed(self, split: Split) -> Iterator["Placed"]:
        from fastmr.formats.arrow import completed
        from fastmr.formats.to_arrow import finished

        constants = self._constants(split.path)
        for names, (offsets, columns) in self._parse(split, None):
            arrays = {name: finished(own) if isinstance(own, tuple) else own for name, own in columns.items()}
            yield offsets, completed(arrays, names, len(offsets), constants)

    def _parse(self, split: Split, fields: Container[str] | None) -> Iterator[tuple[list[str], Parsed]]:
        """The names to give, with each piece of the split."""
        if header := self._header_of(split):
            parser, names = self._parser(split, header, fields)
            for block in self._row_blocks(split, header.dialect):
                for parsed in parser.parse(block):
                    yield names, parsed

    def _header_of(self, split: Split) -> Header | None:
        return split.detail.header if isinstance(split.detail, Window) else self._header(split.path)

    def _parser(self, split: Split, header: Header, fields: Container[str] | None) -> tuple[Parser, list[str]]:
        conversion, constants = self._conversion, self._constants(split.path)
        own = conversion.spelled(header.names)
        wanted = conversion.columns or list(dict.fromkeys([*own, *constants]))
        # A file that has none of the columns is more likely to lack its header than to be older.
        optional = wanted if self._may_lack and not set(wanted).isdisjoint(own) else constants
        parser = Parser(
            header,
            conversion,
            self._encoding,
            split.path,
            optional=optional,
            date_formats=self._date_formats,
            fields=fields,
        )
        return parser, [name for name in wanted if fields is None or name in fields]

    def _constants(self, path: str) -> dict[str, str | None]:
        return partition_values(path, self._conversion.columns, self._partitions)

    def _names_in(self, path: str) -> list[str]:
        """Of an archive, those of the first member that has a row."""
        for part in self._parts(Split(path, detail=WHOLE)):
            if header := self._header(part.path):
                return list(dict.fromkeys([*self._conversion.spelled(header.names), *self._constants(part.path)]))
        return []

    def _header(self, path: str) -> Header | None:
        blocks_in = partial(self._row_blocks, Split(path, detail=WHOLE))
        return read_header(blocks_in, self._layout, self._dialect(path), self._encoding, path)

    def _row_blocks(self, split: Split, dialect: Dialect) -> Iterator[Block]:
        with closing(self._line_blocks(split, self._rows(split, dialect))) as lines:
            yield from row_blocks(lines, dialect, split.path, self._max_record_size)

    def _rows(self, split: Split, dialect: Dialect) -> Rows | None:
        find = partial(row_start, dialect=dialect, path=split.path, limit=self._max_record_size)
        return Rows(repr(dialect), find) if dialect.quote else None

    def _windows(self, split: Split, windows: "Windows") -> Iterator[Split]:
        if header := self._header(split.path):
            yield from self._row_windows(split, windows, self._rows(split, header.dialect), header)

    def _dialect(self, path: str) -> Dialect:
        """As the options and the file's name have it. The top of the file may show another."""
        name = os.path.splitext(path)[0] if codec_of(path) else path
        delimiter = self._delimiter or ("\t" if name.lower().endswith(".tsv") else ",")
        return Dialect(delimiter, self._quote, self._escape, self._conversion.strip)

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        if self._quote is None or file.size <= split_size:
            return super()._split_file(file, split_size)
        if not self._reachable(file.path):
            return super()._split_file(file, file.size)
        with explained(f"{file.path} cannot be read"), self._open_raw(file.path) as stream:
            dialect = header.dialect if (header := self._header(file.path)) else self._dialect(file.path)
            starts = [*row_starts(stream, file.size, split_size, dialect, file.path, self._max_record_size), file.size]
        return [Split(file.path, start, end - start) for start, end in pairwise(starts)]
