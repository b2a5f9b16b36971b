from collections.abc import Iterable
from enum import IntEnum
from typing import Any

from fastmr._native.arrays import Packed

class Treatment(IntEnum):
    SKIP = 0
    EXPECT_EMPTY = 1
    AS_TEXT = 2
    AS_TEXT_OR_NULL = 3
    AS_INT = 4
    AS_FLOAT = 5

def follow_quotes(data: bytes, dialect: Any, inside: bool) -> tuple[bytes, list[int], bool, bool]: ...
def find_unquoted(data: bytes, changes: bytes, inside: bool, character: int) -> bytes: ...
def row_bounds(data: bytes, changes: bytes, inside: bool) -> bytes: ...

class CsvScanner:
    def __init__(
        self, dialect: Any, treatments: Iterable[Treatment], nulls: Iterable[str], decimal: str, header: bytes | None
    ) -> None: ...
    def scan(self, data: bytes, start: int, offset: int, ascii: bool) -> tuple[bytes, list[Packed]] | None: ...
