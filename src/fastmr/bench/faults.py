"""Faults for the paper's experiments. They strike from inside a task, so they work on any kind of host.

Only a task's first attempt is struck. The engine is told nothing: it sees a slow task or a dead process.
"""

import io
import os
import signal
import time
from collections.abc import Collection, Iterable, Iterator
from typing import IO, Any, cast

import fastmr
from fastmr.formats.base import Pair, Writer
from fastmr.formats.files import Paths

_SAMPLED = "sampled"


def _struck(phase: str, tasks: Collection[int]) -> bool:
    context = fastmr.context()
    return context.attempt == 0 and context.phase == phase and context.task in tasks


class DeadlyRecords(fastmr.Records):
    """Records that kill the process of each of the map `tasks`, and with `whole_host` its agent too."""

    def __init__(self, paths: Paths, tasks: Collection[int], whole_host: bool) -> None:
        super().__init__(paths)
        self._tasks, self._whole_host = tasks, whole_host

    def read(self, split: fastmr.Split) -> Iterable[Pair]:
        if split.detail != _SAMPLED and _struck("map", self._tasks):
            if self._whole_host:
                os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().read(split)

    def _windows(self, split: fastmr.Split, windows: Any) -> Iterator[fastmr.Split]:
        """Marked, because a task that only samples looks like a map from inside."""
        return (window._replace(detail=_SAMPLED) for window in super()._windows(split, windows))


class SlowDiskOutput(fastmr.RawOutput):
    """Raw records, which the reduce `tasks` write at only `rate` bytes a second."""

    def __init__(self, tasks: Collection[int], rate: float) -> None:
        super().__init__(b"")
        self._tasks, self._rate = tasks, rate

    def open(self, stream: IO[bytes]) -> Writer:
        if _struck("reduce", self._tasks):
            stream = cast(IO[bytes], _Throttled(stream, self._rate))
        return super().open(stream)


class _Throttled(io.RawIOBase):
    def __init__(self, stream: IO[bytes], rate: float) -> None:
        self._stream, self._rate = stream, rate

    def write(self, data: Any) -> int:
        time.sleep(len(data) / self._rate)
        return self._stream.write(data)
