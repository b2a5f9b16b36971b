from collections.abc import Sequence

from fastmr._native.partition import Partitioner
from fastmr._native.streams import Sink

class KeyFields:
    def __init__(self, ranges: Sequence[tuple[int, int, int, int, bool, bool]], separator: bytes) -> None: ...

class HadoopPartitioner(Partitioner):
    def __init__(self, count: int, fields: KeyFields | None, ordered: bool = False) -> None: ...
    def partition(self, key: bytes) -> int: ...

class Ordering(Sink):
    def __init__(self, sink: Sink, fields: KeyFields, partitioner: HadoopPartitioner) -> None: ...

class Restoring(Sink):
    def __init__(self, sink: Sink) -> None: ...
