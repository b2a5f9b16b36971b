"""Writes to the `fastmr` logger, with what a terminal would obey in the arguments escaped.

`logging` takes a few percent of a small job to import. Until the program has imported it, no handler can want
anything below a warning, so it is imported only for those.
"""

import sys
from collections.abc import Callable
from functools import partial

from fastmr.status.wording import printable

_WARNING = 30

before_writing: list[Callable[[], None]] = []
"""Called before each message. Progress bars use it to get out of the way."""


def make_room() -> None:
    for clear in list(before_writing):
        clear()


def _write(level: int, message: str, *arguments: object) -> None:
    if level < _WARNING and "logging" not in sys.modules:
        return
    import logging

    logger = logging.getLogger("fastmr")
    if logger.isEnabledFor(level):
        make_room()
        shown = (argument if isinstance(argument, int | float) else printable(str(argument)) for argument in arguments)
        logger.log(level, message, *shown, stacklevel=2)


debug, info, warning = partial(_write, 10), partial(_write, 20), partial(_write, _WARNING)
