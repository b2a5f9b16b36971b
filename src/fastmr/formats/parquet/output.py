"""Parquet output. All parts of one output get one schema, the narrowest that fits every row.

A part's types are known only at its end, so its rows wait in a temporary file. Parts that still disagree, such as an
empty one, are written again before the output is published.
"""

import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from sys import getsizeof
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.formats.arrow import BATCH_BYTES, CONVERSION_ERRORS, arrow_types
from fastmr.formats.base import Output, Split, Writer
from fastmr.formats.columns import Columns, Names, missing_column
from fastmr.formats.parquet.input import Parquet
from fastmr.formats.streams import borrowed

_CODECS = {"gz": "gzip", "zst": "zstd"} | {name: name for name in ("none", "snappy", "gzip", "zstd", "lz4", "brotli")}
_IMMUTABLE = {str, int, float, bool, bytes, type(None), date, datetime}
_ROW_GROUP_BYTES = 16 << 20


class ParquetOutput(Output):
    """Pairs as rows.

    key, value: the column's name; a list of names, to spread a tuple or a dict; or None, to leave it out.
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
        common = _common(schemas) if schemas else None
        for name, path, schema in zip(parts, paths, schemas, strict=True):
            if schema != common:
                with destination.create(f"{name}.new") as stream:
                    _write(reader.batches(Split(path)), common, stream, self._codec)
                destination.move(f"{name}.new", name)


class _ParquetWriter:
    def __init__(self, stream: IO[bytes], columns: Columns, types: Mapping[str, pa.DataType], codec: str) -> None:
        self._stream, self._columns, self._types, self._codec = stream, columns, types, codec
        self._cells: list[Any] = []
        self._size = 0
        self._spool = hooks.temporary_file()
        self._schemas: list[pa.Schema] = []

    def write(self, key: Any, value: Any) -> None:
        row = self._columns.row(key, value)
        if _IMMUTABLE.issuperset(map(type, row)):
            self._size += sum(map(getsizeof, row))
        else:  # The caller may change it before it is converted.
            frozen = pickle.dumps(row, pickle.HIGHEST_PROTOCOL)
            row = pickle.loads(frozen)
            self._size += 4 * len(frozen)
        self._cells += row
        if self._size >= BATCH_BYTES:
            self._flush()

    def close(self) -> None:
        with self._spool:
            self._flush()
            self._spool.seek(0)
            batches = (pickle.load(self._spool) for _ in self._schemas)
            _write(batches, _common(self._schemas), self._stream, self._codec)

    def _flush(self) -> None:
        names, arrays = self._columns.names, []
        for index, name in enumerate(names):
            with _fitting(f"The values of the Parquet column {name!r}"):
                arrays.append(_array(self._cells[index :: len(names)], self._types.get(name)))
        batch = pa.RecordBatch.from_arrays(arrays, names)
        pickle.dump(batch, self._spool, pickle.HIGHEST_PROTOCOL)
        self._schemas.append(batch.schema)
        self._cells, self._size = [], 0


def _array(values: list[Any], kind: pa.DataType | None) -> pa.Array:
    if kind is not None and pa.types.is_integer(kind):  # Asked for integers, pyarrow would drop fractions.
        return pa.array(values, None if float in set(map(type, values)) else kind).cast(kind)
    if kind is None and {date, datetime} <= set(map(type, values)):  # It would drop the times, or fail, by their order.
        raise pa.ArrowTypeError("it has both dates and datetimes")
    return pa.array(values, kind)


def _common(schemas: Sequence[pa.Schema]) -> pa.Schema:
    with _fitting("The values of a Parquet column"):
        return pa.unify_schemas(schemas, promote_options="permissive")


def _write(batches: Iterable[pa.RecordBatch], schema: pa.Schema, stream: IO[bytes], codec: str) -> None:
    group: list[pa.RecordBatch] = []
    size = 0
    with (
        _fitting("The values of a Parquet column"),
        pq.ParquetWriter(borrowed(stream), schema, compression=codec, write_page_checksum=True) as writer,
    ):
        for batch in batches:
            group.append(batch if batch.schema == schema else batch.cast(schema))
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if any(batch.num_rows for batch in group):
            writer.write_table(pa.Table.from_batches(group))


@contextmanager
def _fitting(what: str) -> Iterator[None]:
    try:
        yield
    except CONVERSION_ERRORS as error:
        raise UsageError(
            f"{what} do not fit one type: {error}. Spread tuples over columns with ParquetOutput(key=[...], "
            "value=[...]), give the type with types=, or write jsonl or pairs."
        ) from None
