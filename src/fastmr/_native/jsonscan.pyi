from collections.abc import Callable, Container
from typing import Any

from fastmr._native.lines import LineBlocks
from fastmr._native.streams import Source

class JsonRecords(Source):
    def __init__(
        self,
        blocks: LineBlocks,
        decode: Callable[[bytes], Any],
        unusual: Callable[[int, bytes], list[Any]],
        *,
        typed: bool = False,
        fields: Container[str] | None = None,
        defaults: dict[str, Any] | None = None,
    ) -> None: ...
    def close(self) -> None: ...
