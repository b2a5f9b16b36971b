"""Reads sizes such as "256MB"."""

import operator
import re

from fastmr.errors import UsageError

_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})\s*(?:([kmgtp])(i)?)?b?\s*", re.IGNORECASE)


def parse_size(value: object, name: str = "size", *, base: int = 1024) -> int:
    """Bytes, from an int or from text. Units are powers of `base`; KiB and the like always of 1,024."""
    size = 0
    if isinstance(value, str):
        if match := _SIZE.fullmatch(value):
            power = " kmgtp".index((match[2] or " ").lower())
            size = round(float(match[1]) * (1024 if match[3] else base) ** power)
    elif hasattr(value, "__index__") and not isinstance(value, bool):
        size = operator.index(value)
    if not 0 < size < 1 << 62:
        raise UsageError(f"{name} must be a positive number of bytes or a size such as '256MB', not {value!r}.")
    return size
