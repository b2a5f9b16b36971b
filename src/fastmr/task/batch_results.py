"""Passes on what a `batch_mapper` or `batch_reducer` returns."""

from collections.abc import Iterator
from typing import Any

from fastmr._native.columns import emit_columns
from fastmr._native.streams import Sink
from fastmr.task.columns import pair_columns


def emit_result(result: Any, sink: Sink) -> None:
    """`result` is (keys, values), an iterator of those, or None."""
    for columns in result if isinstance(result, Iterator) else [result]:
        if columns is not None:
            emit_columns(*pair_columns(columns), sink)
