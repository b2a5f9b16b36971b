from enum import IntEnum

from fastmr._native.arrays import ArrayReader
from fastmr._native.streams import StreamSink

class Style(IntEnum):
    JSON = 0
    TEXT_KEY = 1
    TEXT_LAST = 2

def all_finite(column: ArrayReader) -> bool: ...
def write_lines(
    sink: StreamSink, template: list[bytes | tuple[ArrayReader, Style]], count: int, flush_size: int
) -> None: ...
