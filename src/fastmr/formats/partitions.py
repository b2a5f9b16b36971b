"""The columns that Hive-style folders, such as `year=2024/`, give the files under them. Their values are text."""

import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

_NULL = "__HIVE_DEFAULT_PARTITION__"
_ESCAPED = r"""[\x00-\x1f"#%'*/:=?\\\x7f{\[\]^]"""
"""The characters that Hive escapes."""
_IN_NAME = rf"{_ESCAPED}|\A[_.]"
"""Readers pass over a folder that starts so."""
_IN_VALUE = rf"{_ESCAPED}|\A(?={_NULL}\Z|(?i:null)\Z)."
"""Readers take these words for null."""
_LONGEST_FOLDER, _LONGEST_PATH = 255, 800


def partition_folder(names: Sequence[str], values: Sequence[Any]) -> str:
    """The folders for these values, as in `year=2024/city=Oslo`. Each holds one `=`, so none can be `..`."""
    folders = []
    for name, value in zip(names, values, strict=True):
        try:
            text = _NULL if value is None else _escaped(_IN_VALUE, _text(name, value))
            size = len((folder := f"{_escaped(_IN_NAME, name)}={text}").encode())
        except UnicodeError:
            raise ValueError(f"the partition {name!r} must be valid UTF-8, unlike {value!r:.80}") from None
        if size > _LONGEST_FOLDER:
            raise ValueError(f"a folder's name may have {_LONGEST_FOLDER} bytes, and {folder[:60]}... has {size:,}")
        folders.append(folder)
    if len((path := "/".join(folders)).encode()) > _LONGEST_PATH:
        raise ValueError(f"a partition's folders may have {_LONGEST_PATH} bytes together, unlike {path[:60]}...")
    return path


def _escaped(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda match: f"%{ord(match[0]):02X}", text)


def _text(name: str, value: Any) -> str:
    from datetime import date, time
    from enum import Enum
    from numbers import Number
    from uuid import UUID

    if isinstance(value, Enum):
        return _text(name, value.value)
    if isinstance(value, bytes):
        return value.decode()
    if type(value).__name__ in ("bool", "bool_"):  # NumPy's too.
        return "true" if value else "false"
    if isinstance(value, str | Number | date | time | UUID) or type(value).__name__ == "datetime64":
        return str(value)
    raise ValueError(f"the partition {name!r} takes text, a number, a date or None, not {value!r:.80}")


def partition_values(path: str, named: Collection[str] | None, nearest: bool | Sequence[str]) -> dict[str, str | None]:
    """Those that are `named`. If that is None, with `nearest`, those of the run of such folders that holds the file.

    `nearest` may be the names of the innermost folders, and then no folder above those counts.
    """
    folders = path.split("/")[:-1]
    if named is None:
        folders = list(takewhile(lambda folder: nearest and "=" in folder[1:], reversed(folders)))[::-1]
        folders = folders if isinstance(nearest, bool) else folders[-len(nearest) :]
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    if not pairs:
        return {}
    from urllib.parse import unquote

    values = {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}
    return {name: value for name, value in values.items() if named is None or name in named}
