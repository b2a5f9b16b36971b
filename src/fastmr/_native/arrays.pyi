from collections.abc import Generator, Iterable, Sequence
from enum import IntEnum
from typing import Any

from fastmr._native.streams import Source

Packed = tuple[int, int, list[bytes | None]]

class Kind(IntEnum):
    NOTHING = 0
    INT = 1
    FLOAT = 2
    BOOL = 3
    TEXT = 4
    BYTES = 5
    OBJECTS = 6

class ArrayBuilder:
    def extend(self, values: Iterable[Any]) -> None: ...
    def finish(self) -> Packed | list[Any]: ...

class ArrayReader:
    def __init__(self, kind: int, count: int, buffers: list[Any], offset: int = 0) -> None: ...

class DictRecords(Source):
    def __init__(
        self, tables: Generator[tuple[Sequence[int], list[str], list[ArrayReader | list[Any]]]], path: str
    ) -> None: ...
    def close(self) -> None: ...

def gather(
    records: Source, names: Iterable[str] | None, most_rows: int, most_bytes: int
) -> tuple[list[int], dict[str, Packed | list[Any]]]: ...
