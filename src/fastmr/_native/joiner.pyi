from fastmr._native.combiner import Combiner
from fastmr._native.runfile import RunWriter

class Joiner:
    def __init__(self, writer: RunWriter, combiner: Combiner | None = None) -> None: ...
