"""The agent's side of its slot processes: starts them, hears them, and collects what they printed or died of."""

import os
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from tempfile import TemporaryFile
from typing import Any

from msgspec import msgpack, structs

from fastmr import capacity
from fastmr.wire.channel import Channel
from fastmr.worker.orders import Assign, FromSlot, Load
from fastmr.worker.printed import Printed
from fastmr.worker.process import Child

_NO_RECORD = b"\xff" * 8
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "POLARS_MAX_THREADS", "RAYON_NUM_THREADS")


class Slot:
    """One process. `heard(slot, message)` is called on the slot's own thread, at last with None."""

    def __init__(self, number: int, count: int, *, fork: bool = False, private: Iterable[int] = ()) -> None:
        """It is one of `count` slots on this host."""
        self.number = number
        self.serial: int | None = None
        """Its attempt. A slot that was killed keeps it until the process has gone."""
        self._loaded: Load | None = None
        self._local: list[tuple[int, str]] = []
        self._boundaries: list[bytes] = []
        self._socket, far = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._printed = Printed()
        self._cell = _shared_cell()
        self._channel = Channel(self._socket.fileno(), self._socket.fileno())
        with far, ExitStack() as stack:
            for fd in lifeline, *self._printed.far:
                stack.callback(os.close, fd)
            self._child = Child(
                "fastmr.worker.slot",
                (far.fileno(), lifeline, self._cell),
                output=self._printed.far,
                environment=_thread_limits(count),
                fork=fork,
                private=(*private, *self.private),
            )

    @property
    def private(self) -> tuple[int, ...]:
        return self._socket.fileno(), self._lifeline, *self._printed.near

    def listen(self, heard: Callable[["Slot", Any], None]) -> None:
        def read() -> None:
            decoder = msgpack.Decoder(FromSlot)
            with suppress(OSError):
                while True:
                    heard(self, self._channel.receive(decoder))
            heard(self, None)

        self._printed.listen()
        threading.Thread(target=read, name="fastmr-slot", daemon=True).start()

    def assign(self, load: Load, order: Assign) -> None:
        self.serial = order.serial
        os.pwrite(self._cell, _NO_RECORD, 0)
        if self._loaded is not load:
            self._loaded = load
            self.send(load)
        local, boundaries = order.local, order.task.boundaries
        if local is self._local:
            order = structs.replace(order, local=[], same_local=True)
        if boundaries is self._boundaries:
            order = structs.replace(order, task=structs.replace(order.task, boundaries=[]), same_boundaries=True)
        self._local, self._boundaries = local, boundaries
        self.send(order)

    def send(self, message: object) -> None:
        # A process that is stopped must not stop the agent, so one that does not read is given up.
        try:
            self._channel.send(message, timeout=30)
        except OSError:
            self.kill()

    def printed(self) -> list[str]:
        """Standard output and standard error since the last call."""
        return self._printed.take()

    def news(self) -> list[str]:
        """The part of that which this method has not returned yet."""
        return self._printed.news()

    def ordinal(self) -> int:
        return memoryview(os.pread(self._cell, 8, 0)).cast("q")[0]

    def kill(self) -> None:
        self._child.kill()

    def reap(self) -> int:
        return self._child.reap()

    def close(self) -> None:
        """After `heard` has been told of the end."""
        self._socket.close()
        os.close(self._lifeline)
        os.close(self._cell)


def _thread_limits(slots: int) -> dict[str, str]:
    """A slot's share of the cores, for numeric libraries. OpenBLAS, MKL and Arrow fall back on OpenMP's variable."""
    share = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or str(max(1, capacity.cores() // slots))
    return {name: share for name in _THREAD_VARIABLES if not os.environ.get(name)}


def _shared_cell() -> int:
    """Eight bytes to map. They are in memory where possible, so that a full disk cannot fault the slot."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("fastmr-cell")
    else:
        with TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.write(fd, _NO_RECORD)
    return fd
