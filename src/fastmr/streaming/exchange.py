"""The two ways to pass a task's data through a program: pulled from blocks, or pushed by one of the engine's loops."""

import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack
from typing import IO, Any, NamedTuple, cast

from fastmr._native.piping import Cutter
from fastmr._native.streams import Sink, StreamSink
from fastmr.streaming.child import Child, Launch
from fastmr.task.context import context

Pour = Callable[[Sink], None]
"""Gives all of a task's pairs to a sink."""


class Exchange(NamedTuple):
    launch: Launch
    files: Mapping[str, str] | None
    """Name -> path, of what the program finds in a working folder of its own. With None it runs in the task's."""

    def pull(self, blocks: Iterable[bytes | memoryview]) -> Generator[memoryview, None, None]:
        """The blocks that the program writes when it is given these."""
        with ExitStack() as stack:
            child = self._start(stack)
            for block in blocks:
                yield from child.send(block)
            yield from child.finish()

    def push(self, pour: Pour, writer: Callable[[IO[bytes]], StreamSink], cutter: Cutter) -> None:
        """`writer` makes lines of the pairs. If there are none, the program is not started."""
        with ExitStack() as stack:
            stdin = _Stdin(lambda: self._start(stack), cutter)
            pour(lines := writer(cast(IO[bytes], stdin)))
            lines.close()
            stdin.close()

    def _start(self, stack: ExitStack) -> Child:
        if self.files is None:
            return stack.enter_context(Child(self.launch, None))
        home = tempfile.mkdtemp(prefix="program-", dir=context().scratch)
        stack.callback(shutil.rmtree, home, ignore_errors=True)
        os.mkdir(folder := os.path.join(home, "work"))
        os.mkdir(temporary := os.path.join(home, "tmp"))
        for name, path in self.files.items():
            os.symlink(path, os.path.join(folder, name))
        environment = {"PWD": folder, "TMPDIR": temporary, **self.launch.environment}
        return stack.enter_context(Child(self.launch._replace(environment=environment), folder))


class _Stdin:
    def __init__(self, start: Callable[[], Child], cutter: Cutter) -> None:
        self._start, self._cutter = start, cutter
        self._child: Child | None = None

    def write(self, data: Any) -> None:
        self._child = self._child or self._start()
        for block in self._child.send(data):
            self._cutter.cut(block)

    def close(self) -> None:
        for block in self._child.finish() if self._child else ():
            self._cutter.cut(block)
