from collections.abc import Callable

from fastmr._native.lines import LineRecords
from fastmr._native.streams import Sink

def scan_lines(lines: LineRecords, sink: Sink) -> None: ...
def scan_words(lines: LineRecords, sink: Sink, portable: bool = False) -> None: ...
def scan_literal(
    lines: LineRecords,
    sink: Sink | None,
    literal: bytes,
    invert: bool,
    tally: Callable[[int], object],
    portable: bool = False,
) -> None: ...
def scan_chosen(
    lines: LineRecords,
    sink: Sink | None,
    choose: Callable[[int, bytearray, bytearray, bytearray | None], bytes],
    invert: bool,
    tally: Callable[[int], object],
) -> None: ...
