"""Unpickles a round's program in a slot: a fresh copy for each task, around the parts that tasks share.

They share each `Broadcast`, the results of cached functions, and the large tables that no task has changed. Those last
for the run, which the folder of blobs stands for.
"""

import gc
import io
import os
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from time import perf_counter
from typing import Any
from weakref import WeakKeyDictionary

from fastmr._native import pairs
from fastmr.code import broadcast, bundle, definitions, modules, variables
from fastmr.code.packing import Contents
from fastmr.code.values import ValuePickler
from fastmr.task.spec import Program

MAX_IDLE_BYTES = 256 << 20
MAX_IDLE_BLOBS = 64
"""The blobs that a slot keeps although the round does not use them: their pickled size, and their number."""

_GARBAGE_BYTES = 8 << 20
_WORK_PER_COLLECTION = 50


class _Run:
    """What a slot keeps from round to round."""

    def __init__(self, folder: str) -> None:
        self.caches: OrderedDict[bytes, Any] = OrderedDict()
        self._folder = folder
        self._blobs: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._unpickled = 0
        self._next_collection = perf_counter() + 0.25

    def blob(self, name: str, load: Callable[[bytes], Any]) -> Any:
        if name not in self._blobs:
            data = modules.read(os.path.join(self._folder, name))
            self._blobs[name] = load(data), len(data)
        self._blobs.move_to_end(name)
        return self._blobs[name][0]

    def drop(self, name: str) -> None:
        self._blobs.pop(name, None)

    def trim(self, used: set[str | None]) -> None:
        idle = {name: size for name, (_, size) in self._blobs.items() if name not in used}
        while len(idle) > MAX_IDLE_BLOBS or sum(idle.values()) > MAX_IDLE_BYTES:
            del idle[oldest := next(iter(idle))]
            self.drop(oldest)

    def collect_garbage(self, unpickled: int) -> None:
        """A function and its globals refer to each other, and Python seldom looks for such cycles among old objects."""
        self._unpickled += unpickled
        if (started := perf_counter()) >= self._next_collection or self._unpickled >= _GARBAGE_BYTES:
            gc.collect()
            self._unpickled = 0
            self._next_collection = perf_counter() + _WORK_PER_COLLECTION * (perf_counter() - started)


_run_of = lru_cache(1)(_Run)


def forget() -> None:
    """Free what this process keeps for the latest run. The driver calls it as a run ends."""
    _run_of.cache_clear()
    bundle.forget()


class LoadedProgram:
    """Making one unpickles nothing of the user's, so what goes wrong with their code goes wrong in an attempt."""

    def __init__(self, program: bytes, blob_folder: str) -> None:
        self._contents = contents = Contents(*pickle.loads(program))
        self._run = _run_of(blob_folder)
        self._run.trim({*contents.broadcasts, contents.tables, contents.variables})
        self._variables = None if contents.driver == (os.uname().nodename, os.getpid()) else contents.variables
        self._has_cycles = False
        self._class_pickles: WeakKeyDictionary[type, bytes | None] = WeakKeyDictionary()

    @contextmanager
    def fresh(self) -> Iterator[tuple[Program, Callable[[Any], bytes]]]:
        """A new copy of the program, and the function that pickles the values of its maps."""
        if self._has_cycles:
            self._run.collect_garbage(len(self._contents.pickle))
        scope = definitions.Scope(self._run.caches)
        with ExitStack() as stack:
            stack.callback(definitions.scope.reset, definitions.scope.set(scope))
            unpickler = _ProgramUnpickler(self._contents.pickle, self._shared())
            scope.filled.clear()  # The program's copy of a class has the last word.
            program, defined = unpickler.load(), unpickler.load()
            self._has_cycles = bool(defined)
            scope.in_program = {each: definitions.shape_of(each) for each in defined if isinstance(each, type)}
            stack.enter_context(_published(defined))
            stored = ValuePickler(scope, self._class_pickles, stored=True)
            stack.callback(pairs.pickler.reset, pairs.pickler.set(stored.dumps))
            yield program, ValuePickler(scope, self._class_pickles, stored=False).dumps

    def _shared(self) -> dict[str | int, Any]:
        contents, run = self._contents, self._run
        if self._variables:
            variables.apply(run.blob(self._variables, pickle.loads))
            self._variables = None
        shared: dict[str | int, Any] = {name: run.blob(name, broadcast.unpickled) for name in contents.broadcasts}
        if contents.tables:
            from fastmr.code.tables import Tables

            def load(data: bytes) -> Tables:
                return Tables(pickle.loads(data))

            if not run.blob(contents.tables, load).unchanged():
                run.drop(contents.tables)
                gc.collect()
            shared.update(enumerate(run.blob(contents.tables, load).values))
        return shared


class _ProgramUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes, shared: dict[str | int, Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._shared = shared

    def persistent_load(self, name: Any) -> Any:
        return self._shared[name]


_hidden: dict[tuple[str, str], list[Any]] = {}
"""For each name that is published: what the module had under it, and then each running task's copy."""
_ABSENT = object()


@contextmanager
def _published(defined: list[Any]) -> Iterator[None]:
    """Put the script's definitions where plain pickle looks for them, as it does for `multiprocessing`."""
    # A decorated function comes before the one that it wraps, and has its name.
    named = {(str(each.__module__), each.__qualname__): each for each in reversed(defined)}
    named = {place: each for place, each in named.items() if place[0].startswith("__") and place[1].isidentifier()}
    for (module, name), each in named.items():
        home = sys.modules.setdefault(module, type(sys)(module))
        _hidden.setdefault((module, name), [vars(home).get(name, _ABSENT)]).append(each)
        setattr(home, name, each)
    try:
        yield
    finally:
        for (module, name), each in named.items():
            stack = _hidden[module, name]
            del stack[max(place for place, other in enumerate(stack) if other is each)]
            setattr(sys.modules[module], name, stack[-1])
            if stack[-1] is _ABSENT:
                delattr(sys.modules[module], name)
            if len(stack) == 1:
                del _hidden[module, name]
