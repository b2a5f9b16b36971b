"""What one pass over a map, sample or reduce task has in common: its settings, context, outputs and books."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import proxy

from fastmr._native.guard import Guard
from fastmr._native.heavy import HeavyKeys
from fastmr._native.streams import Sink, emit
from fastmr.spec import AttemptEnv, Done, HeavyKey, Program, Task
from fastmr.task.context import Context, context
from fastmr.task.merging import Merges
from fastmr.task.outputs import Outputs
from fastmr.task.skipping import Location, Skipper

MERGE_SHARE = 8  # one part in this many of a slot's memory is for merging; the arena has the rest


class Work:
    """A subclass defines `run`, and the ways to look at it, which any thread may call while it runs."""

    def __init__(
        self, program: Program, dumps: Callable[[Any], bytes], task: Task, env: AttemptEnv, skipper: Skipper
    ) -> None:
        self.program = program
        self.dumps = dumps
        self.task = task
        self.env = env
        self.skipper = skipper
        self.outputs = Outputs(task, env, skipping=skipper.limit > 0)
        self.context = Context(task, env, self.outputs.side)
        self.context._skipped = skipper.skipped
        self.context._side_files, self.context._timeout = program.side_files, program.task_timeout
        self.merges = Merges(env.folder, max(1, env.memory // MERGE_SHARE), program.fan_in)
        self.heavy = HeavyKeys(program.sort_values)
        self.guard = Guard(env.cell, skipper.known, partial(Work._on_error, proxy(self)))
        """It refers to this object weakly, so that the functions' state is freed as soon as the attempt is."""
        self.sink = Sink()
        self.seconds: dict[str, float] = {}
        self.main_activity = "user"
        """What the time that is not in `seconds` went to."""
        self.place = ""
        """The record or key that the pass failed at."""

    def run(self) -> Done:
        raise NotImplementedError

    def fraction(self) -> float:
        raise NotImplementedError

    def counters(self) -> dict[str, int]:
        """The built-in ones."""
        raise NotImplementedError

    def slow_keys(self) -> list[HeavyKey]:
        return []

    def locate(self, key: Any, value: Any) -> Location:
        raise NotImplementedError

    def _on_error(self, key: Any, value: Any, error: BaseException | None) -> None:
        self.bad_record(self.guard.ordinal, key, value, error)

    def bad_record(self, ordinal: int, key: Any, value: Any, error: BaseException | None) -> None:
        """Skip the record, or raise its error again. `error` is None for a record that is known to be bad."""
        if error is not None and self.sink.broken:
            raise error
        found = self.locate(key, value)
        if error is not None and not self.skipper.may_skip(error):
            self.place = found.place
            raise error
        self.skipper.skip(ordinal, found, error)


@contextmanager
def in_use(function: Any, sink: Sink) -> Iterator[None]:
    """Call an object's `setup` before the block, and emit what its `teardown` gives after it.

    After a failure `teardown` still runs, to release what `setup` took. Its pairs and errors are then dropped.
    """
    if hasattr(function, "_attach"):  # It gives its pairs to the sink itself.
        function._attach(sink)
    if hasattr(function, "setup"):
        function.setup()
    try:
        yield
    except BaseException:
        context().failed = True
        if hasattr(function, "teardown"):
            with suppress(Exception):
                deque(function.teardown() or (), maxlen=0)
        raise
    if hasattr(function, "teardown"):
        emit(function.teardown(), sink)
