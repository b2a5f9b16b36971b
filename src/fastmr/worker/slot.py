"""The process that runs attempts, one at a time. User code runs here and nowhere else.

It is kept from task to task, and from round to round, so that its imports and buffers are reused.
"""

import faulthandler
import fcntl
import importlib
import mmap
import os
import pickle
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import TextIO

from msgspec import msgpack, structs

from fastmr.formats import hooks
from fastmr.provision import importing
from fastmr.spec import Failed
from fastmr.task.attempt import Attempt
from fastmr.wire.channel import Channel
from fastmr.wire.messages import Beat, Data, Read
from fastmr.worker.environment import RoundEnv, SlotAttemptEnv
from fastmr.worker.orders import Assign, Load, ToSlot

PROGRESS_SECONDS = 0.2


def main(socket_fd: int, lifeline_fd: int, cell_fd: int) -> int:
    _die_with_agent(lifeline_fd)
    # A child that user code forks must not keep the socket open: its closing is how the agent learns of a crash.
    os.register_at_fork(after_in_child=lambda: os.dup2(cell_fd, socket_fd, inheritable=False))
    faulthandler.enable(2, all_threads=False)
    hooks.in_slot.set(True)
    if importing.ADDRESS_VARIABLE in os.environ:
        importing.install()
    return _Slot(Channel(socket_fd, socket_fd), memoryview(mmap.mmap(cell_fd, 8))).serve()


def _die_with_agent(lifeline_fd: int) -> None:
    """Have the kernel kill this process group when the agent's end of the pipe closes, whatever holds the GIL."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline_fd, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline_fd, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline_fd, fcntl.F_SETFL, os.O_ASYNC)


def _open_streams() -> tuple[TextIO, TextIO]:
    """Each line is written at once, since a task may crash, or hang with the GIL, right after it."""
    sys.stdout = open(1, "w", 1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", 1, encoding="utf-8", errors="backslashreplace", closefd=False)  # noqa: SIM115
    return sys.stdout, sys.stderr


class _Slot:
    def __init__(self, channel: Channel, cell: memoryview) -> None:
        self._channel = channel
        self._cell = cell
        self._decoder = msgpack.Decoder(ToSlot)
        self._asking = threading.Lock()
        self._running: tuple[int, Attempt] | None = None
        self._local: list[tuple[int, str]] = []
        self._boundaries: list[bytes] = []
        self._streams = _open_streams()
        os.umask(umask := os.umask(0o077))
        self._umask = umask

    def serve(self) -> int:
        threading.Thread(target=self._report_progress, name="fastmr-progress", daemon=True).start()
        while True:
            try:
                order = self._channel.receive(self._decoder)
            except OSError:
                return 0
            if isinstance(order, Load):
                round = _enter(order)
            else:
                self._run(round, order)

    def _run(self, round: RoundEnv, order: Assign) -> None:
        self._local = order.local = self._local if order.same_local else order.local
        self._boundaries = order.task.boundaries = self._boundaries if order.same_boundaries else order.task.boundaries
        env = SlotAttemptEnv(round, order, self._cell, self._ask)
        attempt = Attempt(round.program, order.task, env)
        self._running = order.serial, attempt
        result = attempt.run()
        self._running = None
        signal.setitimer(signal.ITIMER_REAL, 0)  # An alarm that the task left must not ring in the next.
        os.umask(self._umask)
        self._flush()
        if any(stream.closed for stream in self._streams):
            self._streams = _open_streams()
        try:
            self._channel.send(env.outcome(result))
        except OverflowError:
            self._channel.send(env.outcome(Failed(cause="user", message="A counter does not fit in 64 bits.")))

    def _flush(self) -> None:
        for stream in self._streams:
            with suppress(ValueError):  # User code has closed it.
                stream.flush()

    def _ask(self, request: Read) -> Data:
        with self._asking:
            self._channel.send(request)
            answer: Data = self._channel.receive(self._decoder)
            return answer

    def _report_progress(self) -> None:
        while True:
            time.sleep(PROGRESS_SECONDS)
            if running := self._running:
                serial, attempt = running
                self._flush()  # For a line that has no end yet.
                progress = attempt.progress()
                progress = structs.replace(progress, steps=progress.steps + importing.finder.waits)
                try:
                    self._channel.send(Beat({serial: progress}))
                except OverflowError:
                    self._channel.send(Beat({serial: structs.replace(progress, counters={})}))
                except OSError:
                    os._exit(1)


def _enter(load: Load) -> RoundEnv:
    """Make the job's modules and side files reachable."""
    if load.unpacked:
        side_files = {name: os.path.join(load.unpacked, name) for name in os.listdir(load.unpacked)}
        if load.unpacked not in sys.path:
            sys.path.insert(0, load.unpacked)
    else:
        sys.path[:], folder, side_files = pickle.loads(load.environment)
        os.chdir(folder)
    importlib.invalidate_caches()
    return RoundEnv(load, side_files)
