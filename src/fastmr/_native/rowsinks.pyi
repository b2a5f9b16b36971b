from collections.abc import Callable, Sequence
from typing import IO, Any

from fastmr._native.arrays import ArrayReader, Packed
from fastmr._native.streams import Sink, StreamSink

JSON_FLUSH_SIZE: int

class Side:
    width: int
    names: list[str] | None
    unseen: set[str]
    others: set[Any]
    def __init__(
        self,
        names: str | Sequence[str] | None,
        getter_for: Callable[[type, list[str]], Callable[[Any], Any] | None],
    ) -> None: ...

class RowLayout:
    key: Side
    value: Side
    def __init__(self, key: Side, value: Side) -> None: ...
    def cells_of(self, key: Any, value: Any) -> list[Any]: ...

class ColumnSink(Sink):
    layout: RowLayout
    def __init__(
        self,
        layout: RowLayout,
        plain: Callable[[Any], Any],
        take: Callable[[list[Packed | list[Any]]], None],
        limit: int,
    ) -> None: ...
    def write_columns(self, columns: list[ArrayReader | list[Any]], count: int) -> None: ...
    def flush(self) -> None: ...

def copied(cell: Any, plain: Callable[[Any], Any]) -> Any: ...

class JsonLinesSink(StreamSink):
    values_only: bool
    def __init__(self, stream: IO[bytes], values_only: bool) -> None: ...

class CsvSink(StreamSink):
    layout: RowLayout
    def __init__(
        self,
        stream: IO[bytes],
        layout: RowLayout,
        delimiter: str,
        text_of: Callable[[Any], str],
        inert: Callable[[Any, str], str] | None = None,
    ) -> None: ...
    def write_columns(self, columns: list[ArrayReader | list[Any]], count: int) -> None: ...
    def write_row(self, row: list[Any]) -> int: ...
