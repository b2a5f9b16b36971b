"""What user code can reach from inside a task: counters and the context."""

import io
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from operator import index
from types import SimpleNamespace
from typing import Any, cast

from fastmr.errors import UsageError
from fastmr.spec import AttemptEnv, Skipped, Task

BUILT_IN_COUNTERS = frozenset(
    f"{group}.{name}"
    for group, names in {
        "map": "input_records input_bytes output_records output_bytes local_tasks remote_tasks",
        "shuffle": "records bytes",
        "spill": "files bytes",
        "reduce": "input_keys input_records input_bytes",
        "output": "records bytes",
        "skipped": "records",
    }.items()
    for name in names.split()
)
_STATUS_TEXT = 200


class Context:
    """Where the calling code runs."""

    def __init__(self, task: Task, env: AttemptEnv, side_output: Callable[[str, Any], Any]) -> None:
        self.path: str | None = None
        """The input file being mapped; None in a reducer."""
        self.phase = "reduce" if task.kind == "reduce" else "map"
        self.task = task.index
        """The task's number in its phase."""
        self.tasks = task.of
        """How many tasks that phase has."""
        self.attempt = task.attempt
        """0 for a task's first attempt."""
        self.host = env.host
        self.scratch = env.folder
        """A folder for temporary files, removed after the task."""
        self.seed = 0
        """64 bits that differ from task to task, and are the same on a retry."""
        self.failed = False
        """True in a `teardown` that is called because the attempt has failed."""
        self._task = task
        self._skipped: list[Skipped] = []
        self._has_side_output = False
        self._shipped = env.shipped
        self._side_files: list[str] = []
        self._timeout = float("inf")
        self._side_output = side_output
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._status, self._status_changes = "", 0

    def _set_status(self, text: str) -> None:
        """Show a short text with this attempt. Each call, from any thread, counts as a sign of life."""
        self._status = text[:_STATUS_TEXT].encode("utf-8", "backslashreplace").decode()
        self._status_changes += 1

    def file(self, name: str) -> str:
        """The path, on this host, of a file that was sent with `files=`."""
        return self._shipped(name)

    def side_output(self, name: str, format: Any = None) -> Any:
        """A binary file that appears in the output's `_side` folder only if this attempt commits.

        With a `format`, which is what `output_format` takes, it has `write(key, value)` instead.
        """
        self._has_side_output = True
        return self._side_output(name, format)


# Each inline job has its own thread. A thread that user code starts has no value here, and finds `_running`.
_current: ContextVar[Context | None] = ContextVar("fastmr_context", default=None)
_running: list[Context] = []


@contextmanager
def entered(context: Context) -> Iterator[None]:
    token = _current.set(context)
    _running.append(context)
    try:
        yield
    finally:
        _running.remove(context)
        _current.reset(token)


@cache
def _outside_a_task() -> Context:
    import atexit
    import shutil
    import tempfile

    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(prefix="fastmr-context-"), ignore_errors=True)
    env = SimpleNamespace(host="localhost", folder=folder, shipped=os.path.abspath)
    sides: dict[str, Any] = {}

    def side_output(name: str, format: Any) -> Any:
        return sides.setdefault(name, _Kept() if format is None else _KeptPairs())

    return Context(Task(kind="map", index=0), cast(AttemptEnv, env), side_output)


class _Kept(io.BytesIO):
    """A side output that a test can read after the mapper has closed it."""

    def close(self) -> None:
        pass


class _KeptPairs(list[tuple[Any, Any]], AbstractContextManager["_KeptPairs"]):
    """The same for one with a format: the list of its pairs."""

    def write(self, key: Any, value: Any) -> None:
        self.append((key, value))

    def close(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass


def context() -> Context:
    """The running task's input path, numbers, host, seed, side files and side outputs.

    Outside a task, as when a test calls a mapper, it stands for map task 0, and its attributes may be set.
    """
    if not _running:
        return _outside_a_task()
    return _current.get() or _running[-1]


class Counter:
    """A named total. Only the attempts that commit count, so it is exact under retries and backups."""

    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or name in BUILT_IN_COUNTERS:
            raise UsageError(f"A counter's name must be a str, and not one of the built-in ones, as {name!r} is.")
        self._name = name if name.isascii() else name.encode("utf-8", "backslashreplace").decode()

    def add(self, n: int = 1) -> None:
        """Add a whole number. Outside a task, as when a test calls a mapper, this does nothing."""
        if _running:
            n = index(n)
            (_current.get() or _running[-1])._counts[self._name] += n


def counter(name: str) -> Counter:
    """The counter with this name. Its total is in `Result.counters`."""
    return Counter(name)
