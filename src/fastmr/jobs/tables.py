"""What the join needs to know of a table: its columns, its keys, and how to write rows back."""

from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from typing import Any, Self

import numpy as np
import pyarrow as pa

import fastmr
from fastmr.jobs.arrays import string_bounds, take
from fastmr.jobs.file_kinds import holds_pairs, table

Row = tuple[Any, ...]
COLUMNAR = (fastmr.Csv, fastmr.Parquet)
ORDINARY_TYPES = {kind.id: pa.string() for kind in (pa.large_string(), pa.string_view())}
ORDINARY_TYPES |= {kind.id: pa.binary() for kind in (pa.large_binary(), pa.binary_view())}


@dataclass
class Table:
    names: list[str]
    on: int
    """The place of the join column among `names`."""
    is_csv: bool
    has_columns: bool
    """Whether its batches hold exactly its rows. In JSON a field's type may change from line to line."""

    @classmethod
    def open(cls, paths: Any, on: str, pipeline: fastmr.Pipeline) -> tuple[Any, Self]:
        rows = paths if holds_pairs(paths) else table(paths)
        names = (rows.columns() if hasattr(rows, "columns") else _columns_found(rows, pipeline)) or [on]
        alike = [name for name in names if name.strip().casefold() == on.strip().casefold()]
        if on not in names and len(alike) != 1:
            raise fastmr.InputError(f"{rows!r} has no column {on!r}. Join on one of {names[:50]}.")
        place = names.index(on if on in names else alike[0])
        return rows, cls(names, place, isinstance(rows, fastmr.Csv), type(rows) in COLUMNAR)

    def __post_init__(self) -> None:
        self._known = set(self.names)

    def key_column(self, paths: Any, rows: Any) -> Any:
        """The input `rows`, which `open` gave for `paths`, with only the join column where that can be had."""
        return type(rows)(paths, columns=[self.names[self.on]]) if self.has_columns and rows is not paths else rows

    def keyed_row(self, record: Any, as_text: bool) -> tuple[Any, Row]:
        if not isinstance(record, dict):
            raise fastmr.InputError(f"A table's row must be an object with named columns, not {repr(record)[:100]}.")
        if not self._known.issuperset(record):
            raise self._other_columns(list(record))
        row = tuple(map(record.get, self.names))
        return self._key(row[self.on], as_text), row

    def keyed_columns(self, batch: pa.RecordBatch, as_text: bool) -> tuple[pa.Array | list[Any], list[pa.Array]]:
        """What `keyed_row` gives for each row, as columns."""
        present = dict(zip(batch.schema.names, batch.columns, strict=True))
        if not self._known.issuperset(present):
            raise self._other_columns(list(present))
        arrays = [_ordinary(present[name]) if name in present else pa.nulls(batch.num_rows) for name in self.names]
        keys = arrays[self.on]
        if pa.types.is_integer(keys.type) and keys.type != pa.uint64():
            return keys.cast(pa.string() if as_text else pa.int64()), arrays
        if keys.type != pa.string():
            return [self._key(key, as_text) for key in python_keys(keys)], arrays
        if self.is_csv and not (filled := np.diff(string_bounds(keys)) > 0).all():
            keys = take(keys, np.where(filled, np.arange(len(keys)), -1))
        return keys, arrays

    def _key(self, key: Any, as_text: bool) -> Any:
        """None for a missing key: null, NaN or, in CSV, an empty field. `as_text` spells it as CSV does."""
        if key is None or key != key or (self.is_csv and key == ""):
            return None
        if isinstance(key, list | dict):
            raise fastmr.InputError(f"A join key must be a single value, not {repr(key)[:100]}.")
        if isinstance(key, float | Decimal):
            key = int(key) if isfinite(key) and key == int(key) else float(key)
        return str(key) if as_text else key

    def _other_columns(self, names: list[str]) -> fastmr.InputError:
        return fastmr.InputError(f"This file has the columns {names}, but the table's first has {self.names}.")


def _ordinary(array: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    return array.cast(ORDINARY_TYPES[array.type.id]) if array.type.id in ORDINARY_TYPES else array


def python_keys(keys: pa.Array | list[Any]) -> list[Any]:
    """As a row holds them, whether or not pandas is installed: a time that Python cannot hold is NumPy's."""
    if isinstance(keys, list):
        return keys
    if not (pa.types.is_timestamp(keys.type) or pa.types.is_duration(keys.type)) or keys.type.unit != "ns":
        return list(keys.to_pylist())
    moments = pa.types.is_timestamp(keys.type)
    coarse = keys.cast(pa.timestamp("us", keys.type.tz) if moments else pa.duration("us"), safe=False)
    exact: Any = np.datetime64 if moments else np.timedelta64
    counts = keys.view(pa.int64()).to_pylist()
    return [exact(n, "ns") if n and n % 1000 else key for n, key in zip(counts, coarse.to_pylist(), strict=True)]


def _columns_found(rows: Any, pipeline: fastmr.Pipeline) -> list[str]:
    """The columns of a table that declares none. It takes a round, since any row may bring a new one."""
    job = fastmr.Job(lambda _, row: [(tuple(row), 1)] if isinstance(row, dict) else [], sum, name="columns")
    layouts = sorted(pipeline.read(pipeline.step(job, rows, reducers=1)), key=lambda pair: -pair[1])
    return list(dict.fromkeys(name for layout, _ in layouts for name in layout))


def stored_size(rows: Any) -> int:
    """In bytes, or 0 if the input does not say."""
    if isinstance(rows, fastmr.Result):
        return rows.counters.get("output.bytes", 0)
    return sum(split.size for split in rows.splits(1 << 62))


def row_format(wanted: Any, like: Any, names: list[str]) -> Any:
    """The output format `wanted`, or else that of the input `like`, set to write each value's columns and no key."""
    if wanted is None:
        wanted = "csv" if isinstance(like, fastmr.Csv) else "parquet" if isinstance(like, fastmr.Parquet) else "jsonl"
    kind, _, compression = wanted.lower().partition(".") if isinstance(wanted, str) else ("", "", "")
    settings: dict[str, Any] = {"compression": compression} if compression else {}
    if kind == "jsonl":
        return fastmr.JsonLinesOutput(values_only=True, **settings)
    if kind in ("csv", "parquet"):
        return (fastmr.CsvOutput if kind == "csv" else fastmr.ParquetOutput)(key=None, value=names, **settings)
    return wanted
