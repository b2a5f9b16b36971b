from collections.abc import Callable
from typing import IO, Self

from fastmr._native.streams import Source

class LineBlocks:
    def __init__(
        self, stream: IO[bytes], name: str, start: int = 0, end: int | None = None, max_line: int = ...
    ) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> tuple[int, bytes]: ...
    def close(self) -> None: ...

class LineRecords(Source):
    binary: bool
    def __init__(
        self,
        blocks: LineBlocks,
        name: str,
        *,
        binary: bool = False,
        errors: str = "strict",
        bad: Callable[[str, int, bytes, str], object] | None = None,
    ) -> None: ...

def line_buffers(offset: int, block: bytes, binary: bool) -> tuple[int, bytes, bytes, memoryview, bool]: ...
