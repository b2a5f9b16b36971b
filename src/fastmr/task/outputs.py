"""The files that an attempt writes into the job's output: its part or parts, and side outputs."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import perf_counter
from typing import IO, Any, cast

from fastmr._native.streams import Sink
from fastmr.errors import UsageError
from fastmr.formats.base import Output, Writer
from fastmr.formats.compression import sink_of
from fastmr.formats.divided import Divided
from fastmr.formats.resolve import as_output
from fastmr.spec import AttemptEnv, Task
from fastmr.task.failures import OutputError


class _OutputFile(io.RawIOBase):
    """Counts bytes and time. `close` leaves the file open, so that only `finish` completes it."""

    def __init__(self, env: AttemptEnv, name: str) -> None:
        self.name = name
        self.size = 0
        self.seconds = 0.0
        self._stream: IO[bytes] | None = None
        self._failure: OutputError | None = None
        with self._watched():
            self._stream = env.create(name)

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
        if self._stream is None:
            raise ValueError(f"{self.name} is closed")
        with self._watched():
            self._stream.write(data)
        size = memoryview(data).nbytes
        self.size += size
        return size

    def close(self) -> None:
        pass

    def finish(self) -> None:
        with self._watched():
            if self._stream is not None:
                self._stream.close()
        self._stream = None

    def abandon(self) -> None:
        with suppress(OSError):
            if self._stream is not None:
                self._stream.close()


class Outputs:
    def __init__(self, task: Task, env: AttemptEnv, *, skipping: bool = False) -> None:
        self._skipping = skipping
        self._task = task
        self._env = env
        self._parts: list[_OutputFile] = []
        self._earlier_size = 0
        """Of the parts before the last, which are complete."""
        self._side_files: list[_OutputFile] = []
        self._side_writers: dict[str, SideWriter] = {}
        self._sides: dict[str, tuple[_OutputFile, io.BufferedWriter[Any]]] = {}

    @contextmanager
    def part(self, output: Output) -> Iterator[Sink]:
        """Where the task's pairs go."""
        stem = f"part-{self._task.index:05}"
        if isinstance(output, Divided):
            from fastmr.task.dividing import divided_part

            with divided_part(output, stem, self._begin_part, skipping=self._skipping) as sink:
                yield sink
        else:
            writer = output.open(self._begin_part(stem + output.suffix))
            sink = sink_of(writer)
            yield sink
            writer.close()
            if not sink.records and not getattr(output, "_keeps_empty_parts", True):
                self._parts.pop().finish()

    def _begin_part(self, name: str) -> IO[bytes]:
        if self._parts:
            self._parts[-1].finish()
        self._earlier_size = self.part_size
        self._parts.append(_OutputFile(self._env, name))
        return cast(IO[bytes], self._parts[-1])

    def side(self, name: str, format: Any = None) -> Any:
        """The same stream or writer for the same name. If user code has closed a stream, a new one that appends."""
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w .-]{0,199}", name):
            raise UsageError(f"A side output's name may have letters, digits, spaces and . _ - only, unlike {name!r}.")
        if format is not None and name not in self._sides:
            return self._side_writer(name, format)
        if format is not None or name in self._side_writers:
            raise UsageError(f"The side output {name!r} is used both with a format and without one.")
        if self._task.kind == "sample":
            return io.BytesIO()
        if name in self._sides:
            file, stream = self._sides[name]
            if not stream.closed:
                return stream
        else:
            file = self._side_file(name, "")
        self._sides[name] = file, _SideStream(file)
        return self._sides[name][1]

    def _side_writer(self, name: str, format: Any) -> "SideWriter":
        side = self._side_writers.get(name)
        if side is not None and side.format == format:
            return side
        output = as_output(format)
        if side is None:
            file = io.BytesIO() if self._task.kind == "sample" else self._side_file(name, output.suffix)
            side = self._side_writers[name] = SideWriter(format, output.suffix, output.open(cast(IO[bytes], file)))
        elif side.suffix != output.suffix:
            raise UsageError(f"The side output {name!r} is used with two formats.")
        return side

    def _side_file(self, name: str, suffix: str) -> _OutputFile:
        task = self._task
        self._side_files.append(_OutputFile(self._env, f"_side/{name}-{task.kind}-{task.index:05}{suffix}"))
        return self._side_files[-1]

    def finish(self) -> list[str]:
        """Complete every file, and give their names."""
        for _, stream in self._sides.values():
            stream.close()
        for side in self._side_writers.values():
            side.writer.close()
        for file in self._parts + self._side_files:
            file.finish()
        return [file.name for file in self._parts + self._side_files]

    def abandon(self) -> None:
        for _, stream in self._sides.values():
            with suppress(OSError):
                stream.close()
        for file in self._parts + self._side_files:
            file.abandon()

    @property
    def part_size(self) -> int:
        return self._earlier_size + self._parts[-1].size if self._parts else 0

    @property
    def seconds(self) -> float:
        return sum(file.seconds for file in self._parts + self._side_files)


class SideWriter:
    """A side output with a format. The engine completes it when the task ends, so closing it does nothing."""

    def __init__(self, format: Any, suffix: str, writer: Writer) -> None:
        self.format, self.suffix, self.writer = format, suffix, writer
        self.write = writer.write

    def close(self) -> None:
        pass

    def __enter__(self) -> "SideWriter":
        return self

    def __exit__(self, *_: object) -> None:
        pass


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
