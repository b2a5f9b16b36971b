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
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from fastmr._native import pairs
from fastmr.code import broadcast, bundle, definitions, modules, publishing, variables
from fastmr.code.packing import Contents
from fastmr.code.values import ValuePickler
from fastmr.formats.divided import Divided
from fastmr.formats.pairs import PairsOutput
from fastmr.spec import Program

MAX_IDLE_BYTES = 256 << 20
MAX_IDLE_BLOBS = 64
"""The blobs that a slot keeps although the round does not use them: their pickled size, and their number."""

_GARBAGE_BYTES = 8 << 20
_WORK_PER_COLLECTION = 50
_CHILD = "from fastmr.code.loading import LoadedProgram\nglobals().update(LoadedProgram({!a}, {!a}).for_child())"
"""The main module of a process that a task spawns. It has the script's definitions for as long as it lives."""


class _Run:
    """What a slot keeps from round to round."""

    def __init__(self, folder: str) -> None:
        self.caches: OrderedDict[bytes, Any] = OrderedDict()
        self.folder = folder
        self._blobs: OrderedDict[str, tuple[Any, int]] = OrderedDict()
        self._unpickled = 0
        self._next_collection = perf_counter() + 0.25

    def blob(self, name: str, load: Callable[[bytes], Any]) -> Any:
        if name not in self._blobs:
            data = modules.read(os.path.join(self.folder, name))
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
        self.seed = contents.seed
        """Of the round. Each task's follows from it."""
        self._program = program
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
            program, defined = self._unpickle(scope)
            named = publishing.by_name(defined)
            stack.enter_context(publishing.published(named))
            if named and self._contents.has_children:
                stack.enter_context(publishing.main_file(_CHILD.format(self._program, self._run.folder)))
            stored = self._dumps(scope, stored=True)
            stack.callback(pairs.pickler.reset, pairs.pickler.set(stored))
            format = program.output.output if isinstance(program.output, Divided) else program.output
            # With no reducer, values pass from the maps into stored pairs as they are.
            passed_on = program.reducer is None and isinstance(format, PairsOutput)
            yield program, stored if passed_on else self._dumps(scope, stored=False)

    def _dumps(self, scope: definitions.Scope, *, stored: bool) -> Callable[[Any], bytes]:
        """Most tasks pickle no value, so the pickler is made for the first."""
        pickler = None

        def dumps(value: Any) -> bytes:
            nonlocal pickler
            pickler = pickler or ValuePickler(scope, self._class_pickles, stored=stored)
            return pickler.dumps(value)

        return dumps

    def for_child(self) -> dict[str, Any]:
        """Load a copy for good, and give the names that belong in `__main__`."""
        definitions.scope.set(scope := definitions.Scope(self._run.caches))
        named = publishing.by_name(self._unpickle(scope)[1])
        for (module, name), definition in named.items():
            setattr(sys.modules.setdefault(module, ModuleType(module)), name, definition)
        return {name: definition for (module, name), definition in named.items() if module == "__main__"}

    def _unpickle(self, scope: definitions.Scope) -> tuple[Program, list[Any]]:
        variables.apply_interpreter_settings(self._contents.interpreter)
        unpickler = _ProgramUnpickler(self._contents.pickle, self._shared())
        scope.filled.clear()  # The program's copy of a class has the last word.
        program, defined = unpickler.load(), unpickler.load()
        self._has_cycles = bool(defined)
        scope.in_program = {each: definitions.shape_of(each) for each in defined if isinstance(each, type)}
        return program, defined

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
