"""Passes a task's items through a program, as lines.

One thread writes and reads, each only when it would not block. The program runs in a process group of its own, which
is killed when the task ends, however it ends.
"""

import os
import selectors
import shlex
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any, NamedTuple

from fastmr.errors import JobError
from fastmr.formats import hooks
from fastmr.formats.files import MAX_RECORD_SIZE

_BLOCK = 1 << 16
_STDERR_SHOWN = 2000
_WATCHMAN = ["/bin/sh", "-c", "read _; kill -9 0"]
"""It leads the group, and ends it once its input closes, as happens too if the task's process is killed."""


class Pipe(NamedTuple):
    command: str | tuple[str, ...]

    def __call__(self, items: Iterable[Any]) -> Iterator[str]:
        with ExitStack() as stack:
            stderr = stack.enter_context(hooks.temporary_file())
            watchman = stack.enter_context(subprocess.Popen(_WATCHMAN, stdin=subprocess.PIPE, process_group=0))
            try:
                program = subprocess.Popen(
                    self.command,
                    shell=isinstance(self.command, str),
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=stderr,
                    process_group=watchman.pid,
                )
            except (FileNotFoundError, PermissionError) as error:
                raise JobError(f"The command {self._shown()} could not be started: {error.strerror}.") from None
            stack.enter_context(program)
            assert watchman.stdin
            stack.callback(watchman.stdin.close)
            exchange = _Exchange(program, _blocks(items))
            yield from _lines(exchange)
            status, said = program.wait(), _end_of(stderr)
        if status or exchange.refused:
            how = f"was ended by signal {-status}" if status < 0 else f"ended with status {status}"
            early = "" if status else " before it had read all of its input"
            raise JobError(f"The command {self._shown()} {how}{early}." + (said and f" Its stderr ends:\n{said}"))
        if said:
            print(said, file=sys.stderr)

    def _shown(self) -> str:
        return f"`{self.command if isinstance(self.command, str) else shlex.join(self.command)}`"


class _Exchange:
    """Iterates over the blocks that the program writes, and feeds it meanwhile."""

    def __init__(self, program: "subprocess.Popen[bytes]", blocks: Iterator[bytes]) -> None:
        self._program, self._blocks = program, blocks
        self.refused = False

    def __iter__(self) -> Iterator[bytes]:
        stdin, stdout, unsent = self._program.stdin, self._program.stdout, memoryview(b"")
        assert stdin
        assert stdout
        os.set_blocking(stdin.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(stdin, selectors.EVENT_WRITE)
            selector.register(stdout, selectors.EVENT_READ)
            while selector.get_map():
                for key, _ in selector.select():
                    if key.fileobj is stdout:
                        if block := stdout.read(_BLOCK):
                            yield block
                        else:
                            selector.unregister(stdout)
                        continue
                    unsent = unsent or memoryview(next(self._blocks, b""))
                    ended = not unsent
                    try:
                        unsent = unsent[stdin.write(unsent) or 0 :]
                    except BrokenPipeError:
                        self.refused = ended = True
                    if ended:
                        selector.unregister(stdin)
                        stdin.close()


def _blocks(items: Iterable[Any]) -> Iterator[bytes]:
    lines, size = [], 0
    for item in items:
        line = item.decode("utf-8", "surrogateescape") if isinstance(item, bytes) else str(item)
        lines.append(line)
        size += len(line) + 1
        if size >= _BLOCK:
            yield _encoded(lines)
            lines, size = [], 0
    if lines:
        yield _encoded(lines)


def _encoded(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode("utf-8", "surrogateescape")


def _lines(blocks: Iterable[bytes]) -> Iterator[str]:
    rest = bytearray()
    for block in blocks:
        whole, newline, begun = block.rpartition(b"\n")
        if newline:
            yield from (rest + whole).decode("utf-8", "surrogateescape").split("\n")
            rest.clear()
        rest += begun
        if len(rest) > MAX_RECORD_SIZE:
            raise JobError(f"The command wrote a line of more than {MAX_RECORD_SIZE >> 20} MB.")
    if rest:
        yield rest.decode("utf-8", "surrogateescape")


def _end_of(stream: IO[bytes]) -> str:
    stream.seek(max(stream.seek(0, os.SEEK_END) - _STDERR_SHOWN, 0))
    return stream.read().decode(errors="replace").strip()
