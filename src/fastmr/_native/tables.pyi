from collections.abc import Callable
from typing import Any

def plain_size(value: object) -> int: ...

class Snapshot:
    containers: list[Any]
    others: list[Any]
    def __init__(self, root: object, classify: Callable[[type], str]) -> None: ...
    def unchanged(self) -> bool: ...
