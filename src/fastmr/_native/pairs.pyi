from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import IO, Any

from fastmr._native.cells import Cells
from fastmr._native.streams import Run, Sink, Source

class PairsWriter(Sink):
    def __init__(self, stream: IO[bytes]) -> None: ...
    def close(self) -> None: ...

class PairsBlocks(Run):
    def __init__(self, stream: IO[bytes], name: str, start: int = 0, end: int | None = None) -> None: ...

class PairRecords(Source):
    share: float
    def cells(self, size: int) -> tuple[Cells, Cells] | None: ...

def read_pairs(stream: IO[bytes], name: str, start: int = 0, end: int | None = None) -> PairRecords: ...
def merge_pairs(paths: Iterable[str], folder: str) -> Source: ...

pickler: ContextVar[Callable[[Any], bytes]]
