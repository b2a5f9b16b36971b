"""Writes the rows of a `Parquet` input with the schema and the codec that they were read in."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import pyarrow as pa

from fastmr.errors import InputError, UsageError
from fastmr.formats.columns import Partitioned, repeated, respelled
from fastmr.formats.parquet.input import Parquet
from fastmr.formats.parquet.output import ParquetOutput
from fastmr.formats.partitions import partition_values
from fastmr.formats.stores import explained

_WRITTEN = {"UNCOMPRESSED": "none", "GZIP": "gzip", "ZSTD": "zstd", "BROTLI": "brotli", "LZ4": "lz4", "LZ4_RAW": "lz4"}


class SameSchemaOutput(ParquetOutput):
    def __init__(self, input: Parquet, compression: str | None) -> None:
        """Without `compression` it has that of the first file."""
        paths = [file.path for file in input._list()]
        if not paths:
            raise UsageError(f"{input!r} names no file here, so there is no schema to keep.")
        with ThreadPoolExecutor(8) as pool:  # In a store, each footer is a request.
            schemas, codecs = zip(*pool.map(lambda path: _stored(input, path), paths), strict=True)
        schema = _union(schemas, paths)
        if input._columns:
            fields = (schema.field(name) if name in schema.names else (name, pa.null()) for name in input._columns)
            schema = pa.schema(fields, schema.metadata)
        codec = _WRITTEN.get(next(filter(None, codecs), "")) if compression is None else compression
        types = dict(zip(schema.names, schema.types, strict=True))
        super().__init__(key=None, value=schema.names, types=types, compression=codec or "snappy")
        self._schema = schema

    def _write(self, groups: Iterable[pa.Table], schema: pa.Schema, stream: IO[bytes], size: int | None = None) -> None:
        own = self._schema
        super()._write((pa.Table.from_arrays(group.columns, schema=own) for group in groups), own, stream, size)

    def _reconcile(self, destination: Any, parts: Sequence[str]) -> None:
        """They agree already."""

    def _partitioned(self, names: Sequence[str]) -> Partitioned:
        raise UsageError(
            "partition_by (--partition-by) takes columns out of the files, so they cannot keep their schema."
        )


def _stored(input: Parquet, path: str) -> tuple[pa.Schema, str]:
    """The columns of a file's records, and its codec if it has rows."""
    with explained(f"{path} cannot be read"), input._table(path) as table:
        own, metadata = table.schema_arrow, table.metadata
        codec = metadata.row_group(0).column(0).compression if metadata.num_rows and metadata.num_columns else ""
    names = respelled(own.names, input._columns or ())
    if twice := repeated(name for name in names if name in (input._columns or names)):
        raise InputError(f"{path} has two columns named {twice[0]!r}. Pass columns= without that name.")
    fields = [
        field.with_name(name) for field, name in zip(own, names, strict=True) if name in (input._columns or names)
    ]
    folders = [name for name in partition_values(path, input._columns, input._partitions) if name not in names]
    return pa.schema([*fields, *(pa.field(name, pa.string()) for name in folders)], own.metadata), codec


def _union(schemas: Sequence[pa.Schema], paths: Sequence[str]) -> pa.Schema:
    union = schemas[0]
    for schema, path in zip(schemas, paths, strict=True):
        if schema != union:
            try:
                both, union = set(schema.names) & set(union.names), pa.unify_schemas([union, schema])
            except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
                raise InputError(
                    f"{path} has another schema than the files before it ({error}), so their rows cannot share a "
                    "file. Give them one schema, or name only one kind."
                ) from None
            fields = (field if field.name in both else field.with_nullable(True) for field in union)
            union = pa.schema(fields, union.metadata)
    return union
