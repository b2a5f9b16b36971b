from typing import IO

from fastmr._native.streams import Source

class FixedRecords(Source):
    def __init__(self, stream: IO[bytes], name: str, start: int, end: int | None, size: int, key_size: int) -> None: ...
    @property
    def offset(self) -> int: ...
