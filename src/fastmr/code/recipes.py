"""Takes apart the definitions that pickle cannot: what the walk and the pickler both need to know of them."""

import functools
import sys
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any

from msgspec import NODEFAULT, Meta, Struct

from fastmr.code.modules import nested

_CACHE = type(lru_cache(int))
_DISPATCHER = f"{functools.singledispatch.__name__}.<locals>.wrapper"
_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__slotnames__", "__firstlineno__", "__msgspec_cache__"}
    | {"_abc_impl", "_value2member_map_", "__annotations_cache__", "__annotate_func__"}
)
_STRUCT_OPTIONS = (
    *("frozen", "eq", "order", "gc", "repr_omit_defaults", "omit_defaults", "forbid_unknown_fields", "array_like"),
    *("weakref", "dict", "cache_hash", "tag", "tag_field"),
)


def is_cache(value: object) -> bool:
    """Whether it is a function under `functools.cache` or `lru_cache`."""
    return type(value) is _CACHE


def is_dispatcher(value: object) -> bool:
    """Whether it is a function under `functools.singledispatch`."""
    return type(value) is FunctionType and value.__code__.co_qualname == _DISPATCHER


def is_named(definition: Any) -> bool:
    """Whether a function or class is what its module has under its name. Built-in types count."""
    found = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition or definition.__module__ == "builtins"


def is_filled(cell: CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def globals_used(function: FunctionType) -> list[str]:
    return [name for name in _global_names(function.__code__) if name in function.__globals__]


@lru_cache(4096)
def _global_names(code: CodeType) -> frozenset[str]:
    import dis

    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in steps if step.opname.endswith("_GLOBAL") or step.opname == "LOAD_NAME")


def members(kind: type) -> dict[str, Any]:
    """What a class defines, without what Python and libraries note on it as it is used."""
    found = {name: member for name, member in vars(kind).items() if name not in _BOOKKEEPING}
    if not found.get("__annotations__", True):  # Asking a class for them gives it an empty dict.
        del found["__annotations__"]
    return found


def struct_settings(kind: type) -> tuple[list[tuple[str, str, str, Any]], dict[str, Any]] | None:
    """Of a `msgspec.Struct`: its fields as (name, encoded name, kind of default, default), and its options."""
    if not issubclass(kind, Struct):
        return None
    names, defaults = kind.__struct_fields__, kind.__struct_defaults__
    defaults = (NODEFAULT,) * (len(names) - len(defaults)) + defaults
    fields = [
        (name, encoded, "default_factory", default.factory)
        if type(default).__module__.startswith("msgspec") and hasattr(default, "factory")
        else (name, encoded, "default", default)
        for name, encoded, default in zip(names, kind.__struct_encode_fields__, defaults, strict=True)
    ]
    options = {name: getattr(kind.__struct_config__, name) for name in _STRUCT_OPTIONS}
    return fields, options | {"kw_only": not any(name in kind.__match_args__ for name in _own_fields(kind))}


def _own_fields(kind: type[Struct]) -> set[str]:
    inherited = (name for base in kind.__bases__ for name in getattr(base, "__struct_fields__", ()))
    return set(kind.__struct_fields__).difference(inherited)


def constraints(meta: Meta) -> dict[str, Any]:
    """The arguments of a `msgspec.Meta`, which cannot be pickled."""
    return dict(meta.__rich_repr__())


def global_generator(value: object) -> tuple[str, str] | None:
    """The module and name of the generator behind `random.random` or `numpy.random.rand`, if `value` is that."""
    for module, name in ("random", "_inst"), ("numpy.random.mtrand", "_rand"):
        if getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None
