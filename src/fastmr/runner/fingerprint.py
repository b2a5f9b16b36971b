"""Digests of a job's code and of its input, equal in any two processes that were given the same.

A resumed run compares them with the journal's. A pickle will not do: it names an imported function instead of showing
its code, and orders a set differently in each process. Installed packages count by name only. Anything that cannot
be told to be the same counts as changed.
"""

import os
import pickle
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from enum import Enum
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128

from fastmr.errors import InputError
from fastmr.formats.files import FileInput
from fastmr.runner import sizing
from fastmr.runner.plan import sources_of
from fastmr.task.spec import Source

if TYPE_CHECKING:
    from fastmr.job import Job

_PLAIN = frozenset((str, bytes, int, float, bool, type(None), tuple, list, dict))
_ORDERED = (str, bytes, int, float, tuple, date, Enum)
"""In a set, these are ordered by their repr."""
_BOOKKEEPING = frozenset(("__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "_abc_impl"))


def fingerprint(job: "Job", input: Any) -> str:
    """One digest of the job's code and of as much of its input as this machine sees."""
    sources = sources_of(job, input)
    return digest((code_digest(job, sources), input_digest(sources)))


def code_digest(job: "Job", sources: list[Source], side_files: Iterable[str] = ()) -> str:
    mappers = [source[1:] for source in sources]
    settings = job.reducer, job.combiner, job.partitioner, job.total_order, job.sort_values
    batched = () if job.batch_reducer is None else (job.batch_reducer,)  # Jobs without one keep their digests.
    return digest((mappers, (*settings, *batched), list(_stamps(side_files))))


def input_digest(sources: list[Source]) -> str:
    parts: list[Any] = []
    for input, *_ in sources:
        if isinstance(input, FileInput):
            settings = {name: value for name, value in input.__getstate__().items() if name != "_filesystem"}
            del settings["_patterns"]
            with suppress(InputError):
                parts.append((type(input), settings, xxh3_128(ascii(input._list()).encode()).digest()))
        else:
            parts.append((input, list(input.splits(sizing.UNKNOWN_SIZE))))
    return digest(parts)


def digest(value: object) -> str:
    for exotic in (False, True):
        state = xxh3_128()
        with suppress(Exception):
            _Describer(SimpleNamespace(write=state.update), exotic).dump(value)
            return state.hexdigest()
    return os.urandom(16).hex()


class _Describer(pickle.Pickler):
    """Pickles data as it is, and code as a description of what it does."""

    def __init__(self, sink: Any, exotic: bool) -> None:
        if exotic:  # Closures, properties and the like. Built-in jobs have none, and start sooner without the import.
            import cloudpickle

            self.dispatch_table = cloudpickle.Pickler.dispatch_table
        super().__init__(sink, 5)
        self._seen: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return None
        if kind is CodeType:
            # As text, because which constants are one object depends on whether the code came from a cache.
            constants = [each if type(each) in (CodeType, frozenset) else ascii(each) for each in value.co_consts]
            return ascii((value.co_code, value.co_names, value.co_varnames, value.co_exceptiontable)), constants
        if not isinstance(value, FunctionType | type | ModuleType | set | frozenset):
            return None
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, set | frozenset):
            return kind, sorted(value, key=lambda item: repr(item) if isinstance(item, _ORDERED) else "")
        if isinstance(value, ModuleType):
            return value.__name__, self._module(value)
        home = sys.modules.get(value.__module__ or "")
        if home and _is_imported(home) and "<" not in value.__qualname__:
            return value.__qualname__, home
        if isinstance(value, type):
            members = [(name, member) for name, member in vars(value).items() if name not in _BOOKKEEPING]
            return value.__qualname__, value.__bases__, members
        names = sorted(set(_names(value.__code__)) & value.__globals__.keys())
        used = [value.__globals__[name] for name in names]
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used, vars(value)

    def _module(self, module: ModuleType) -> Any:
        """A module of the user's own is its source, and those of their modules from which it has taken anything."""
        if not _is_own(module):
            return None
        with open(module.__file__ or "", "rb") as file:
            source = file.read()
        homes = {
            member.__name__ if isinstance(member, ModuleType) else member.__module__ or ""
            for member in list(vars(module).values())
            if isinstance(member, FunctionType | type | ModuleType)
        }
        return source, [home for home in map(sys.modules.get, sorted(homes)) if home and _is_own(home)]


def _is_own(module: ModuleType) -> bool:
    path = getattr(module, "__file__", None)
    if not isinstance(path, str) or module.__name__.partition(".")[0] == "fastmr":
        return False
    from fastmr.shipping import is_own

    return is_own(path)


def _is_imported(module: ModuleType) -> bool:
    """Whether workers import the module, rather than get its functions by value."""
    cloudpickle = sys.modules.get("cloudpickle")
    return module.__name__ not in ("__main__", *(cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _stamps(paths: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    for path in paths:
        inside = sorted(os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
        for file in inside or [path]:
            with suppress(OSError):
                status = os.stat(file)
                yield file, status.st_size, status.st_mtime_ns
