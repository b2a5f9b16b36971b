"""Rebuilds what a script defines. Pickles name these functions, stored pairs too, so they keep their names and place.

A process has one copy of each class of a script, so that objects which outlive a task, in a cache or a `Broadcast`,
stay instances of it. Each task gives that class fresh members. In the driver the copy is apart from the original.
"""

import marshal
import os
import pickle
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from functools import lru_cache, singledispatch, update_wrapper
from importlib import import_module
from itertools import count
from types import CodeType, new_class
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from xxhash import xxh3_64_hexdigest

Shape = tuple[str, str, str, tuple[Any, ...]]
"""A class's module, name, kind and fields: enough to find it again, or to stand in for it."""

_MOST_CACHES = 256

tokens: WeakKeyDictionary[type, str] = WeakKeyDictionary()
"""Of each class that was pickled or rebuilt here, what tells it from all others."""
originals: WeakValueDictionary[Shape, type] = WeakValueDictionary()
"""The classes that this process has pickled: of each shape, the latest."""
_by_token: WeakValueDictionary[str, type] = WeakValueDictionary()
_serials: defaultdict[Shape, Iterator[int]] = defaultdict(count)
stand_ins: set[type] = set()
_copies: WeakValueDictionary[str, type] = WeakValueDictionary()


class Scope:
    """One task's copy of the definitions."""

    def __init__(self, caches: OrderedDict[bytes, Any]) -> None:
        self.caches = caches
        self.filled: set[type] = set()
        """The classes that have their members for this task."""
        self.in_program: dict[type, Shape] = {}
        self.found: dict[str, type] = {}
        """The classes of values, by token."""


scope: ContextVar[Scope | None] = ContextVar("fastmr_definitions", default=None)
"""None in the driver, outside an inline task."""


def token_of(kind: type) -> str:
    """It is the same in each run of a script, and so are the bytes of the pairs that hold it."""
    if kind not in tokens:
        shape = shape_of(kind)
        tokens[kind] = token = f"{xxh3_64_hexdigest(ascii(shape).encode())}.{next(_serials[shape])}"
        _by_token[token] = originals[shape] = kind
    return tokens[kind]


def shape_of(kind: Any) -> Shape:
    shape: tuple[str, tuple[Any, ...]]
    if issubclass(kind, Enum):
        values = ((name, member.value) for name, member in kind.__members__.items())
        shape = "enum", tuple((name, value) for name, value in values if type(value) in (int, str, float, bytes))
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        shape = "namedtuple", kind._fields
    elif hasattr(kind, "__struct_fields__"):
        shape = "struct", kind.__struct_fields__
    elif hasattr(kind, "__dataclass_fields__"):
        from dataclasses import fields

        shape = "dataclass", tuple(field.name for field in fields(kind))
    else:
        shape = next(base for base in kind.__mro__ if base.__module__ == "builtins").__name__, ()
    return kind.__module__, kind.__qualname__, *shape


def make_class(token: str, shape: Shape, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """The class, as yet without its members if it is new."""
    if scope.get() is None and (original := _by_token.get(token) or _original(shape)):
        return original
    if (kind := _copies.get(token)) is None:
        kind = _copies[token] = make(*arguments)
        kind.__qualname__ = shape[1]
        tokens[kind] = token
    return kind


def is_copy(kind: type) -> bool:
    return _copies.get(tokens.get(kind, "")) is kind


def fill_class(kind: type, recipe: tuple[Callable[[type, Any], object], Any]) -> None:
    """The first pickle of a task to hold a class gives it its members. The driver's own classes are left alone."""
    current = scope.get()
    if is_copy(kind) and not (current and kind in current.filled):
        recipe[0](kind, recipe[1])
        if current:
            current.filled.add(kind)


def make_struct(
    name: str, module: str, bases: tuple[type, ...], fields: list[Any], options: dict[str, Any], hooks: bool
) -> type:
    import msgspec

    namespace: dict[str, Any] = {"__module__": module, "__annotations__": {field[0]: Any for field in fields}}
    namespace |= {field: msgspec.field(name=encoded, **{how: default}) for field, encoded, how, default in fields}
    if hooks:  # msgspec looks for this only as it makes the class, when the members are not there yet.
        namespace["__post_init__"] = _post_init
    return new_class(name, bases, options, lambda body: body.update(namespace))


def _post_init(struct: Any) -> None:
    type(struct).__post_init__(struct)


def set_members(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


def find_class(token: str, shape: Shape, definition: bytes | None, stored: bool) -> type:
    """The class of a value: the reader's own, or else the one that was pickled as `definition`.

    A `stored` value may come from another run, so for it any class of the same shape will do.
    """
    current = scope.get()
    if current is None:
        return _by_token.get(token) or _original(shape) or _defined_outside_tasks(shape, definition)
    if token not in current.found:
        alike = [kind for kind, other in current.in_program.items() if stored and other[1:] == shape[1:]]
        same = [kind for kind in current.filled if tokens[kind] == token]
        current.found[token] = next(iter(same + alike), None) or _defined(shape, definition)
    return current.found[token]


def _defined(shape: Shape, definition: bytes | None) -> type:
    if definition is not None:
        with suppress(Exception):  # It may need another version of Python, or a module that is not here.
            return pickle.loads(definition)  # type: ignore[no-any-return]
    return _stand_in(shape)


_defined_outside_tasks = lru_cache(256)(_defined)


def class_by_name(name: str) -> type:
    """The class of a value in map output that was written without its shape."""
    current = scope.get()
    return next(kind for kind in (current.in_program if current else ()) if kind.__qualname__ == name)


def _original(shape: Shape) -> type | None:
    if shape in originals:
        return originals[shape]
    for module in shape[0], "__main__":
        found: Any = sys.modules.get(module)
        for name in shape[1].split("."):
            found = getattr(found, name, None)
        if isinstance(found, type) and shape_of(found)[1:] == shape[1:]:
            return found
    return None


@lru_cache(None)
def _stand_in(shape: Shape) -> type:
    """For a reader that lacks the class: one with the same name and fields, and none of its methods."""
    module, name, form, fields = shape
    short = name.rpartition(".")[2]
    kind: Any
    if form == "enum":
        kind = import_module("enum").Enum(short, list(fields))
    elif form == "namedtuple":
        kind = import_module("collections").namedtuple(short, fields, rename=True)
    elif form == "struct":
        kind = import_module("msgspec").defstruct(short, fields)
    elif form == "dataclass":
        kind = import_module("dataclasses").make_dataclass(short, fields, unsafe_hash=True)
        kind.__setstate__ = _set_fields
    else:
        kind = type(short, (getattr(import_module("builtins"), form),), {})
    kind.__module__, kind.__qualname__ = module, name
    stand_ins.add(kind)
    return kind  # type: ignore[no-any-return]


def _set_fields(row: Any, state: Any) -> None:
    """A dataclass pickles as a dict, as (None, dict) if it has slots, and as a list if it is frozen too."""
    if isinstance(state, list):
        state = dict(zip(row.__dataclass_fields__, state, strict=True))
    vars(row).update(state[1] if isinstance(state, tuple) else state)


def make_cache(digest: bytes, maxsize: int | None, typed: bool) -> Any:
    """A cached function keeps its results for the whole run, while its code and what that refers to stay the same."""
    current = scope.get()
    caches = current.caches if current else OrderedDict()
    if digest not in caches:

        def call(*arguments: Any, **options: Any) -> Any:
            return cached.__wrapped__(*arguments, **options)

        caches[digest] = cached = lru_cache(maxsize, typed)(call)
        if len(caches) > _MOST_CACHES:
            caches.popitem(last=False)
    caches.move_to_end(digest)
    return caches[digest]


def fill_cache(cached: Any, state: tuple[Any, str, str]) -> None:
    update_wrapper(cached, state[0], updated=())
    cached.__module__, cached.__qualname__ = state[1:]


def make_dispatcher() -> Any:
    return singledispatch(lambda value: None)


def fill_dispatcher(dispatcher: Any, state: tuple[dict[type, Any], str, str]) -> None:
    for kind, function in state[0].items():
        dispatcher.register(kind, function)
    dispatcher.__wrapped__ = state[0][object]
    dispatcher.__module__, dispatcher.__qualname__ = state[1:]
    dispatcher.__name__ = state[2].rpartition(".")[2]


def member_of(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def load_code(data: bytes, lines: dict[int, str], version: str | None) -> CodeType:
    """Where the file is missing, as a notebook's cells are, tracebacks get its lines from here."""
    if version != sys.implementation.cache_tag:
        raise pickle.UnpicklingError(f"it holds a function that only {version} can read")
    code: CodeType = marshal.loads(data)
    if lines and not os.path.exists(name := code.co_filename):
        import linecache

        known = linecache.getlines(name)
        merged = [lines.get(number, line) for number, line in enumerate(known + ["\n"] * (max(lines) - len(known)), 1)]
        linecache.cache[name] = 0, None, merged, name
    return code
