"""Reads records as they are stored, and writes them back in the format and the compression that they came in.

Each reader here is a subclass of the format that it was made from, with that object's settings. So it has the same
splits, positions and errors.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from copy import copy
from itertools import chain, islice
from typing import IO, Any, TypeVar

import msgspec

from fastmr._native.lines import LineRecords
from fastmr._native.text import RawWriter
from fastmr.errors import InputError, UsageError
from fastmr.formats.base import Input, Output, Pair, Split, Writer
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.csv.header import Header
from fastmr.formats.csv.input import Csv
from fastmr.formats.files import WHOLE, FileInput
from fastmr.formats.jsonl import JsonLines, parse_unusual
from fastmr.formats.lines import LineInput
from fastmr.formats.parquet.input import Parquet
from fastmr.formats.signatures import SUFFIXES
from fastmr.formats.stores import explained
from fastmr.formats.text import Text

T = TypeVar("T", bound=FileInput)


def verbatim(input: Input, *, check: bool = True, output_format: str | None = None) -> tuple[Input, Output]:
    """An input that gives the records of a `Text`, `JsonLines`, `Csv` or `Parquet` as stored, and an output for them.

    A line or a CSV row is bytes, and a Parquet row a dict. Emit `(None, record)` to write one. The parts have the
    compression of the first file, and the input's header or schema. Without `check`, `JsonLines` gives every line,
    blank or broken, for a mapper that parses them itself. `output_format` is the name of the input's own format with
    another compression, such as "jsonl.zst:9", or "jsonl" for none.
    """
    if type(input) is Parquet:
        from fastmr.formats.parquet.same_schema import SameSchemaOutput

        return input, SameSchemaOutput(copy(input), _compression(output_format, "parquet"))
    if type(input) is Text:
        return _recast(input, _TextLines), _LinesOutput(copy(input), "", _compression(output_format, "text"))
    if type(input) is JsonLines and not input._partitions:
        output = _LinesOutput(copy(input), ".jsonl", _compression(output_format, "jsonl"))
        return _recast(input, _JsonLines if check else _TextLines), output
    if type(input) is Csv and not (input._partitions or input._conversion.columns):
        rows, (path, header, top, ending) = _recast(input, _CsvRows), _first_top(copy(input))
        rows._first = path, header
        tabs = header is not None and header.dialect.delimiter == "\t"
        return rows, _LinesOutput(
            copy(input), ".tsv" if tabs else ".csv", _compression(output_format, "csv"), top, ending
        )
    raise UsageError(
        "Records can be written back as they are only from Parquet, or from Text, JsonLines or Csv without columns= "
        f"and partitions=, unlike {input!r:.200}."
    )


def _compression(output_format: str | None, own: str) -> str | None:
    """None stands for that of the input, and "" for the format's default."""
    if output_format is None:
        return None
    name, _, compression = str(output_format).lower().partition(".")
    if name != own:
        raise UsageError(
            "The records keep the format of their input, so output_format (--output-format) can only choose their "
            f"compression, as in {own}.zst, and cannot be {output_format!r:.100}."
        )
    return compression


def _recast(input: FileInput, kind: type[T]) -> T:
    recast = kind.__new__(kind)
    vars(recast).update(input.__getstate__())
    return recast


def _lines(input: LineInput, split: Split) -> Iterable[Pair]:
    """Without the file's byte-order mark, which would end up in the middle of a part."""
    lines = LineRecords(input._line_blocks(split), split.path, binary=True)
    if split.start:
        return lines
    return chain([(offset, line.removeprefix(BOM_UTF8)) for offset, line in islice(lines, 1)], lines)


class _TextLines(Text):
    batches = Input.batches  # type: ignore[assignment]

    def read(self, split: Split) -> Iterable[Pair]:
        return _lines(self, split)


class _JsonLines(JsonLines):
    batches = Input.batches  # type: ignore[assignment]

    def read(self, split: Split) -> Iterator[Pair]:
        check = msgspec.json.Decoder(msgspec.Raw).decode
        for offset, line in _lines(self, split):
            try:
                check(line)
            except (msgspec.DecodeError, RecursionError):
                if not parse_unusual(Any, split.path, offset, line):
                    continue
                line = line.removeprefix(BOM_UTF8)  # Files that were joined with `cat` have one further down.
            yield offset, line


class _CsvRows(Csv):
    batches = Input.batches  # type: ignore[assignment]
    _first: tuple[str, Header | None]
    """The file whose header the parts get."""

    def read(self, split: Split) -> Iterator[Pair]:
        if not (header := self._header_of(split)):
            return
        path, first = self._first
        if first is None or header._replace(end=first.end, text=first.text) != first:
            raise InputError(
                f"{split.path} and {path} differ in their columns or delimiter, so their rows cannot share a file. "
                "Give them one header, or name only one kind."
            )
        parser, _ = self._parser(split, header, ())
        for block in self._row_blocks(split, header.dialect):
            data, base, ends = block.data, block.offset, dict(zip(*block.rows(), strict=True))
            for offsets, _ in parser.parse(block):
                for offset in map(int, offsets):
                    yield offset, data[offset - base : ends[offset - base]]


def _first_top(input: Csv) -> tuple[str, Header | None, bytes, bytes]:
    """The first file that has a row, its header, all its bytes before the data, and its line end."""
    for file in input._list():
        with explained(f"{file.path} cannot be read"):
            for part in input._parts(Split(file.path, detail=WHOLE)):
                if header := input._header(part.path):
                    start = b""
                    with closing(input._line_blocks(part)) as blocks:
                        while len(start) <= header.end and (block := next(blocks, None)):
                            start += block[1]
                    ending = b"\r\n" if b"\r" in start[header.end :].partition(b"\n")[0] else b"\n"
                    return part.path, header, start[: header.end] + ending * input._layout.header, ending
    return "", None, b"", b"\n"


class _LinesOutput(CompressibleOutput):
    """Each part starts with `top`, and each record is followed by `ending`."""

    def __init__(
        self, input: LineInput, suffix: str, compression: str | None, top: bytes = b"", ending: bytes = b"\n"
    ) -> None:
        self.suffix, self._top, self._ending = suffix, top, ending
        super().__init__(_first_codec(input) if compression is None else compression or None)
        self._input = copy(input)
        self._input._patterns, self._input._filesystem, self._input._transcode = [], None, None

    def _writer(self, stream: IO[bytes]) -> Writer:
        stream.write(self._top)
        return RawWriter(stream, self._ending)

    def _reader(self, files: Sequence[str], filesystem: Any) -> Input:
        reader = copy(self._input)
        reader._patterns, reader._filesystem = list(files), filesystem
        return reader


def _first_codec(input: LineInput) -> str | None:
    """By the content. gzip stands for the codecs that are only read."""
    for file in input._list():
        if file.size:
            with explained(f"{file.path} cannot be read"), input._content(Split(file.path))[0]:
                codec = input._decompressed and input._decompressed.codec
            return codec if codec in (None, *SUFFIXES) else "gzip"
    return None
