from fastmr._native.partition import Partitioner

class Arena:
    size: int
    def __init__(self, size: int) -> None: ...

class SortBuffer:
    def __init__(self, arena: Arena, partitioner: Partitioner) -> None: ...
