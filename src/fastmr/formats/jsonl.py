"""JSON Lines, in and out: one JSON value on each line. Blank lines are not records."""

from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import msgspec

from fastmr._native.jsonscan import JsonRecords
from fastmr._native.rowsinks import JsonLinesSink
from fastmr._native.text import to_json
from fastmr.errors import InputError, UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Pair, Split, Writer
from fastmr.formats.columns import Partitioned
from fastmr.formats.compression import CompressibleOutput
from fastmr.formats.files import MAX_RECORD_SIZE, Paths
from fastmr.formats.lines import LineInput
from fastmr.formats.partitions import partition_values

if TYPE_CHECKING:
    import pyarrow as pa

    from fastmr.formats.arrow import Placed

_BATCH_ROWS = 8192


class JsonLines(LineInput):
    """Lines as (byte offset, the parsed value), which is usually a dict.

    With `type`, such as a dataclass or a `msgspec.Struct`, each line is checked against it and given as an instance.
    `schema` is a `pyarrow.Schema` that fixes the columns for a `batch_mapper`; without it each batch has those of its
    own lines. `partitions` adds a field for each folder, such as `year=2024/`, directly above a file.
    """

    _partitions = False

    def __init__(
        self,
        paths: Paths,
        *,
        type: Any = Any,
        schema: "pa.Schema | None" = None,
        encoding: str = "utf-8",
        partitions: bool = False,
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
        if partitions:
            if type is not Any:
                raise UsageError("partitions=True adds fields to dicts, so it cannot be used with type=.")
            self._partitions = True

    def read(self, split: Split) -> Iterator[Pair]:
        return self._read_fields(split, None)

    def _read_fields(self, split: Split, fields: Container[str] | None) -> Iterator[Pair]:
        return self._parse(split, self._type, fields)

    def batches(self, split: Split) -> Iterator["pa.RecordBatch"]:
        """A column for each field."""
        from fastmr.formats.arrow import PlacedBatches

        return PlacedBatches(self._placed(split))

    def _placed(self, split: Split) -> Iterator["Placed"]:
        from fastmr._native.arrays import gather
        from fastmr.formats.arrow import BATCH_BYTES

        names = None if self._schema is None else self._schema.names
        with closing(self._parse(split, dict, None if names is None else set(names))) as records:
            while (gathered := gather(records, names, _BATCH_ROWS, BATCH_BYTES))[0]:
                yield from self._fitted(*gathered, split.path)

    def _fitted(self, offsets: list[int], columns: dict[str, Any], path: str) -> Iterator["Placed"]:
        """The rows as batches. Each that does not fit the schema is found, and reported on its own."""
        from fastmr.formats.arrow import CONVERSION_ERRORS
        from fastmr.formats.from_arrow import to_list
        from fastmr.formats.to_arrow import finished, finished_batch

        try:
            batch = finished_batch(columns, len(offsets), self._schema)
        except CONVERSION_ERRORS as error:
            reason = str(error).rstrip(".")
        else:
            yield offsets, batch
            return
        if self._schema is None:
            raise InputError(
                f"{path}: the {len(offsets)} lines from offset {offsets[0]} do not fit Arrow columns: {reason}. "
                "Pass a schema= with only the fields that you need, or use a mapper in place of the batch_mapper."
            )
        lists = {name: own if isinstance(own, list) else to_list(finished(own)) for name, own in columns.items()}
        if middle := len(offsets) // 2:
            for half in slice(middle), slice(middle, None):
                yield from self._fitted(offsets[half], {name: own[half] for name, own in lists.items()}, path)
        else:
            given = to_json({name: own[0] for name, own in lists.items()})
            hooks.bad(path, offsets[0], given, f"the line does not fit schema=: {reason}")

    def _parse(self, split: Split, kind: Any, fields: Container[str] | None) -> JsonRecords:
        return JsonRecords(
            self._line_blocks(split),
            msgspec.json.Decoder(kind).decode,
            partial(parse_unusual, kind, split.path),
            typed=kind not in (Any, dict),
            fields=fields,
            defaults=partition_values(split.path, None, self._partitions),
        )


def parse_unusual(kind: Any, path: str, offset: int, line: bytes) -> list[Any]:
    """Beyond strict JSON, real files have byte-order marks, and the NaN and lone surrogates that `json` writes."""
    import json

    try:
        text = line.decode("utf-8-sig")
        return [msgspec.convert(json.loads(text), kind)] if text.strip() else []
    except UnicodeError:
        reason = "the line is not UTF-8. Pass the file's encoding as encoding="
    except json.JSONDecodeError as error:
        reason = f"the line is not one JSON value ({error.msg}: character {error.pos + 1})"
        if text.strip() in ("[", "{"):
            reason += ". If the file is one JSON document, read it with fastmr.WholeFiles"
        elif text[: error.pos].endswith("\r"):
            reason += ". Lines must end in LF or CRLF, not in CR alone"
    except RecursionError:
        reason = "the line's JSON is nested too deeply"
    except (ValueError, msgspec.DecodeError) as error:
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
        return JsonLinesSink(stream, self._values_only)

    def _partitioned(self, names: Sequence[str]) -> Partitioned:
        if not self._values_only and (others := [name for name in names if name not in ("key", "value")]):
            raise UsageError(
                f"The output's lines have the fields 'key' and 'value', and no {others[0]!r}. To partition by a field "
                "of the value, use JsonLinesOutput(values_only=True)."
            )
        rest = copy(self)
        rest._values_only = True
        return Partitioned(_value_fields if self._values_only else _pair_fields, list(names), rest)

    def _reader(self, files: Sequence[str], filesystem: Any) -> JsonLines:
        return JsonLines(files, filesystem=filesystem)


def _pair_fields(key: Any, value: Any) -> dict[Any, Any]:
    return {"key": key, "value": value}


def _value_fields(_key: Any, value: Any) -> dict[Any, Any]:
    if type(value) is dict or isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "_asdict"):
        return dict(value._asdict())
    import json

    if type(fields := json.loads(to_json(value))) is not dict:
        raise ValueError(f"partition_by needs rows with fields, such as dicts, not {value!r:.100}")
    return fields
