from fastmr._native.combiner import Combiner
from fastmr._native.heavy import HeavyKeys
from fastmr._native.partition import Partitioner
from fastmr._native.sortbuffer import Arena

class Spiller:
    paths: list[str]
    written: int
    values: int
    digest: int
    sort_seconds: float
    write_seconds: float
    def __init__(
        self, arena: Arena, partitioner: Partitioner, folder: str, combiner: Combiner | None = None
    ) -> None: ...
    def finish(self, heavy: HeavyKeys | None) -> None: ...
