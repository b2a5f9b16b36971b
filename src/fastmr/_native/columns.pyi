from collections.abc import Iterable
from typing import Any

from fastmr._native.streams import Sink

class Column:
    size: int

class ObjectColumn(Column):
    def __init__(self, items: list[Any]) -> None: ...

class WordColumn(Column):
    def __init__(self, words: Any, nulls: bytes | None = None, extra_words: int = 0) -> None: ...

class IntColumn(WordColumn): ...
class FloatColumn(WordColumn): ...

class StringColumn(WordColumn):
    def __init__(self, offsets: Any, data: Any, text: bool, nulls: bytes | None = None) -> None: ...

class TupleColumn(Column):
    def __init__(self, parts: Iterable[Column]) -> None: ...

def emit_columns(keys: Column, values: Column, sink: Sink) -> None: ...
