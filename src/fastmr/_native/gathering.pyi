from collections.abc import Callable
from typing import Any

from fastmr._native.cells import Cells
from fastmr._native.heavy import HeavyKeys
from fastmr._native.partition import Partitioner
from fastmr._native.streams import Run, Sink

class GroupBatches:
    size: int
    overflowing: bool
    keys: int
    values: int
    passed_bytes: int
    passed_values: int
    def __init__(
        self,
        run: Run,
        heavy: HeavyKeys,
        nested: bool,
        audit: Partitioner | None,
        partition: int,
        *,
        dumps: Callable[[Any], bytes],
        target: int,
        limit: int,
    ) -> None: ...
    def advance(self) -> bool: ...
    def key_cells(self, start: int, end: int) -> Cells: ...
    def value_cells(self, start: int, end: int) -> tuple[bytearray, Cells]: ...
    def replay(self, start: int, end: int) -> Run: ...
    def tracking(self, start: int, end: int, sink: Sink) -> Sink: ...
