"""Starts a child that runs one function of this package, in a process group of its own.

A fork saves the time of starting Python and importing, and is used only where the caller allows it and no other
thread exists. Otherwise a new interpreter starts with this one's `sys.path`. It never imports the user's script.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from typing import NoReturn


class Child:
    """Runs `module.main(*fds)`. `output` gives its standard output and error; None discards or inherits them.

    `environment` is added to this process's.
    """

    def __init__(
        self,
        module: str,
        fds: Sequence[int],
        *,
        output: tuple[int, int] | None = None,
        environment: Mapping[str, str] = {},
        fork: bool = False,
        private: Iterable[int] = (),
    ) -> None:
        """`private` lists the descriptors that a forked child must close, for their peers to see this process end."""
        self._wait: Callable[[], int]
        self._status: int | None = None
        if fork and _single_threaded() and not _has_sized_thread_pools():
            sys.stdout.flush()
            sys.stderr.flush()
            self.pid = os.fork()
            if not self.pid:
                os.environ.update(environment)
                _become(module, fds, output, private)
            with suppress(OSError):  # Both sides set the group, so that it exists whichever runs first.
                os.setpgid(self.pid, self.pid)
            self._wait = lambda: os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        else:
            from subprocess import DEVNULL, Popen

            path = [os.fspath(entry) for entry in sys.path]
            code = f"import sys; sys.path[:] = {path!a}; from {__name__} import run; run({module!r}, {list(fds)})"
            stdout, stderr = output or (DEVNULL, None)
            process = Popen(
                [sys.executable, "-c", code],
                stdin=DEVNULL,
                stdout=stdout,
                stderr=stderr,
                pass_fds=fds,
                process_group=0,
                env={**os.environ, **environment},
            )
            self.pid, self._wait = process.pid, process.wait

    def kill(self) -> None:
        """Kill the child and all that it started."""
        if self._status is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)

    def reap(self) -> int:
        """Kill the child if it lives, and return its exit status, which is negative for a signal."""
        if self._status is None:
            self.kill()
            try:
                self._status = self._wait()
            except ChildProcessError:  # The application ignores SIGCHLD, or reaps all children itself.
                self._status = 0
        return self._status


def describe(status: int) -> str:
    return f"was killed by {signal_name(status)}" if status < 0 else f"exited with status {status}"


def signal_name(status: int) -> str:
    return next((known.name for known in signal.Signals if known == -status), f"signal {-status}")


def run(module: str, fds: Sequence[int]) -> NoReturn:
    """The child's whole life. It skips the interpreter's shutdown, which in a fork belongs to the parent."""
    status = 1
    try:
        for fd in fds:
            os.set_inheritable(fd, False)
        status = import_module(module).main(*fds)
    except BaseException:
        import traceback

        traceback.print_exc()
    finally:
        os._exit(status)


def _single_threaded() -> bool:
    # Libraries start threads that Python does not know of, so ask the kernel.
    return sys.platform == "linux" and os.path.isdir("/proc/self/task") and len(os.listdir("/proc/self/task")) == 1


def _has_sized_thread_pools() -> bool:
    """A numeric library sizes its pool as it is loaded, so a fork of this process would ignore a slot's limit."""
    return "numpy" in sys.modules and os.environ.keys().isdisjoint(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"))


def _become(module: str, fds: Sequence[int], output: tuple[int, int] | None, private: Iterable[int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        gc.freeze()  # The parent's objects must not be finalised here, nor their pages copied by a collection.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for fd in set(private) - {0, 1, 2}:
            os.close(fd)
        null = os.open(os.devnull, os.O_RDWR)
        for target, fd in enumerate((null, *(output or (null, 2)))):
            os.dup2(fd, target)
        os.close(null)
        run(module, fds)
    finally:
        os._exit(1)
