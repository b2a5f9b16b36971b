"""Keeps a task from the one before it: each gets its own random streams, and what it sets in the process is undone.

It is the same in a slot and inline, where the process is the driver's.
"""

import gc
import locale
import os
import random
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_NUMPY = "numpy.random"


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(OSError):  # The folder has been removed.
            stack.callback(_return_to, os.getcwd())
        stack.callback(_restore_environment, os.environ._data.copy())  # type: ignore[attr-defined]
        stack.callback(locale.setlocale, locale.LC_ALL, locale.setlocale(locale.LC_ALL))
        stack.callback(gc.enable if gc.isenabled() else gc.disable)
        for name in "stdin", "stdout", "stderr":
            stack.callback(setattr, sys, name, getattr(sys, name))
        stack.enter_context(_undone_unless_imported())
        stack.enter_context(_seeded(seed))
        yield


def _return_to(folder: str) -> None:
    with suppress(OSError):
        os.chdir(folder)


def _restore_environment(before: dict[bytes, bytes]) -> None:
    if os.environ._data != before:  # type: ignore[attr-defined]
        for name in os.environb.keys() - before.keys():
            del os.environb[name]
        os.environb.update(before)
        time.tzset()


@contextmanager
def _undone_unless_imported() -> Iterator[None]:
    """Packages change these as they are imported, and rely on it later. An import is not run again."""
    path, filters, limit, count = list(sys.path), list(warnings.filters), sys.getrecursionlimit(), len(sys.modules)
    try:
        yield
    finally:
        packages = {name.partition(".")[0] for name in list(sys.modules)[count:]} if len(sys.modules) > count else set()
        if packages - {"fastmr"} <= sys.stdlib_module_names:
            sys.path[:] = path
            sys.setrecursionlimit(limit)
            if warnings.filters != filters:
                warnings.resetwarnings()
                warnings.filters[:] = filters  # type: ignore[index]


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if numpy := sys.modules.get(_NUMPY):
            stack.callback(numpy.set_state, numpy.get_state(legacy=False))
            _seed_numpy(numpy, seed)
        else:
            sys.meta_path.insert(0, finder := _SeedOnImport(seed))
            stack.callback(finder.remove)
        yield


def _seed_numpy(module: Any, seed: int) -> None:
    # The last word sets this stream apart from that of `random`, which is the same algorithm.
    module.seed([seed & 0xFFFFFFFF, seed >> 32, 1])


class _SeedOnImport:
    """NumPy makes its global generator when that is first used, which may be in the middle of a task."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _NUMPY else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_seed(module: ModuleType) -> None:
                execute(module)
                _seed_numpy(module, self._seed)

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec

    def remove(self) -> None:
        sys.meta_path.remove(self)
        if numpy := sys.modules.get(_NUMPY):  # The driver's numbers must not follow from an inline task's.
            numpy.seed()
