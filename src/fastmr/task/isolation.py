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
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_NUMPY = "numpy.random"


@contextmanager
def isolated(seed: int) -> Iterator[None]:
    folder = ""
    with suppress(OSError):  # It has been removed.
        folder = os.getcwd()
    environment = os.environ._data.copy()  # type: ignore[attr-defined]
    language, collects, streams = locale.setlocale(locale.LC_ALL), gc.isenabled(), (sys.stdin, sys.stdout, sys.stderr)
    try:
        with _undone_unless_imported(), _seeded(seed):
            yield
    finally:
        sys.stdin, sys.stdout, sys.stderr = streams
        (gc.enable if collects else gc.disable)()
        _restore_environment(environment)
        with suppress(OSError):
            os.chdir(folder)
        locale.setlocale(locale.LC_ALL, language)


@contextmanager
def random_streams_kept() -> Iterator[None]:
    """For a task that runs in the driver's process. In a slot, nothing but the next task draws from them."""
    state, numpy = random.getstate(), sys.modules.get(_NUMPY)
    numpy_state = numpy and numpy.get_state(legacy=False)
    try:
        yield
    finally:
        random.setstate(state)
        if numpy:
            numpy.set_state(numpy_state)
        elif imported := sys.modules.get(_NUMPY):  # The driver's numbers must not follow from the task's.
            imported.seed()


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
    random.seed(seed)
    if numpy := sys.modules.get(_NUMPY):
        _seed_numpy(numpy, seed)
        yield
        return
    sys.meta_path.insert(0, finder := _SeedOnImport(seed))
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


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
