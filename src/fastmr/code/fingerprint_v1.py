"""The digests that version 0.1.0 wrote into its journals and reports, so that its runs still resume.

These are frozen. They hash a pickle, so they depend on which strings and tuples are one object, on the modules that
fastmr's classes had then, and on the attributes that their instances had.
"""

import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date
from enum import Enum
from functools import cache
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
from xxhash import xxh3_128, xxh3_128_digest

from fastmr.code.broadcast import Broadcast
from fastmr.code.fingerprint import Identity
from fastmr.code.modules import is_own
from fastmr.code.walk import is_fastmrs, settings
from fastmr.errors import InputError
from fastmr.formats.files import FileInput
from fastmr.formats.items import Items
from fastmr.spec import Program

_PLAIN = frozenset((str, bytes, int, float, bool, type(None), tuple, list, dict))
_ORDERED = (str, bytes, int, float, tuple, date, Enum)
"""In a set, these are ordered by their repr."""
_BOOKKEEPING = frozenset(("__dict__", "__weakref__", "__doc__", "__slotnames__", "__firstlineno__", "_abc_impl"))
_SPLIT_SIZE = 256 << 20

_RELEASED = {
    "_native.keys": {"Descending": ""},
    "errors": {"Error": "", "InputError": "", "JobError": "", "UsageError": ""},
    "formats.base": {"Input": "", "Output": "", "Split": "path start size detail"},
    "formats.columns": {"Columns": "_key _value _plain names"},
    "formats.compression": {"CompressibleOutput": "_codec suffix"},
    "formats.csv.header": {"Layout": "header names skip_rows delimiter_given strip_given"},
    "formats.csv.input": {"Csv": "_delimiter _quote _layout _conversion"},
    "formats.csv.output": {"CsvOutput": "_columns _delimiter _header _escape_formulas"},
    "formats.csv.parsing": {"Conversion": "columns types nulls decimal ragged strip"},
    "formats.files": {"FileInput": "_patterns _filesystem"},
    "formats.items": {"Items": ""},
    "formats.jsonl": {"JsonLines": "_type _schema", "JsonLinesOutput": "_values_only"},
    "formats.lines": {"LineInput": "_max_record_size _errors _encoding _transcode _binary"},
    "formats.pairs": {"Pairs": "", "PairsOutput": ""},
    "formats.parquet.input": {"Parquet": "_columns"},
    "formats.parquet.output": {"ParquetOutput": "_codec _columns _types"},
    "formats.raw": {"RawOutput": "_terminator"},
    "formats.records": {"Records": "_unit _key_size"},
    "formats.text": {"Text": "", "TextOutput": ""},
    "formats.wholefiles": {"WholeFiles": "_decompress _max_record_size"},
    "jobs.edge_lists": {"EdgeList": "header"},
    "mappers": {
        "Grep": "_invert _count _literal _expression",
        "Lines": "",
        "Words": "",
        "_Expression": "_pattern _ignore_case _as_text _as_bytes",
    },
    "task.broadcast": {"Broadcast": "", "_receive": ""},
    "task.context": {"Counter": "_name", "context": "", "counter": ""},
}
"""Module -> its classes and functions -> the attributes that each class gave its instances."""
_HOMES = {name: module for module, names in _RELEASED.items() for name in names}


def identity(program: Program, split_size: int, side_files: Mapping[str, str] | Iterable[str]) -> Identity:
    """`side_files` gives their absolute paths, in the order of the option."""
    paths = side_files.values() if isinstance(side_files, Mapping) else side_files
    layout = _digest((program.output, program.reducers, split_size))
    return Identity(_code_digest(program, paths), _input_digest(each.input for each in program.sources), layout)


def round_digest(program: Program) -> str:
    """Of a pipeline's round. A source with `_identity()` is an earlier round, which stood as its number."""
    inputs = [each.input for each in program.sources]
    inputs = [Items([input._identity()]) if hasattr(input, "_identity") else input for input in inputs]
    return _digest((_code_digest(program, ()), _input_digest(inputs)))


def _code_digest(program: Program, side_files: Iterable[str]) -> str:
    mappers = [(each.mapper, each.batched) for each in program.sources]
    roles = program.reducer, program.combiner, program.partitioner, program.total_order, program.sort_values
    newer = [program.batch_reducer] if program.batch_reducer is not None else []
    return _digest((mappers, (*roles, *newer), list(_stamps(side_files))))


def _input_digest(inputs: Iterable[Any]) -> str:
    parts: list[Any] = []
    for input in inputs:
        if isinstance(input, FileInput):
            state = _as_released(type(input), input.__getstate__())
            state = {name: value for name, value in state.items() if name not in ("_filesystem", "_patterns")}
            with suppress(InputError):
                files = (f"FileInfo(path={f.path!a}, size={f.size}, modified={f.modified})" for f in input._list())
                parts.append((type(input), state, xxh3_128_digest(f"[{', '.join(files)}]".encode())))
        else:
            parts.append((input, list(input.splits(_SPLIT_SIZE))))
    return _digest(parts)


def _attributes(kind: type) -> set[str]:
    """Empty unless the class, or one of its bases, is one of fastmr's that was released."""
    names = [base.__qualname__ for base in kind.__mro__ if is_fastmrs(base) and base.__qualname__ in _HOMES]
    return {attribute for name in names for attribute in _RELEASED[_HOMES[name]][name].split(" ")}


def _as_released(kind: type, state: dict[str, Any]) -> dict[str, Any]:
    """Without the newer attributes that are unset or at their default. One that is set makes this another job."""
    if not is_fastmrs(kind) or kind.__qualname__ not in _HOMES:
        return state
    known, given = _attributes(kind), settings(kind, state)
    return {name: value for name, value in state.items() if name in known or (name in given and value)}


def _receive() -> None:
    """Stands for the function that rebuilt a `Broadcast`."""


def _home(value: Any) -> ModuleType | None:
    if is_fastmrs(value) and value.__qualname__ in _HOMES:
        return _released_module(f"fastmr.{_HOMES[value.__qualname__]}")
    return sys.modules.get(value.__module__ or "")


@cache
def _released_module(name: str) -> ModuleType:
    return ModuleType(name)


def _digest(value: object) -> str:
    for exotic in (False, True):
        state = xxh3_128()
        with suppress(Exception):
            _Describer(SimpleNamespace(write=state.update), exotic).dump(value)
            return state.hexdigest()
    return os.urandom(16).hex()


class _Describer(pickle.Pickler):
    """Pickles data as it is, and code as a description of what it does."""

    def __init__(self, sink: Any, exotic: bool) -> None:
        if exotic:  # Closures, properties and the like.
            self.dispatch_table = cloudpickle.Pickler.dispatch_table
        super().__init__(sink, 5)
        self._seen: dict[int, tuple[int, object]] = {}

    def reducer_override(self, value: Any) -> Any:
        """An object of fastmr's, without what its class has gained since."""
        kind = type(value)
        if kind is Broadcast:
            data = cloudpickle.dumps(value.value, 5)
            return _receive, (xxh3_128_digest(data), data)
        if isinstance(value, type | FunctionType) or not _attributes(kind):
            return NotImplemented
        maker, arguments, *rest = value.__reduce_ex__(5)
        if isinstance(value, tuple):
            kept = _as_released(kind, value._asdict())  # type: ignore[attr-defined]
            if kind.__qualname__ == "Conversion":  # Its types were all pyarrow's.
                from fastmr.formats.arrow import arrow_types

                kept["types"] = arrow_types(kept["types"])
            return maker, (kind, *kept.values())
        state = _as_released(kind, rest[0]) if rest and type(rest[0]) is dict else None
        return (maker, arguments, state or None) if state is not None else NotImplemented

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
        home = _home(value)
        if home and _is_imported(home) and "<" not in value.__qualname__:
            return value.__qualname__, home
        if isinstance(value, type):
            members = [(name, member) for name, member in vars(value).items() if name not in _BOOKKEEPING]
            # Python adds empty annotations to a class when they are first asked for, as packing it has done.
            members = [(name, member) for name, member in members if name != "__annotations__" or member]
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
    return is_own(path)


def _is_imported(module: ModuleType) -> bool:
    """Whether workers import the module, rather than get its functions by value."""
    return module.__name__ not in ("__main__", *cloudpickle.list_registry_pickle_by_value())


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
