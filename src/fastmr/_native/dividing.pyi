from collections.abc import Callable
from typing import Any

from fastmr._native.streams import Sink

class RollingSink(Sink):
    def __init__(self, begin: Callable[[], tuple[Sink, Any]], limit: int, plain: bool) -> None: ...

class PartitionSink(Sink):
    lacking: dict[str, int]
    def __init__(
        self,
        row_of: Callable[[Any, Any], list[Any] | dict[Any, Any]],
        places: list[Any],
        bucket_for: Callable[[tuple[Any, ...]], bytearray],
        spill: Callable[[], None],
        limit: int,
        trial: Sink | None,
    ) -> None: ...

def replay(rows: bytes, sink: Sink) -> None: ...
