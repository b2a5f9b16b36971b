"""Column names as users give them, and how a pair spreads over the columns of a table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fastmr.errors import UsageError

Names = str | Sequence[str] | None


def repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]


def name_list(option: str, names: str | Iterable[str]) -> list[str]:
    """The names that the user gave for `option`, if they are valid."""
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not listed or not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{option} must be a list of column names, not {names!r}.")
    if twice := repeated(listed):
        raise UsageError(f"{option} names the column {twice[0]!r} twice.")
    return listed


def missing_column(path: str, name: str, names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
    return f"{path} has no column {name!r}. Its columns are {shown}."


class Columns:
    """Lays pairs out as rows. `key` and `value` are each a name, None to leave it out, or a list of names.

    A list spreads a tuple or list by position, and a dict by name. None, and a name that the dict lacks, give None.
    """

    def __init__(self, key: Names, value: Names) -> None:
        self._key = key if key is None or isinstance(key, str) else name_list("key", key)
        self._value = value if value is None or isinstance(value, str) else name_list("value", value)
        self._plain = isinstance(key, str) and isinstance(value, str)
        sides = [name_list("key", side) for side in (self._key, self._value) if side is not None]
        self.names = name_list("key with value", [name for side in sides for name in side])

    def row(self, key: Any, value: Any) -> Sequence[Any]:
        if self._plain:
            return key, value
        return (*_spread(key, self._key), *_spread(value, self._value))


def _spread(item: Any, names: Names) -> Iterable[Any]:
    if names is None:
        return ()
    if isinstance(names, str):
        return (item,)
    if isinstance(item, tuple | list) and len(item) == len(names):
        return item
    if isinstance(item, Mapping):
        return map(item.get, names)
    if item is None:
        return [None] * len(names)
    raise ValueError(f"the columns {names} take a dict or a tuple of {len(names)}, not {item!r:.100}")
