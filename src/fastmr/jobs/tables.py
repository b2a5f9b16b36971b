"""What the join needs to know of a table: its columns, its keys, and how to write rows back."""

from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from typing import Any, Self

import fastmr
from fastmr.jobs.file_kinds import table

Row = tuple[Any, ...]


@dataclass
class Table:
    names: list[str]
    on: int
    """The place of the join column among `names`."""
    is_csv: bool

    @classmethod
    def open(cls, paths: Any, on: str, pipeline: fastmr.Pipeline) -> tuple[fastmr.Input, Self]:
        rows = table(paths)
        names = (rows.columns() if hasattr(rows, "columns") else _columns_found(rows, pipeline)) or [on]
        alike = [name for name in names if name.strip().casefold() == on.strip().casefold()]
        if on not in names and len(alike) != 1:
            raise fastmr.InputError(f"{rows!r} has no column {on!r}. Join on one of {names[:50]}.")
        return rows, cls(names, names.index(on if on in names else alike[0]), isinstance(rows, fastmr.Csv))

    def __post_init__(self) -> None:
        self._known = set(self.names)

    def row(self, record: Any) -> Row:
        if not isinstance(record, dict):
            raise fastmr.InputError(f"A table's row must be an object with named columns, not {repr(record)[:100]}.")
        if not self._known.issuperset(record):
            raise fastmr.InputError(
                f"This file has the columns {list(record)}, but the table's first has {self.names}."
            )
        return tuple(map(record.get, self.names))

    def key(self, row: Row, as_text: bool) -> Any:
        """None for a missing key: null, NaN or, in CSV, an empty field. `as_text` spells it as CSV does."""
        key = row[self.on]
        if key is None or key != key or (self.is_csv and key == ""):
            return None
        if isinstance(key, list | dict):
            raise fastmr.InputError(f"A join key must be a single value, not {repr(key)[:100]}.")
        if isinstance(key, float | Decimal):
            key = int(key) if isfinite(key) and key == int(key) else float(key)
        return str(key) if as_text else key


def _columns_found(rows: fastmr.Input, pipeline: fastmr.Pipeline) -> list[str]:
    """The columns of a table that declares none. It takes a round, since any row may bring a new one."""
    job = fastmr.Job(lambda _, row: [(tuple(row), 1)] if isinstance(row, dict) else [], sum, name="columns")
    layouts = sorted(pipeline.read(pipeline.step(job, rows, reducers=1)), key=lambda pair: -pair[1])
    return list(dict.fromkeys(name for layout, _ in layouts for name in layout))


def joined_names(left: Table, right: Table) -> list[str]:
    """The left columns, then the right ones but for the join column. A name that is taken gets `_right` added."""
    names = list(left.names)
    for name in right.names[: right.on] + right.names[right.on + 1 :]:
        while name in names:
            name += "_right"
        names.append(name)
    return names


def row_format(wanted: Any, like: fastmr.Input, names: list[str]) -> Any:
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
