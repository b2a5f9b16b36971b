"""Parquet output. All parts of one output get one schema, the narrowest that fits every row.

A part's types are known only at its end, so its rows wait in a temporary file. Parts that still disagree, such as an
empty one, are written again before the output is published.
"""

import json
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastmr._native.rowsinks import ColumnSink
from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.formats.arrow import BATCH_BYTES, CONVERSION_ERRORS, arrow_types
from fastmr.formats.arrow_casts import common_type
from fastmr.formats.base import Output, Split, Writer
from fastmr.formats.columns import Columns, Names, missing_column, misspelt, unfilled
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
    compression: snappy, zstd, gzip, lz4, brotli or none.
    """

    suffix = ".parquet"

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
        if compression not in _CODECS:
            raise UsageError(
                f"Parquet has no compression {compression!r}. Use snappy, zstd, gzip, lz4, brotli or none."
            )
        self._codec = _CODECS[compression]

    def open(self, stream: IO[bytes]) -> Writer:
        return _ParquetWriter(stream, self._columns, self._types, self._codec)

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
                    _write(reader.batches(Split(path)), common, stream, self._codec)
                destination.move(f"{name}.new", name)


class _ParquetWriter(ColumnSink):
    def __init__(self, stream: IO[bytes], columns: Columns, types: Mapping[str, pa.DataType], codec: str) -> None:
        self._stream, self._names, self._types, self._codec = stream, columns.names, types, codec
        self._layout = columns.layout()
        self._spool = hooks.temporary_file()
        self._schemas: list[pa.Schema] = []
        super().__init__(self._layout, plain, self._keep, BATCH_BYTES)

    def close(self) -> None:
        with self._spool:
            self.flush()
            self._spool.seek(0)
            schema = _common(self._schemas)
            lacking = {name: spare[:10] for name, spare in unfilled(self._layout).items() if name not in self._types}
            if lacking or not self.records:
                schema = schema.with_metadata({_UNFILLED: json.dumps(lacking if self.records else None)})
            _write((pickle.load(self._spool) for _ in self._schemas), schema, self._stream, self._codec)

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


def _write(batches: Iterable[pa.RecordBatch], schema: pa.Schema, stream: IO[bytes], codec: str) -> None:
    group: list[pa.RecordBatch] = []
    size = 0
    with (
        _fitting(None),
        pq.ParquetWriter(borrowed(stream), schema, compression=codec, write_page_checksum=True) as writer,
    ):
        for batch in batches:
            group.append(_conformed(batch, schema))
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if any(batch.num_rows for batch in group):
            writer.write_table(pa.Table.from_batches(group))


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
