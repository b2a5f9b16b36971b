"""Writes columns of pairs as text, CSV, JSON Lines or Parquet. Importing this module imports pyarrow.

The bytes are those that the same pairs give one by one. Where that is not certain, nothing is written.
"""

from typing import Any

import pyarrow as pa

from fastmr._native.arrays import ArrayReader
from fastmr._native.rowsinks import JSON_FLUSH_SIZE, ColumnSink, CsvSink, JsonLinesSink, Side
from fastmr._native.streams import Sink
from fastmr._native.templates import Style, all_finite, write_lines
from fastmr._native.text import TEXT_FLUSH_SIZE, TextWriter, to_json
from fastmr.formats.from_arrow import readable, to_list

Arrays = Any
"""An Arrow array, or a tuple of `Arrays` that stands for a column of tuples."""
Template = list[bytes | tuple[ArrayReader, Style]]

BATCH_WRITERS = (TextWriter, JsonLinesSink, CsvSink, ColumnSink)


class _Unusual(Exception):
    pass


def write_batch(writer: Sink, keys: Arrays, values: Arrays, count: int) -> bool:
    """Write `count` pairs, at least one, to one of `BATCH_WRITERS`; or return False."""
    try:
        if isinstance(writer, CsvSink | ColumnSink):
            layout = writer.layout
            columns = [readable(array[1:]) for array in _spread(keys, layout.key) + _spread(values, layout.value)]
            writer.write(_first(keys), _first(values))  # From this the layout learns which names the rows have.
            writer.write_columns(columns, count - 1)
        elif isinstance(writer, JsonLinesSink):
            line = _json(values) if writer.values_only else _object({"key": keys, "value": values})
            write_lines(writer, [*line, b"\n"], count, JSON_FLUSH_SIZE)
        elif isinstance(writer, TextWriter):
            write_lines(writer, [*_text(keys, values), b"\n"], count, TEXT_FLUSH_SIZE)
    except _Unusual:
        return False
    return True


def _first(arrays: Arrays) -> Any:
    return tuple(map(_first, arrays)) if isinstance(arrays, tuple) else to_list(arrays[:1])[0]


def _fields(array: pa.Array) -> dict[str, pa.Array] | None:
    """Of a struct array that has no nulls, and no name twice."""
    if not pa.types.is_struct(array.type) or array.null_count:
        return None
    fields = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    return fields if len(fields) == array.type.num_fields else None


def _spread(arrays: Arrays, side: Side) -> list[pa.Array]:
    if side.names is None:
        columns = [arrays] * side.width
    elif isinstance(arrays, tuple):
        columns = list(arrays)
    elif (fields := _fields(arrays)) is not None:
        columns = [fields[name] if name in fields else pa.nulls(len(arrays)) for name in side.names]
    else:
        raise _Unusual
    if len(columns) != side.width or any(isinstance(column, tuple) for column in columns):
        raise _Unusual
    return columns


def _text(keys: Arrays, values: Arrays) -> Template:
    if isinstance(values, tuple) or not values.null_count:
        return [*_json(keys, Style.TEXT_KEY), b"\t", *_json(values, Style.TEXT_LAST)]
    if values.null_count == len(values):
        return _json(keys, Style.TEXT_LAST)
    raise _Unusual


def _json(arrays: Arrays, style: Style = Style.JSON) -> Template:
    """`style` is for a string that stands alone."""
    if isinstance(arrays, tuple):
        return [b"[", *_joined(list(map(_json, arrays))), b"]"]
    if (fields := _fields(arrays)) is not None:
        return _object(fields)
    if isinstance(reader := readable(arrays), ArrayReader) and all_finite(reader):
        return [(reader, style)]
    raise _Unusual


def _object(fields: dict[str, Arrays]) -> Template:
    return [b"{", *_joined([[to_json(name) + b":", *_json(field)] for name, field in fields.items()]), b"}"]


def _joined(templates: list[Template]) -> Template:
    return [part for template in templates for part in (b",", *template)][1:]
