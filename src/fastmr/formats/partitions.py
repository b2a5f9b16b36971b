"""The columns that Hive-style folders, such as `year=2024/`, give the files under them. Their values are text."""

from collections.abc import Collection
from itertools import takewhile

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(path: str, named: Collection[str] | None, nearest: bool) -> dict[str, str | None]:
    """Those that are `named`. If that is None, with `nearest`, those of the run of such folders that holds the file."""
    folders = path.split("/")[:-1]
    if named is None:
        folders = list(takewhile(lambda folder: nearest and "=" in folder[1:], reversed(folders)))[::-1]
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder]
    if not pairs:
        return {}
    from urllib.parse import unquote

    values = {unquote(name): None if value == _NULL else unquote(value) for name, value in pairs}
    return {name: value for name, value in values.items() if named is None or name in named}
