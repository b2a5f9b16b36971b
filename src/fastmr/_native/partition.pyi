from collections.abc import Callable, Iterable
from typing import Any

def hash_key(key: object) -> int: ...

class Partitioner:
    count: int
    def __init__(
        self,
        count: int,
        function: Callable[[Any, int], int] | None = None,
        boundaries: Iterable[bytes] | None = None,
        nested: bool = False,
    ) -> None: ...
