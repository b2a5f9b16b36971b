from collections.abc import Iterable

from fastmr._native.heavy import HeavyKeys
from fastmr._native.joiner import Joiner
from fastmr._native.runfile import RunWriter
from fastmr._native.streams import Run

MAX_RUNS: int

class Merger(Run):
    def __init__(self, runs: Iterable[Run]) -> None: ...

def write_segment(run: Run, writer: RunWriter) -> None: ...
def join_segment(run: Run, joiner: Joiner, heavy: HeavyKeys) -> None: ...
