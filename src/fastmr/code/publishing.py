"""Puts a task's copies of a script's functions and classes where plain pickle looks for them, as in a module.

That is what `multiprocessing` and `pickle.dumps` need. Inline, the script has its own back when the task ends.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_ABSENT = object()
_hidden: dict[tuple[str, str], list[Any]] = {}
"""For each name that is published: what the module had under it, and then each running task's value."""


def by_name(definitions: list[Any]) -> dict[tuple[str, str], Any]:
    """Those at the top of `__main__` or of a job's file, by module and name."""
    # A decorated function comes before the one that it wraps, and has its name.
    named = {(str(each.__module__), each.__qualname__): each for each in reversed(definitions)}
    return {place: each for place, each in named.items() if place[0].startswith("__") and place[1].isidentifier()}


@contextmanager
def published(values: Mapping[tuple[str, str], Any]) -> Iterator[None]:
    for (module, name), value in values.items():
        home = sys.modules.setdefault(module, ModuleType(module))
        _hidden.setdefault((module, name), [vars(home).get(name, _ABSENT)]).append(value)
        setattr(home, name, value)
    try:
        yield
    finally:
        for (module, name), value in values.items():
            stack = _hidden[module, name]
            del stack[max(place for place, other in enumerate(stack) if other is value)]
            setattr(sys.modules[module], name, stack[-1])
            if stack[-1] is _ABSENT:
                delattr(sys.modules[module], name)
            if len(stack) == 1:
                del _hidden[module, name]


@contextmanager
def main_file(code: str) -> Iterator[None]:
    """Have a child that `multiprocessing` spawns run `code`, in place of the script that it would run again."""
    from tempfile import NamedTemporaryFile

    with NamedTemporaryFile("w", prefix="fastmr-main-", suffix=".py") as file:
        file.write(code)
        file.flush()
        with published({("__main__", "__file__"): file.name, ("__main__", "__spec__"): None}):
            yield
