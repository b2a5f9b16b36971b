from fastmr._native.combiner import Combiner
from fastmr._native.spiller import Spiller

class GroupTable:
    def __init__(self, spiller: Spiller, combiner: Combiner | None) -> None: ...
