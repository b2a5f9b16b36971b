from typing import Generic, TypeVar

_Segment = TypeVar("_Segment")

class Indexes(Generic[_Segment]):
    def __init__(self, host: str, reducers: int, memory: int, segment: type[_Segment]) -> None: ...
    def segments(self, listed: list[tuple[int, str]], partition: int) -> list[_Segment]: ...
