"""Column names as users give them, and how a pair spreads over the columns of a table."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from operator import attrgetter
from typing import Any, NamedTuple

from fastmr._native.rowsinks import RowLayout, Side
from fastmr.errors import InputError, UsageError
from fastmr.formats.stores import explained

Names = str | Sequence[str] | None


class MapItems(list[tuple[Any, Any]]):
    """The (key, value) pairs of an Arrow map, which are written as a map again. Stored `pairs` name this class."""

    __slots__ = ()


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


def respelled(names: Sequence[str], wanted: Collection[str]) -> list[str]:
    """A file's `names`, each as `wanted` spells it if it differs from exactly one of those in letter case alone."""
    result, exact = list(names), set(names)
    for name in wanted:
        if name not in exact:
            alike = [place for place, own in enumerate(result) if own.casefold() == name.casefold()]
            if len(alike) == 1 and result[alike[0]] not in wanted:
                result[alike[0]] = name
    return result


def all_found(wanted: list[str], paths: list[str], names_in: Callable[[str], list[str]]) -> bool:
    """Raises if one of the names is in no file. False if it may be in one that cannot be read from here."""
    lacking, readable = set(wanted), True
    refusal = None
    for path in [*paths[-1:], *paths[:-1]]:  # The last is likely to be the newest.
        with explained(f"{path} cannot be read"):
            try:
                names = names_in(path)
            except InputError:  # A task will say what is wrong with the file, unless another host can read it.
                readable = False
                continue
        if not (lacking := lacking.difference(respelled(names, wanted))):
            return True
        refusal = refusal or ((path, names) if names else None)
    if readable and refusal:
        raise InputError(missing_column(refusal[0], min(lacking, key=wanted.index), refusal[1]))
    return False


def field_names(kind: type) -> Sequence[str] | None:
    """Of a dataclass or a `msgspec.Struct`."""
    if hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        return [field.name for field in fields(kind)]
    return getattr(kind, "__struct_fields__", None)


class Columns:
    """Lays pairs out as rows. `key` and `value` are each a name, None to leave it out, or a list of names.

    A list spreads a tuple or list by position, and a dict or an object with fields by name. None, and a name that the
    dict lacks, give None.
    """

    def __init__(self, key: Names, value: Names) -> None:
        self._key = key if key is None or isinstance(key, str) else name_list("key", key)
        self._value = value if value is None or isinstance(value, str) else name_list("value", value)
        self._plain = isinstance(key, str) and isinstance(value, str)  # Stored journals hold a digest of it.
        sides = [name_list("key", side) for side in (self._key, self._value) if side is not None]
        self.names = name_list("key with value", [name for side in sides for name in side])

    def layout(self) -> RowLayout:
        """A new one, for one part."""
        return RowLayout(Side(self._key, _getter), Side(self._value, _getter))


class Partitioned(NamedTuple):
    """How one task's pairs become the rows of partitions."""

    row_of: Callable[[Any, Any], list[Any] | dict[Any, Any]]
    """Gives a pair's cells, or its fields in a new dict."""
    places: list[Any]
    """The indexes or keys of the partition columns in that."""
    output: Any
    """An `Output` that writes what is left of each row, which it gets as a value: a tuple or a dict."""
    check: Callable[[], None] = lambda: None
    """Called after the last pair."""


def partitioned_table(output: Any, names: Sequence[str]) -> Partitioned:
    """For an output that lays pairs out by its `_columns`."""
    columns, rest = output._columns, copy(output)
    for name in names:
        if name not in columns.names:
            cure = "To spread a key or a value over columns, give the output format key=[...] or value=[...]."
            raise UsageError(f"{missing_column('The output', name, columns.names)} {cure}")
    if len(names) == len(columns.names):
        raise UsageError("partition_by names every column, which leaves nothing for the files. Add a column.")
    rest._columns, layout = Columns(None, [name for name in columns.names if name not in names]), columns.layout()
    return Partitioned(layout.cells_of, list(map(columns.names.index, names)), rest, lambda: refuse_misspelt(layout))


def _getter(kind: type, names: list[str]) -> Callable[[Any], Any] | None:
    """What turns such an object into a sequence of cells, or a dict. None if it is that sequence."""
    if issubclass(kind, tuple | list):
        if not set(names) <= set(getattr(kind, "_fields", ())):
            return None
    elif issubclass(kind, Mapping):
        return dict
    elif kind is type(None):
        return lambda item: {}
    elif (fields := field_names(kind)) is None:

        def refuse(item: Any) -> None:
            raise ValueError(f"the columns {names} take a dict or a tuple of {len(names)}, not {item!r:.100}")

        return refuse
    elif lacking := [name for name in names if name not in fields and not hasattr(kind, name)]:
        raise UsageError(missing_column(kind.__name__, lacking[0], fields))
    get = attrgetter(*names)
    return get if len(names) > 1 else lambda item: (get(item),)


def unfilled(layout: RowLayout) -> dict[str, list[str]]:
    """The columns that no dict had, each with the dicts' keys that went to no column, if there were any."""
    found: dict[str, list[str]] = {}
    for side in (layout.key, layout.value):
        if spare := sorted(key for key in side.others.difference(side.names or ()) if isinstance(key, str)):
            found |= dict.fromkeys(sorted(side.unseen), spare)
    return found


def refuse_misspelt(layout: RowLayout) -> None:
    """A part may well lack a rare column, so only one that is spelled much like a spare key is refused."""
    for name, spare in unfilled(layout).items():
        from difflib import get_close_matches

        if alike := [key for key in spare if get_close_matches(name.casefold(), [key.casefold()], cutoff=0.75)]:
            raise misspelt(name, alike)


def misspelt(name: str, spare: Sequence[str]) -> UsageError:
    return UsageError(
        f"No row has the output's column {name!r}, but rows have {', '.join(map(repr, spare[:10]))}. Correct the "
        "name or, if the column may be empty, give it as None."
    )
