"""The large data that a script's functions refer to. A slot unpickles it once, and again only after a task changed it.

So each task finds it as the driver had it. Only data whose every change shows is shared in this way.
"""

import sys
from collections import OrderedDict, defaultdict, deque
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any

from xxhash import xxh3_128_digest

from fastmr._native.tables import Snapshot

_LEAVES = frozenset((str, bytes, int, float, complex, bool, type(None), range, date, datetime, time, timedelta))
_LEAF_NAMES = frozenset((("decimal", "Decimal"), ("re", "Pattern")))
_CONTAINERS = frozenset((list, tuple, dict, set, frozenset, defaultdict, OrderedDict, deque))
_HEAP_TYPE, _IMMUTABLE_TYPE, _HAS_GC = 1 << 9, 1 << 8, 1 << 14


def _classify(kind: type) -> str:
    if kind in _LEAVES or issubclass(kind, type | Enum) or (kind.__module__, kind.__name__) in _LEAF_NAMES:
        return "leaf"
    if (numpy := sys.modules.get("numpy")) and issubclass(kind, numpy.number):
        return "leaf"
    if kind in _CONTAINERS:
        return "container"
    # An object of a class written in Python holds only references. A factory of a defaultdict is not such an object.
    native = [base for base in kind.__mro__[:-1] if base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE]
    written = kind not in native and _CONTAINERS.issuperset(native) and kind.__basicsize__ <= _python_size(kind)
    return "container" if kind.__flags__ & _HAS_GC and (written or hasattr(kind, "__struct_fields__")) else "other"


def _python_size(kind: type) -> int:
    """The most that an instance takes if none of its classes adds fields in C."""
    slots = sum(len(vars(base).get("__slots__", ())) for base in kind.__mro__)
    return max(base.__basicsize__ for base in kind.__mro__ if base in _CONTAINERS or base is object) + 8 * (slots + 2)


def is_array(value: Any) -> bool:
    """Whether it is a NumPy array whose content is one run of bytes."""
    return (
        type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
        and value.flags.forc
        and not value.dtype.hasobject
    )


def parts_of(table: Any) -> list[Any]:
    """The table and all in it that could change, or nothing if some change might not show."""
    snapshot = Snapshot(table, _classify)
    return snapshot.containers + snapshot.others if all(map(is_array, snapshot.others)) else []


class Tables:
    """All that one program shares, in a slot."""

    def __init__(self, values: list[Any]) -> None:
        self.values = values
        self._snapshot = Snapshot(values, _classify)
        self._arrays = self._describe_arrays()

    def unchanged(self) -> bool:
        return self._snapshot.unchanged() and self._arrays == self._describe_arrays()

    def _describe_arrays(self) -> list[Any]:
        return [
            (each.dtype, each.shape, each.flags.writeable, xxh3_128_digest(each.ravel("K").view("u1")))
            if is_array(each)
            else object()
            for each in self._snapshot.others
        ]
