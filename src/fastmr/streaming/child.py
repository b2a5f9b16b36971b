"""One running program: blocks of lines go in, and blocks of lines come out.

One thread serves all its pipes, each only when that would not block. The reading end of its input stays open here too,
so what it leaves unread can be measured, however little that is.
"""

import errno
import fcntl
import os
import select
import shutil
import signal
import sys
import termios
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple, NoReturn, Self

from fastmr.errors import JobError
from fastmr.formats.files import MAX_RECORD_SIZE
from fastmr.streaming.keepers import Keeper
from fastmr.streaming.stderr import Stderr
from fastmr.task.context import context, counter

UNREAD, CUT_OFF = "stream.unread_bytes", "stream.cut_off_processes"
"""Counters: of input that programs left, and of processes that were killed while they could still have written."""

MOST_UNREAD = 128 << 10
"""As much as Hadoop's buffer takes without the task noticing that the program has gone."""
_PIPE_SIZE = 512 << 10
_LITTLE = 32 << 10
_POLL_MILLISECONDS = 100
_IDLE_SECONDS = 2.0
_SHARE_OF_TIMEOUT = 0.9
"""The task reports a silent program itself, with its stderr, just before the engine would kill the task."""


class Launch(NamedTuple):
    """How to start a program, and what to put up with."""

    words: Sequence[str]
    shown: str
    environment: Mapping[str, str] = {}
    checks_status: bool = True
    may_stop_early: bool = False
    early_cure: str = "If that is meant, have it read the rest, as in `head; cat >/dev/null`."
    reporter_prefix: str = "reporter:"


class Child:
    """A context manager, after which nothing that the program started is left. Call `send`, and last `finish`.

    Both give the blocks that the program writes meanwhile, each valid until the next is asked for. The program is
    looked for in `folder`, where it runs, and then on the PATH.
    """

    def __init__(self, launch: Launch, folder: str | None) -> None:
        self._launch, self._folder, self._context = launch, folder, context()
        self._stderr = Stderr(launch.reporter_prefix)
        self._output = _WholeLines()
        self._files: dict[str, None] = {}
        self._poll = select.poll()
        self._open: set[int] = set()
        self._status: int | None = None
        self._kept = self._ended = False
        self._pid = self._unread = self._waiting = 0
        self._silent = self._idle_from = 0.0
        self._left: dict[int, int] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.callback(self._close)
            self._start()
            stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def send(self, block: bytes | memoryview) -> Iterator[memoryview]:
        if self._context.path:
            self._files[self._context.path] = None
        unsent = memoryview(block)
        while unsent and not self._ended:
            written = 0
            with suppress(BlockingIOError):
                written = os.write(self._stdin, unsent)
            unsent = unsent[written:]
            yield from self._serve(written, wanted=select.POLLOUT if unsent else 0, waits=bool(unsent))
        self._unread += len(unsent)
        self._check_unread()

    def finish(self) -> Iterator[memoryview]:
        self._shut(self._stdin)
        while not self._ended:
            yield from self._serve(0, wanted=0, waits=True)
        self._check_unread()
        if self._unread:
            counter(UNREAD).add(self._unread)
            print(f"fastmr: `{self._launch.shown}` left {self._unread:,} bytes of its input unread.", file=sys.stderr)
        if last := self._output.rest():
            yield last

    # Starting and ending.

    def _pipe(self, size: int = 0) -> tuple[int, int]:
        self._open.update(ends := os.pipe())
        with suppress(AttributeError, OSError):  # Only Linux can, and only within the user's allowance.
            if size:
                fcntl.fcntl(ends[0], fcntl.F_SETPIPE_SZ, size)
        return ends

    def _shut(self, *fds: int) -> None:
        for fd in self._open.intersection(fds):
            with suppress(KeyError):
                self._poll.unregister(fd)
            self._open.remove(fd)
            os.close(fd)

    def _start(self) -> None:
        environment = {**os.environ, **self._launch.environment}
        name = self._launch.words[0]
        places = os.pathsep.join([*filter(None, [self._folder]), *os.get_exec_path(environment)])
        path = name if os.sep in name else shutil.which(name, path=places)
        if path is None:
            self._refuse(errno.ENOENT, name)
        (self._input, self._stdin), (self._stdout, stdout) = self._pipe(_PIPE_SIZE), self._pipe(_PIPE_SIZE)
        self._errors, errors = self._pipe()
        for fd in self._stdin, self._stdout, self._errors:
            os.set_blocking(fd, False)
        self._keeper, self._kept = Keeper.take(), True
        self._keeper.start(
            (self._input, stdout, errors), path, self._launch.words, environment, self._folder or os.getcwd()
        )
        self._shut(stdout, errors)
        for fd in self._stdout, self._errors, self._keeper.fileno():
            self._poll.register(fd, select.POLLIN)
        self._pid = self._report()
        if self._pid < 0:
            self._refuse(-self._pid, path)

    def _report(self) -> int:
        if (number := self._keeper.report()) is not None:
            return number
        with suppress(ProcessLookupError):
            if self._pid > 0:
                os.killpg(self._pid, signal.SIGKILL)
        self._fail("lost the process that looks after it")

    def _end_processes(self) -> None:
        if self._kept:
            self._kept = False
            self._keeper.end()
            with suppress(BlockingIOError):
                if self._errors in self._open:
                    self._stderr.take(os.read(self._errors, _PIPE_SIZE))
            self._stderr.close()

    def _close(self) -> None:
        try:
            self._end_processes()
        finally:
            self._shut(*self._open)

    # Running.

    def _serve(self, moved: int, *, wanted: int, waits: bool) -> Iterator[memoryview]:
        """Read what has come, after waiting for that or for the `wanted` state of the input."""
        if self._stdin in self._open:
            self._poll.register(self._stdin, wanted)
        started = time.monotonic()
        ready = dict(self._poll.poll(_POLL_MILLISECONDS if waits else 0))
        waited = time.monotonic() - started
        if self._errors in ready:
            self._stderr.take(said := os.read(self._errors, _PIPE_SIZE))
            moved += len(said)
            if not said:
                self._shut(self._errors)
        if self._stdout in ready:
            moved += (size := self._output.read(self._stdout))
            if not size:
                self._shut(self._stdout)
            elif block := self._output.take():
                yield block
            elif self._output.size > MAX_RECORD_SIZE:
                self._fail(f"wrote a line of more than {MAX_RECORD_SIZE >> 20} MB")
        if self._keeper.fileno() in ready:
            self._status, self._silent = self._report(), 0.0
            self._poll.unregister(self._keeper.fileno())
            if self._status and self._launch.checks_status:
                self._fail(self._ending())
        if moved or self._waiting != (waiting := self._in_pipe()):
            self._silent, self._waiting = 0.0, 0 if moved else waiting
            self._context._set_status(self._context._status)
        else:
            self._silent += waited
        if self._status is not None and (self._stdout not in self._open or self._cut_off_idlers()):
            self._end_processes()
            self._ended, self._unread = True, self._in_pipe()
        elif self._silent > _SHARE_OF_TIMEOUT * self._context._timeout:
            cure = "If it can take that long, have it write to stderr now and then, or raise the task timeout."
            self._fail(f"was killed, having read and written nothing for {self._silent:.1f} s", cure)
        elif waits and 0 < moved < _LITTLE:
            time.sleep(0.0005)  # Most programs write 4 KB at a time, and waking for each would cost more than they do.

    def _in_pipe(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._input, termios.FIONREAD, bytes(4)), sys.byteorder)

    def _cut_off_idlers(self) -> bool:
        """The program has ended, but processes that it left hold its output. They may go on while they are at work."""
        if not self._silent:
            return False
        if self._left != (left := self._keeper.descendants()):
            self._left, self._idle_from = left, self._silent
        if self._silent - self._idle_from < min(_IDLE_SECONDS, self._context._timeout / 2):
            return False
        counter(CUT_OFF).add(len(left) or 1)
        print(f"fastmr: `{self._launch.shown}` left idle processes that held its output. Killed.", file=sys.stderr)
        return True

    # Failing.

    def _check_unread(self) -> None:
        if self._unread > MOST_UNREAD and not self._launch.may_stop_early:
            self._fail(f"{self._ending()} before it had read all of its input", self._launch.early_cure)

    def _ending(self) -> str:
        status = self._status or 0
        if status < 0:
            return f"was ended by signal {-status} ({signal.strsignal(-status)})"
        return f"ended with status {status}"

    def _refuse(self, code: int, path: str) -> NoReturn:
        exists = os.sep in path and os.path.exists(os.path.join(self._folder or "", path))
        cure = "The file is there, so check its #! line, which must not end with CRLF."
        self._fail(f"could not be started: {os.strerror(code)}", cure if exists and code == errno.ENOENT else "")

    def _fail(self, what: str, cure: str = "") -> NoReturn:
        self._end_processes()
        files = list(self._files) or list(filter(None, [self._context.path]))
        named = ", ".join(files[-3:]) + (f" and {len(files) - 3:,} files before" if len(files) > 3 else "")
        lines = [
            f"The command `{self._launch.shown}` {what}. {cure}".rstrip(),
            files and f"Its input: {named}",
            self._stderr.tail and f"Its stderr ends:\n{self._stderr.tail}",
        ]
        raise JobError("\n".join(line for line in lines if isinstance(line, str) and line))


class _WholeLines:
    """Reads a pipe, and keeps a line back until its end has come."""

    def __init__(self) -> None:
        self._data = memoryview(bytearray(2 * _PIPE_SIZE))
        self.size = self._taken = self._searched = 0

    def read(self, fd: int) -> int:
        self._drop_taken()
        if len(self._data) - self.size < _PIPE_SIZE:
            self._data, old = memoryview(bytearray(2 * len(self._data))), self._data
            self._data[: self.size] = old[: self.size]
        self._searched = self.size
        self.size += os.readv(fd, [self._data[self.size :]])
        return self.size - self._searched

    def take(self) -> memoryview:
        """The lines that the last read has completed."""
        self._taken = self._data.obj.rfind(b"\n", self._searched, self.size) + 1  # type: ignore[attr-defined]
        return self._data[: self._taken]

    def rest(self) -> memoryview:
        self._drop_taken()
        return memoryview(bytes(self._data[: self.size]) + b"\n" * (self.size > 0))

    def _drop_taken(self) -> None:
        if self._taken:
            self._data[: self.size - self._taken] = self._data[self._taken : self.size]
            self.size, self._taken = self.size - self._taken, 0
