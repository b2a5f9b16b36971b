from collections.abc import Callable, Iterable
from typing import Any

class Guard:
    ordinal: int
    def __init__(
        self,
        cell: memoryview | None,
        skips: Iterable[int],
        on_error: Callable[[Any, Any, BaseException | None], object],
    ) -> None: ...
