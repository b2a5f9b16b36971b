"""Pickles a round's program, and the values that the native codec does not know.

A class from a script or notebook travels whole inside the program. Pickled values then name it by its number there,
rather than carry it again each time.
"""

import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from fastmr.errors import UsageError
from fastmr.task.spec import Program

_classes: dict[tuple[int, str], type] = {}
_latest: list[Program] = []


class _NeedsCloudpickle(Exception):
    pass


class _OwnPartsPickler(pickle.Pickler):
    """Pickles a program made only of fastmr's own parts, which then starts without importing cloudpickle."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, (type, FunctionType)):
            own = str(thing.__module__).partition(".")[0] in ("builtins", "fastmr", "msgspec")
            if not own or "<" in thing.__qualname__:
                raise _NeedsCloudpickle
        return NotImplemented


def pack(program: Program) -> bytes:
    stream = io.BytesIO()
    try:
        pickler = _OwnPartsPickler(stream, pickle.HIGHEST_PROTOCOL)
        pickler.dump(program)
        pickler.dump([])
        return stream.getvalue()
    except Exception:
        pass

    import cloudpickle

    classes: list[type] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: Any) -> Any:
            if isinstance(thing, CodeType):  # cloudpickle would drop the file's name, which tracebacks and pdb need
                return _load_code, (marshal.dumps(thing), _source_lines(thing))
            if isinstance(thing, (type, FunctionType)):
                _send_whole_unless_importable(str(thing.__module__))
            recipe = super().reducer_override(thing)
            if isinstance(thing, type) and recipe is not NotImplemented:
                classes.append(thing)
            return recipe

    stream = io.BytesIO()
    try:
        pickler = Pickler(stream, pickle.HIGHEST_PROTOCOL)
        pickler.dump(program)
        pickler.dump(list(classes))
    except Exception as error:
        roles = [("mapper", source.mapper) for source in program.sources]
        roles += [("input", source.input) for source in program.sources]
        roles += [
            (role, getattr(program, role)) for role in ("reducer", "batch_reducer", "combiner", "partitioner", "output")
        ]
        for role, thing in roles:
            dumps_by_name(thing, role)
        raise UsageError(f"The job cannot be sent to the workers: {error}") from None
    return stream.getvalue()


def _source_lines(code: CodeType) -> dict[int, str]:
    """Only the function's own lines, since the rest of a script is not the hosts' business."""
    import linecache

    lines = {number: linecache.getline(code.co_filename, number) for *_, number in code.co_lines() if number}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            lines |= _source_lines(constant)
    return {number: line for number, line in lines.items() if line}


def _load_code(data: bytes, lines: dict[int, str]) -> CodeType:
    """Where the file is missing, as a notebook's cells are, tracebacks get its lines from here."""
    code: CodeType = marshal.loads(data)
    if lines and not os.path.exists(name := code.co_filename):
        import linecache

        known = linecache.getlines(name)
        merged = [lines.get(number, line) for number, line in enumerate(known + ["\n"] * (max(lines) - len(known)), 1)]
        linecache.cache[name] = 0, None, merged, name
    return code


def _send_whole_unless_importable(name: str) -> None:
    """A module that was loaded from a path, as plug-in systems and test runners do, cannot be found by its name."""
    import cloudpickle

    module, package = sys.modules.get(name), name.partition(".")[0]
    if not str(getattr(module, "__file__", "")).endswith(".py") or package == "__main__":
        return
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    found, loaded = next(filter(None, specs), None), getattr(sys.modules.get(package), "__spec__", None)
    if found is None or (loaded is not None and found.origin != loaded.origin):
        cloudpickle.register_pickle_by_value(module)


def unpack(data: bytes) -> tuple[Program, Callable[[Any], bytes]]:
    """A fresh copy of the program, and the function that pickles its values."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    program: Program = unpickler.load()
    names = {kind: (number, kind.__qualname__) for number, kind in enumerate(unpickler.load())}
    _classes.update({name: kind for kind, name in names.items()})
    _latest[:] = [program]
    return program, _ValuePickler(names).dumps


def _class_named(number: int, name: str) -> type:
    return _classes[number, name]


class _ValuePickler:
    def __init__(self, names: dict[type, tuple[int, str]]) -> None:
        self._names = names
        self._pickler: type[pickle.Pickler] | None = None

    def dumps(self, value: Any) -> bytes:
        if self._pickler is None:
            self._pickler = self._make_pickler()
        stream = io.BytesIO()
        try:
            self._pickler(stream, pickle.HIGHEST_PROTOCOL).dump(value)
        except (pickle.PicklingError, TypeError, RecursionError) as error:
            raise UsageError(f"a value of type {type(value).__qualname__} cannot be pickled: {error}") from None
        return stream.getvalue()

    def _make_pickler(self) -> type[pickle.Pickler]:
        import cloudpickle

        names = self._names

        class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
            def reducer_override(self, thing: Any) -> Any:
                if isinstance(thing, type) and thing in names:
                    return _class_named, names[thing]
                return super().reducer_override(thing)

        return Pickler


def dumps_by_name(thing: Any, role: str) -> bytes:
    """Pickle `thing`, or say which variable in it stands in the way."""
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(thing, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        trail = _trail(thing, {id(thing)})
        name = f" {thing.__name__}" if hasattr(thing, "__name__") else ""
        holds = f" It uses `{'`, which holds `'.join(trail)}`." if trail else ""
        raise UsageError(
            f"The {role}{name} cannot be sent to the workers: {error}.{holds} Create such things as locks, files and "
            "connections inside the task, for instance in the setup() of a mapper or reducer object."
        ) from None


def _trail(thing: Any, seen: set[int]) -> list[str]:
    import cloudpickle

    for name, part in _parts(thing):
        if id(part) not in seen and len(seen) < 200:
            seen.add(id(part))
            try:
                cloudpickle.dumps(part)
            except Exception:
                return [name, *_trail(part, seen)]
    return []


def _parts(thing: Any) -> Iterator[tuple[str, Any]]:
    import inspect

    if inspect.ismethod(thing):
        yield "self", thing.__self__
    elif inspect.isfunction(thing):
        used = inspect.getclosurevars(thing)
        yield from {**used.nonlocals, **used.globals}.items()
        yield from ((name, parameter.default) for name, parameter in inspect.signature(thing).parameters.items())
    elif isinstance(thing, dict):
        yield from ((f"[{key!r:.40}]", part) for key, part in thing.items())
    else:
        yield from getattr(thing, "__dict__", {}).items()
        yield from ((name, part) for name, part in vars(type(thing)).items() if inspect.isfunction(part))
