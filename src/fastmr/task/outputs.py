"""The files that an attempt writes into the job's output: its part, and side outputs."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import IO, Any, cast

from fastmr._native.streams import CallingSink, Sink
from fastmr.errors import UsageError
from fastmr.formats.base import Output
from fastmr.formats.compression import CompressingWriter
from fastmr.task.failures import OutputError
from fastmr.task.spec import Task, Workplace


class _OutputFile(io.RawIOBase):
    """Counts bytes and time. `close` leaves the file open, so that only `finish` completes it."""

    def __init__(self, workplace: Workplace, name: str) -> None:
        self.name = name
        self.size = 0
        self.seconds = 0.0
        self._stream: IO[bytes] | None = None
        self._failure: OutputError | None = None
        with self._watched():
            self._stream = workplace.create(name)

    @contextmanager
    def _watched(self) -> Iterator[None]:
        """A failure stays, so that user code which swallows it cannot commit a file with a gap."""
        if self._failure is not None:
            raise self._failure
        started = perf_counter()
        try:
            yield
        except OSError as error:
            path = error.filename or getattr(self._stream, "name", self.name)
            self._failure = OutputError(error.errno, error.strerror or str(error), path)
            raise self._failure from None
        self.seconds += perf_counter() - started

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: Any, /) -> int:
        assert self._stream is not None
        with self._watched():
            self._stream.write(data)
        size = memoryview(data).nbytes
        self.size += size
        return size

    def close(self) -> None:
        pass

    def finish(self) -> None:
        assert self._stream is not None
        with self._watched():
            self._stream.close()

    def abandon(self) -> None:
        assert self._stream is not None
        with suppress(OSError):
            self._stream.close()


class Outputs:
    def __init__(self, task: Task, workplace: Workplace) -> None:
        self._task = task
        self._workplace = workplace
        self._files: list[_OutputFile] = []
        self._sides: dict[str, tuple[_OutputFile, io.BufferedWriter[Any]]] = {}
        self._part: _OutputFile | None = None

    @contextmanager
    def part(self, output: Output) -> Iterator[Sink]:
        """Where the task's pairs go."""
        self._part = _OutputFile(self._workplace, f"part-{self._task.index:05}{output.suffix}")
        self._files.insert(0, self._part)
        writer = output.open(cast(IO[bytes], self._part))
        sink = writer.sink if isinstance(writer, CompressingWriter) else writer
        yield sink if isinstance(sink, Sink) else CallingSink(writer.write)
        writer.close()

    def side(self, name: str) -> IO[bytes]:
        """The same stream for the same name. If user code has closed it, a new one that appends."""
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]{0,199}", name):
            raise UsageError(f"A side output's name may have letters, digits, spaces and . _ - only, unlike {name!r}.")
        if self._task.kind == "sample":
            return io.BytesIO()
        if name in self._sides:
            file, stream = self._sides[name]
            if not stream.closed:
                return stream
        else:
            file = _OutputFile(self._workplace, f"_side/{name}-{self._task.kind}-{self._task.index:05}")
            self._files.append(file)
        self._sides[name] = file, _SideStream(file)
        return self._sides[name][1]

    def finish(self) -> list[str]:
        """Complete every file, and give their names."""
        for _, stream in self._sides.values():
            stream.close()
        for file in self._files:
            file.finish()
        return [file.name for file in self._files]

    def abandon(self) -> None:
        for _, stream in self._sides.values():
            with suppress(OSError):
                stream.close()
        for file in self._files:
            file.abandon()

    @property
    def part_size(self) -> int:
        return 0 if self._part is None else self._part.size

    @property
    def seconds(self) -> float:
        return sum(file.seconds for file in self._files)


class _SideStream(io.BufferedWriter):
    """Closes itself and not the file under it."""

    _closed = False

    @property
    def closed(self) -> bool:
        return self._closed

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self.flush()
