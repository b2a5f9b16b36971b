import builtins
from collections.abc import Callable
from typing import Any

from fastmr._native.spiller import Spiller
from fastmr._native.streams import Sink

class Collector(Sink):
    bytes: int
    def __init__(
        self,
        spiller: Spiller,
        combiner: Callable[..., Any] | None,
        dumps: Callable[[Any], builtins.bytes],
        sort_values: bool = False,
    ) -> None: ...
    def close(self) -> None: ...
