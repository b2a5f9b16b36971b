"""JSON Lines, in and out: one JSON value on each line. Blank lines are not records."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import IO, TYPE_CHECKING, Any

import msgspec

from fastmr._native.lines import LineRecords
from fastmr._native.text import to_json
from fastmr.errors import InputError, UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Pair, Split, Writer
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.files import MAX_RECORD_SIZE, Paths
from fastmr.formats.lines import LineInput
from fastmr.formats.streams import FLUSH_SIZE

if TYPE_CHECKING:
    import pyarrow as pa

    from fastmr.formats.arrow import Placed


class JsonLines(LineInput):
    """Lines as (byte offset, the parsed value), which is usually a dict.

    With `type`, such as a dataclass or a `msgspec.Struct`, each line is checked against it and given as an instance.
    `schema` is a `pyarrow.Schema` that fixes the columns for a `batch_mapper`; without it each batch has those of its
    own lines.
    """

    def __init__(
        self,
        paths: Paths,
        *,
        type: Any = Any,
        schema: "pa.Schema | None" = None,
        encoding: str = "utf-8",
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
        super().__init__(paths, filesystem, encoding, "strict", max_record_size)
        if self._encoding != "utf-8":
            self._encoding, self._transcode = "utf-8", self._encoding
        try:
            msgspec.json.Decoder(type)
        except TypeError as error:
            raise UsageError(f"JsonLines cannot decode to type={type!r}: {error}.") from None
        self._type, self._schema = type, schema

    def read(self, split: Split) -> Iterator[Pair]:
        return self._parse(split, self._type)

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """A column for each field."""
        from fastmr.formats.arrow import PlacedBatches

        return PlacedBatches(self._placed(split))

    def _placed(self, split: Split) -> Iterator["Placed"]:
        import pyarrow as pa

        from fastmr.formats.arrow import BATCH_BYTES, CONVERSION_ERRORS

        kind = None if self._schema is None else pa.struct(self._schema)
        records = self._parse(split, dict)
        for first, row in records:
            offsets, rows = [first], [row]
            for offset, row in islice(records, 8191):
                offsets.append(offset)
                rows.append(row)
                if offset - first > BATCH_BYTES:
                    break
            try:
                batch = pa.RecordBatch.from_struct_array(pa.array(rows, kind))
            except CONVERSION_ERRORS as error:
                raise InputError(
                    f"{split.path}: the {len(rows)} lines from offset {first} do not fit Arrow columns: {error}. "
                    "Pass a schema= with only the fields that you need, or use a mapper in place of the batch_mapper."
                ) from None
            yield offsets, batch

    def _parse(self, split: Split, kind: Any) -> Iterator[Pair]:
        decode = msgspec.json.Decoder(kind).decode
        for offset, line in LineRecords(self._line_blocks(split), split.path, binary=True):
            try:
                value = decode(line)
            except (ValueError, RecursionError):
                yield from _parse_unusual(line, kind, split.path, offset)
            else:
                yield offset, value

    def _windows(self, split: Split, count: int) -> list[Split] | None:
        return self._spread_windows(split, count)


def _parse_unusual(line: bytes, kind: Any, path: str, offset: int) -> list[Pair]:
    """Beyond strict JSON, real files have byte-order marks, and the NaN and lone surrogates that `json` writes."""
    import json

    try:
        text = line.decode("utf-8-sig")
        return [(offset, msgspec.convert(json.loads(text), kind))] if text.strip() else []
    except UnicodeError:
        reason = "the line is not UTF-8. Pass the file's encoding as encoding="
    except json.JSONDecodeError as error:
        reason = f"the line is not one JSON value ({error.msg}: character {error.pos + 1})"
        if text.strip() in ("[", "{"):
            reason += ". If the file is one JSON document, read it with fastmr.WholeFiles"
    except RecursionError:
        reason = "the line's JSON is nested too deeply"
    except ValueError as error:
        reason = f"the line does not have the expected form ({error})"
    hooks.bad(path, offset, line, reason)
    return []


class JsonLinesOutput(CompressibleOutput):
    """Each pair as the line `{"key":...,"value":...}` or, with `values_only`, as the value alone."""

    suffix = ".jsonl"

    def __init__(self, *, values_only: bool = False, compression: str | None = None) -> None:
        super().__init__(compression)
        self._values_only = values_only

    def _writer(self, stream: IO[bytes]) -> Writer:
        return _JsonLinesWriter(stream, self._values_only)

    def _reader(self, files: Sequence[str], filesystem: Any) -> JsonLines:
        return JsonLines(files, filesystem=filesystem)


class _JsonLinesWriter:
    def __init__(self, stream: IO[bytes], values_only: bool) -> None:
        self._stream, self._values_only = stream, values_only
        self._lines = bytearray()

    def write(self, key: Any, value: Any) -> None:
        lines = self._lines
        lines += to_json(value if self._values_only else {"key": key, "value": value})
        lines += b"\n"
        if len(lines) >= FLUSH_SIZE:
            self.close()

    def close(self) -> None:
        self._stream.write(self._lines)
        self._lines = bytearray()
