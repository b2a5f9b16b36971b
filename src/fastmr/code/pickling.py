"""Pickles what a script defines by value, so that it behaves on a worker as if it came from a module.

cloudpickle takes functions and classes apart. This adds what it lacks: Structs, functools' decorators, annotations in
quotes, source lines, and the global generators of random numbers. It is imported only for something of the user's.
"""

import io
import marshal
import pickle
import sys
import typing
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial, partialmethod
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import IO, Any

from msgspec import Meta

from fastmr.code import definitions, modules, recipes
from fastmr.code.walk import Walk, is_fastmrs
from fastmr.errors import UsageError

_SENTINELS = {
    "_MISSING_TYPE": "MISSING",
    "_KW_ONLY_TYPE": "KW_ONLY",
    "_HAS_DEFAULT_FACTORY_CLASS": "_HAS_DEFAULT_FACTORY",
}
"""The objects of `dataclasses` that it tells by their identity."""


class Pickler(pickle.Pickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, 5)
        self.definitions: list[Any] = []
        """The functions and classes that went by value."""
        self._home_of = cache(modules.home_of)
        self._reducers: dict[type, Any] = {}

    @cached_property
    def _cloud(self) -> Any:
        import cloudpickle

        return cloudpickle.Pickler(io.BytesIO(), 5)

    def reset(self) -> None:
        """Make the next pickle independent of those before."""
        self.memo = {}
        if self.definitions:
            self.definitions.clear()
            vars(self).pop("_cloud", None)

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if isinstance(thing, type | FunctionType) or recipes.is_cache(thing):
            return self._definition(thing)
        if is_fastmrs(kind) or kind is BuiltinFunctionType:
            return NotImplemented
        if kind is CodeType:  # cloudpickle would drop the file's name, which tracebacks and pdb need
            lines = _source_lines(thing, thing.co_filename)
            return definitions.load_code, (_marshalled(thing), lines, sys.implementation.cache_tag)
        if kind is cached_property:
            return kind, (thing.func,), {"attrname": thing.attrname}
        if kind is partialmethod:
            return partial(partialmethod, **thing.keywords), (thing.func, *thing.args)
        if kind is Meta:
            return partial(Meta, **recipes.constraints(thing)), ()
        if kind is typing.ForwardRef:
            return kind, (thing.__forward_arg__,)
        if kind.__module__ == "dataclasses" and kind.__name__ in _SENTINELS:
            return definitions.member_of, ("dataclasses", _SENTINELS[kind.__name__])
        if kind.__name__ in ("Random", "RandomState") and (shared := recipes.global_generator(thing)):
            return definitions.member_of, shared
        if isinstance(thing, ModuleType):
            self._by_value(thing.__name__)
        reducer = self._reducers[kind] if kind in self._reducers else self._reducer_of(kind)
        return reducer(thing) if reducer else NotImplemented

    def _reducer_of(self, kind: type) -> Any:
        self._reducers[kind] = self._cloud.dispatch_table.get(kind)
        return self._reducers[kind]

    def _by_value(self, module: Any) -> bool:
        if self._home_of(module) != "script":
            return False
        if module != "__main__" and module in sys.modules:
            import cloudpickle

            cloudpickle.register_pickle_by_value(sys.modules[module])
        return True

    def by_name(self, definition: Any) -> bool:
        """Whether a worker can import this function or class."""
        copied = isinstance(definition, type) and definitions.is_copy(definition)
        return not copied and not self._by_value(definition.__module__) and recipes.is_named(definition)

    def _definition(self, thing: Any) -> Any:
        if self.by_name(thing):
            known = thing.__module__ != "builtins" or thing.__name__ in __builtins__  # type: ignore[operator]
            return NotImplemented if known else self._cloud.reducer_override(thing)
        self.definitions.append(thing)
        name = thing.__module__, thing.__qualname__
        if isinstance(thing, type):
            return self._class(thing)
        if recipes.is_cache(thing):
            arguments = Walk().code_digest((thing, name)), *thing.cache_parameters().values()
            return definitions.make_cache, arguments, (thing.__wrapped__, *name), None, None, definitions.fill_cache
        if recipes.is_dispatcher(thing):
            state = dict(thing.registry), *name
            return definitions.make_dispatcher, (), state, None, None, definitions.fill_dispatcher
        return self._cloud.reducer_override(thing)

    def _class(self, kind: type) -> Any:
        if kind in definitions.stand_ins:
            return definitions.find_class, (definitions.token_of(kind), definitions.shape_of(kind), None, True)
        make: Any
        if struct := recipes.struct_settings(kind):
            make, arguments, members = definitions.make_struct, *_struct_parts(kind, *struct)
            fill = definitions.set_members, members
        else:
            recipe = self._cloud.reducer_override(kind)
            if recipe is NotImplemented or len(recipe) < 6:
                return recipe
            # The last but one argument would make cloudpickle hand back the original, and overwrite its members.
            make, arguments, members = recipe[0], (*recipe[1][:-2], None, recipe[1][-1]), recipe[2][0]
            members.pop("__msgspec_cache__", None)
            # The copy's instances must pickle as the original's do. A named tuple adds its slots itself.
            if "__slots__" in vars(kind) and "_fields" not in vars(kind) and isinstance(arguments[3], dict):
                arguments[3]["__slots__"] = vars(kind)["__slots__"]
            fill = recipe[5], recipe[2]
        if annotations := _annotations(kind):
            members["__annotations__"] = annotations
        identity = definitions.token_of(kind), definitions.shape_of(kind)
        return definitions.make_class, (*identity, make, arguments), fill, None, None, definitions.fill_class


def _struct_parts(kind: Any, fields: list[Any], options: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    inherited = {name for base in kind.__bases__ for name in getattr(base, "__struct_fields__", ())}
    own = [field for field in fields if field[0] not in inherited or field[0] in kind.__annotations__]
    members = {
        name: member
        for name, member in recipes.members(kind).items()
        if not isinstance(member, MemberDescriptorType) and not name.startswith(("__struct_", "__slots__"))
    }
    if hasattr(kind, "__post_init__"):
        members["__post_init__"] = kind.__post_init__
    bases = vars(kind).get("__orig_bases__", kind.__bases__)
    return (kind.__name__, kind.__module__, bases, own, options, "__post_init__" in members), members


def _annotations(kind: type) -> dict[str, Any]:
    """The class's own, with names in quotes resolved here, where the script is."""
    own = dict(getattr(kind, "__annotations__", {}))
    if own and kind.__module__ in sys.modules:
        with suppress(Exception):
            hints = typing.get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
            return {name: hints[name] for name in own}
    return own


def _marshalled(code: CodeType) -> bytes:
    """Version 2 gives the same bytes each time, but lacks the constant slices of Python 3.14."""
    try:
        return marshal.dumps(code, 2)
    except ValueError:
        return marshal.dumps(code)


@lru_cache(4096)
def _source_lines(code: CodeType, path: str) -> dict[int, str]:
    """Only the function's own lines, since the rest of a script is not the hosts' business."""
    import linecache

    numbers = {number for part in modules.nested(code) for *_, number in part.co_lines() if number}
    return {number: line for number in sorted(numbers) if (line := linecache.getline(path, number))}


def pickled(value: object) -> bytes:
    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def dumps(value: object, role: str) -> bytes:
    """A pickle that any worker can load, or a refusal that names the variable which stands in the way."""
    try:
        return pickled(value)
    except Exception as error:
        trail = _trail(value, {id(value)})
        name = f" {value.__name__}" if hasattr(value, "__name__") else ""
        holds = f" It uses `{'`, which holds `'.join(trail)}`." if trail else ""
        raise UsageError(
            f"The {role}{name} cannot be sent to the workers: {error}.{holds} Create such things as locks, files and "
            "connections inside the task: in a function under functools.cache, or in the setup() of a mapper or "
            "reducer object."
        ) from None


def _trail(thing: Any, seen: set[int]) -> list[str]:
    for name, part in _parts(thing):
        if id(part) not in seen and len(seen) < 200:
            seen.add(id(part))
            try:
                pickled(part)
            except Exception:
                return [name, *_trail(part, seen)]
    return []


def _parts(thing: Any) -> Iterator[tuple[str, Any]]:
    import inspect

    if inspect.ismethod(thing):
        yield "self", thing.__self__
    elif inspect.isfunction(thing):
        yield from inspect.getclosurevars(thing).nonlocals.items()
        yield from ((name, thing.__globals__[name]) for name in sorted(recipes.globals_used(thing)))
        yield from ((name, parameter.default) for name, parameter in inspect.signature(thing).parameters.items())
    elif isinstance(thing, dict):
        yield from ((f"[{key!r:.40}]", part) for key, part in thing.items())
    else:
        yield from getattr(thing, "__dict__", {}).items()
        yield from ((name, part) for name, part in vars(type(thing)).items() if inspect.isfunction(part))
