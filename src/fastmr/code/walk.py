"""The one walk over a job's code. It digests what it meets, and notes what must be sent with it.

A digest is equal in any two processes that were given the same. It does not depend on which equal objects are one
object, on the order of a set, on line numbers, on the module of a class of fastmr's, or on a setting of fastmr's that
is left at its default. Installed code counts by name. Journals store these digests, so they must not change.
"""

import copyreg
import marshal
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pickle import PickleBuffer
from types import CodeType, FunctionType, ModuleType
from typing import Any

from msgspec import Meta
from xxhash import xxh3_128_digest

from fastmr._native.tables import plain_size
from fastmr.code import modules, recipes
from fastmr.code.modules import Stamp

TABLE_BYTES = 256 << 10
_TABLE_ITEMS = 1000
_ATOMS = frozenset((str, bytes, int, float, bool, type(None)))
_LOOKUPS = frozenset(("getattr", "vars", "globals", "__dict__"))
"""Code that uses one of these may read any variable of a module."""
_GENERATORS = frozenset(("Random", "RandomState", "Generator"))


class Walk:
    def __init__(self) -> None:
        self.imported: set[str] = set()
        """The modules that the code names or may import."""
        self.packages: set[str] = set()
        """The top-level names of those, and of the modules that its functions and classes come from."""
        self.variables: dict[tuple[str, str], tuple[Any, bytes]] = {}
        """(Own module, dotted name in it) -> a value that the code may read there, and its digest."""
        self.tables: list[Any] = []
        """The large containers that a script's code refers to."""
        self.generators: list[str] = []
        """The variables that hold a generator of random numbers."""
        self.looked_up: set[str] = set()
        """The kept parts that the code may read through a `Lookup`."""
        self._names: set[str] = set()
        self._done: dict[int, tuple[bytes, object]] = {}
        self._open: dict[int, int] = {}
        self._variable = ""
        self._in_module = False
        self.home_of = cache(modules.home_of)

    def code_digest(self, value: object) -> bytes:
        """Of `value`, and of the sources and variables of the own modules that it reaches."""
        described = self.digest(value)
        size = -1
        while size != (size := len(self._names) + len(self.imported)):
            for name in sorted(self.imported):
                if name in sys.modules and self.home_of(name) == "own":
                    self._read_variables(name)
        self.packages.update(name.partition(".")[0] for name in self.imported)
        sources = [
            (name, _content(modules.stamp(spec.origin)))
            for name, spec in sorted(modules.reachable(self.imported).items())
            if spec.origin and os.path.isfile(spec.origin)
        ]
        changed = [(place, digest) for place, (_, digest) in sorted(self.variables.items()) if _counts(*place, digest)]
        return self.digest((described, sources, changed))

    def digest(self, value: Any) -> bytes:
        """Something too deep to describe gets a random digest, and so counts as changed."""
        try:
            return self._digest(value)
        except RecursionError:
            self._open.clear()
            return os.urandom(16)

    def _digest(self, value: Any) -> bytes:
        if type(value) in _ATOMS:
            return _plain_digest(value)
        key = id(value)
        if key in self._done:
            return self._done[key][0]
        if key in self._open:
            return b"above %d" % (len(self._open) - self._open[key])
        size = plain_size(value)
        many = size < 0 and isinstance(value, list | tuple | dict | set | frozenset) and len(value) >= _TABLE_ITEMS
        if (many or size >= TABLE_BYTES) and not self._in_module:
            self.tables.append(value)
        if size >= 0:
            digest = _plain_digest(value)
        else:
            self._open[key] = len(self._open)
            kind, parts = self._parts(value)
            digest = _plain_digest((kind, list(map(self._digest, parts))))
            del self._open[key]
        self._done[key] = digest, value
        return digest

    def _parts(self, value: Any) -> tuple[str, Iterable[Any]]:
        kind = type(value)
        if kind is list or kind is tuple:
            return kind.__name__, value
        if kind is dict:
            return "dict", (part for item in value.items() for part in item)
        if isinstance(value, set | frozenset):
            return "set", (kind, sorted(map(self._digest, value)), getattr(value, "__dict__", None))
        if kind in (bytearray, memoryview, PickleBuffer):
            view = value.raw() if kind is PickleBuffer else memoryview(value)
            return "buffer", [xxh3_128_digest(view if view.c_contiguous else view.tobytes())]
        if kind is CodeType:
            return "code", _code_parts(value)
        if isinstance(value, ModuleType):
            self.imported.add(value.__name__)
            if self.home_of(value.__name__) == "script":
                return "script", self._named({k: v for k, v in vars(value).items() if not k.startswith("__")})
            return "module", [value.__name__]
        if isinstance(value, type):
            return "class", self._class(value)
        if recipes.is_cache(value):
            return "cache", [value.__wrapped__]
        if recipes.is_dispatcher(value):
            return "dispatcher", [dict(value.registry)]
        if kind is Meta:
            return "constraints", [recipes.constraints(value)]
        if kind is FunctionType:
            return "function", self._function(value)
        if hasattr(kind, "_content_digest"):
            return "broadcast", [value._content_digest(self)]
        return "object", self._object(value)

    def _function(self, function: FunctionType) -> Iterator[Any]:
        module, code = function.__globals__.get("__name__"), function.__code__
        home = self.home_of(module)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        closure = {name: cell.cell_contents for name, cell in cells if recipes.is_filled(cell)}
        if home == "installed":
            self.packages.add(str(module).partition(".")[0])
            yield _public_name(module, code.co_qualname)
            if "<" in code.co_qualname:  # It was made at run time, perhaps around a function of the user's.
                yield from self._named(closure | {"": function.__defaults__})
            return
        names = sorted({name for part in modules.nested(code) for name in part.co_names})
        self._names.update(names)
        self.imported |= modules.imports(code, function.__globals__.get("__package__") or "")
        yield code
        yield from self._named(closure | vars(function) | {"": function.__defaults__, "*": function.__kwdefaults__})
        if home == "own":
            self.imported.add(str(module))
            yield module
        else:
            yield from self._named({name: function.__globals__[name] for name in recipes.globals_used(function)})

    def _class(self, kind: type) -> Iterator[Any]:
        home = self.home_of(kind.__module__)
        if home == "installed" and recipes.is_named(kind):
            self.packages.add(kind.__module__.partition(".")[0])
            yield _public_name(kind.__module__, kind.__qualname__)
            return
        members = recipes.members(kind)
        if home == "own" and recipes.is_named(kind):
            self.imported.add(kind.__module__)
            for name, member in members.items():
                if not name.startswith("_") and plain_size(member) >= 0:
                    self.variables[kind.__module__, f"{kind.__qualname__}.{name}"] = member, _plain_digest(member)
        yield from (kind.__qualname__, kind.__bases__, recipes.struct_settings(kind))
        yield from self._named(members)

    def _object(self, value: Any) -> Iterator[Any]:
        kind = type(value)
        if kind.__name__ in _GENERATORS and kind.__module__.partition(".")[0] in ("random", "numpy"):
            if shared := recipes.global_generator(value):
                yield shared
                return
            self.generators.append(self._variable)
            if self._in_module:  # Its seed, if it has one, is in the module's source.
                return
        try:
            reducer = copyreg.dispatch_table.get(kind)
            recipe: Any = reducer(value) if reducer else _reduce(value)
        except RecursionError:
            raise
        except Exception:  # A lock or a connection in an own module. In a script, pickling refuses it.
            yield kind
            return
        if isinstance(recipe, str):
            yield from (kind, recipe, getattr(value, "__wrapped__", None))
            return
        maker, arguments, *rest = recipe
        state, items, entries = [*rest, None, None, None][:3]
        if is_fastmrs(kind) and isinstance(value, tuple) and hasattr(kind, "_fields"):
            maker, arguments, state = kind, (), value._asdict()  # type: ignore[attr-defined]
        yield from (maker, *arguments, list(items or ()), list(entries or ()))
        if type(state) is dict and all(type(name) is str for name in state):
            # A wrapper may note the module of what it wraps, and a script's name depends on how it was started.
            if type(state.get("__module__")) is str and self.home_of(state["__module__"]) == "script":
                state = state | {"__module__": ""}
            yield from self._named(settings(kind, state) if is_fastmrs(kind) else state)
        elif not is_fastmrs(kind) or state is not None:
            yield state

    def _named(self, values: dict[str, Any]) -> Iterator[Any]:
        outer = self._variable
        for name in sorted(values):
            self._variable = name if name.isidentifier() else outer
            yield from (name, values[name])
        self._variable = outer

    def _read_variables(self, module: str) -> None:
        self._in_module, everything = True, not _LOOKUPS.isdisjoint(self._names)
        for name, value in sorted(vars(sys.modules[module]).items()):
            wanted = name in self._names or (everything and not name.startswith("_") and plain_size(value) >= 0)
            if wanted and not name.startswith("__") and (module, name) not in self.variables:
                self._variable = f"{module}.{name}"
                self.variables[module, name] = value, self.digest(value)
        self._in_module = False


def _counts(module: str, name: str, digest: bytes) -> bool:
    """Whether a variable says more than its module's source. So it matters little if that has been imported yet."""
    from fastmr.code.bindings import bindings_of

    bindings = bindings_of(module)
    if name in bindings.literals:
        return _plain_digest(bindings.literals[name]) != digest
    return name not in bindings.places and not bindings.defines(name)


def is_fastmrs(kind: type) -> bool:
    return str(kind.__module__).startswith("fastmr.")


def settings(kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """The attributes of an object of fastmr's that differ from the default on its class or in its constructor."""
    defaults = _defaults(kind)
    return {
        name: value
        for name, value in attributes.items()
        if not _same(value, getattr(kind, name, defaults)) and not _same(value, defaults.get(name.lstrip("_"), kind))
    }


def _same(value: Any, default: Any) -> bool:
    return value is default or (min(plain_size(default), 0) == 0 and type(value) is type(default) and value == default)


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    init = kind.__init__
    if not isinstance(init, FunctionType):
        return dict(getattr(kind, "_field_defaults", {}))
    names = init.__code__.co_varnames[: init.__code__.co_argcount]
    return dict(zip(names[::-1], (init.__defaults__ or ())[::-1], strict=False)) | (init.__kwdefaults__ or {})


def _reduce(value: Any) -> Any:
    try:
        return value.__reduce_ex__(5)
    except TypeError:
        import cloudpickle

        return cloudpickle.Pickler.dispatch_table[type(value)](value)


def _public_name(module: object, name: str) -> str:
    """A package's private modules come and go between its releases, and fastmr's are all private."""
    parts = [part for part in str(module).split(".") if not part.startswith("_")] or [str(module)]
    return f"{'fastmr' if parts[0] == 'fastmr' else '.'.join(parts)}:{name}"


def _code_parts(code: CodeType) -> tuple[Any, ...]:
    arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
    names = code.co_names, code.co_varnames, code.co_freevars
    return (code.co_code, code.co_exceptiontable, arguments, names), code.co_consts


def _plain_digest(value: Any) -> bytes:
    # This version of marshal writes a shared part each time, and sorts sets.
    return xxh3_128_digest(marshal.dumps(value, 2))


@lru_cache(4096)
def _content(file: Stamp) -> bytes:
    return xxh3_128_digest(modules.read(file[0]))
