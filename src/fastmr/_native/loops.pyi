from collections.abc import Callable
from typing import Any, Self

from fastmr._native.guard import Guard
from fastmr._native.heavy import HeavyKeys
from fastmr._native.partition import Partitioner
from fastmr._native.streams import Run, Sink, Source

AUDITED_KEYS: int

def wavering(key: Any) -> Exception: ...

class Groups:
    keys: int
    values: int
    passed_bytes: int
    passed_values: int
    seconds: float
    failure: BaseException | None
    def __init__(
        self, run: Run, heavy: HeavyKeys, nested: bool, audit: Partitioner | None = None, partition: int = 0
    ) -> None: ...
    def current(self) -> tuple[bytes, int, int] | None: ...

class Values:
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...

def pour(source: Source, sink: Sink) -> None: ...
def map_records(source: Source, mapper: Callable[..., Any] | None, sink: Sink, guard: Guard) -> None: ...
def copy_groups(groups: Groups, sink: Sink) -> None: ...
def reduce_groups(groups: Groups, reducer: Callable[..., Any] | None, sink: Sink, guard: Guard) -> None: ...
