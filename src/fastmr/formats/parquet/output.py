"""Parquet output. All parts of one output get one schema, the narrowest that fits every row.

A part's types are known only at its end, so its rows wait in a temporary file. Parts that still disagree, such as an
empty one, are written again before the output is published.
"""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastmr._native.rowsinks import ColumnSink
from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.formats.arrow import BATCH_BYTES, CONVERSION_ERRORS, arrow_types
from fastmr.formats.arrow_casts import common_type
from fastmr.formats.base import Output, Split, Writer
from fastmr.formats.columns import Columns, Names, Partitioned, missing_column, misspelt, partitioned_table, unfilled
from fastmr.formats.compression import level_in
from fastmr.formats.parquet.input import Parquet
from fastmr.formats.streams import borrowed
from fastmr.formats.to_arrow import conformed, finished, plain

if TYPE_CHECKING:
    from fastmr._native.arrays import Packed

_CODECS = {"gz": "gzip", "zst": "zstd"} | {name: name for name in ("none", "snappy", "gzip", "zstd", "lz4", "brotli")}
_ROW_GROUP_BYTES = 16 << 20
_UNFILLED = b"fastmr.unfilled"
"""In a part's metadata: the columns that none of its dicts had, each with some keys that they had instead."""


class ParquetOutput(Output):
    """Pairs as rows.

    key, value: the column's name; a list of names, to spread a tuple, dict or dataclass; or None, to leave it out.
    types: column name -> a Python or pyarrow type. The other columns' types follow from their values.
    compression: snappy, zstd, gzip, lz4, brotli or none. A level may follow, as in "zstd:9".
    """

    suffix = ".parquet"
    _level: int | None = None

    def __init__(
        self,
        *,
        key: Names = "key",
        value: Names = "value",
        types: Mapping[str, Any] | None = None,
        compression: str = "snappy",
    ) -> None:
        self._columns, self._types = Columns(key, value), arrow_types(types)
        for name in self._types:
            if name not in self._columns.names:
                raise UsageError(missing_column("The output", name, self._columns.names))
        if (codec := str(compression).partition(":")[0]) not in _CODECS:
            raise UsageError(
                f"Parquet has no compression {compression!r}. Use snappy, zstd, gzip, lz4, brotli or none."
            )
        self._codec = _CODECS[codec]
        if (level := level_in(compression, self._codec)) is not None:
            self._level = level

    def open(self, stream: IO[bytes]) -> Writer:
        return _ParquetWriter(self, lambda: stream, None)

    def _open_series(self, next_stream: Callable[[], IO[bytes]], size: int) -> Writer:
        return _ParquetWriter(self, next_stream, size)

    def _partitioned(self, names: Sequence[str]) -> Partitioned:
        return partitioned_table(self, names)

    def _reader(self, files: Sequence[str], filesystem: Any) -> Parquet:
        return Parquet(files, filesystem=filesystem)

    def _reconcile(self, destination: Any, parts: Sequence[str]) -> None:
        paths = [f"{destination.location}/{name}" for name in parts]
        reader = self._reader(paths, getattr(destination, "filesystem", None))
        schemas = list(map(reader._schema, paths))
        _refuse_unfilled(schemas)
        common = _common(schemas)
        for name, path, schema in zip(parts, paths, schemas, strict=True):
            if schema != common:
                with destination.create(f"{name}.new") as stream:
                    self._write(_row_groups(reader.batches(Split(path)), common, _ROW_GROUP_BYTES), common, stream)
                destination.move(f"{name}.new", name)

    def _write(self, groups: Iterable[pa.Table], schema: pa.Schema, stream: IO[bytes], size: int | None = None) -> None:
        """One file, which ends early if it has reached `size` bytes."""
        settings = {"compression": self._codec, "compression_level": self._level, "write_page_checksum": True}
        with _fitting(None), pq.ParquetWriter(borrowed(stream), schema, **settings) as writer:
            for group in groups:
                writer.write_table(group)
                if size and stream.tell() >= size:
                    break


class _ParquetWriter(ColumnSink):
    def __init__(self, output: ParquetOutput, next_stream: Callable[[], IO[bytes]], size: int | None) -> None:
        self._output, self._next_stream, self._size = output, next_stream, size
        self._names, self._types, self._layout = output._columns.names, output._types, output._columns.layout()
        self._group_bytes = min(_ROW_GROUP_BYTES, size // 4) if size else _ROW_GROUP_BYTES
        self._spool = hooks.temporary_file()
        self._schemas: list[pa.Schema] = []
        super().__init__(self._layout, plain, self._keep, min(BATCH_BYTES, self._group_bytes))

    def close(self) -> None:
        with self._spool:
            self.flush()
            self._spool.seek(0)
            schema = _common(self._schemas)
            lacking = {name: spare[:10] for name, spare in unfilled(self._layout).items() if name not in self._types}
            if lacking or not self.records:
                schema = schema.with_metadata({_UNFILLED: json.dumps(lacking if self.records else None)})
            groups = _row_groups((pickle.load(self._spool) for _ in self._schemas), schema, self._group_bytes)
            self._output._write(groups, schema, self._next_stream(), self._size)
            for first in groups:
                self._output._write(chain([first], groups), schema, self._next_stream(), self._size)

    def _keep(self, columns: list["Packed | list[Any]"]) -> None:
        arrays = []
        for name, column in zip(self._names, columns, strict=True):
            with _fitting(name):
                arrays.append(finished(column, self._types.get(name)))
        batch = pa.RecordBatch.from_arrays(arrays, self._names)
        pickle.dump(batch, self._spool, pickle.HIGHEST_PROTOCOL)
        self._schemas.append(batch.schema)


def _refuse_unfilled(schemas: Sequence[pa.Schema]) -> None:
    """A part may well lack a rare column, but not the whole output. An empty part says null."""
    notes = [json.loads((schema.metadata or {}).get(_UNFILLED, b"{}")) for schema in schemas]
    notes = [note for note in notes if note is not None]
    for name, spare in notes[0].items() if notes else ():
        if all(name in note for note in notes):
            raise misspelt(name, spare)


def _common(schemas: Sequence[pa.Schema]) -> pa.Schema:
    kinds: dict[str, pa.DataType] = {}
    for schema in schemas:
        for field in schema:
            with _fitting(field.name):
                kinds[field.name] = common_type(kinds.get(field.name, pa.null()), field.type)
    return pa.schema(kinds)


def _conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    arrays = []
    for field, array in zip(schema, batch.columns, strict=True):
        with _fitting(field.name):
            arrays.append(conformed(array, field.type))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _row_groups(batches: Iterable[pa.RecordBatch], schema: pa.Schema, group_bytes: int) -> Iterator[pa.Table]:
    group: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        group.append(_conformed(batch, schema))
        size += batch.nbytes
        if size >= group_bytes and batch.num_rows:
            yield pa.Table.from_batches(group)
            group, size = [], 0
    if any(batch.num_rows for batch in group):
        yield pa.Table.from_batches(group)


@contextmanager
def _fitting(name: str | None) -> Iterator[None]:
    try:
        yield
    except CONVERSION_ERRORS as error:
        what = "a Parquet column" if name is None else f"the Parquet column {name!r}"
        raise UsageError(
            f"The values of {what} do not fit one type: {str(error).rstrip('.')}. "
            "Spread tuples over columns with ParquetOutput(key=[...], value=[...]), give the type with types=, "
            "or write jsonl or pairs."
        ) from None
