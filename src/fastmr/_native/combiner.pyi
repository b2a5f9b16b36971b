from collections.abc import Callable
from typing import Any

from fastmr._native.streams import Sink

class Combiner(Sink):
    def __init__(self, function: Callable[..., Any], dumps: Callable[[Any], bytes]) -> None: ...
