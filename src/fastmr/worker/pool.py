"""The agent's side of its slot processes: starts them, hears them, and collects what they printed or died of."""

import os
import socket
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

from msgspec import msgpack, structs

from fastmr.wire.channel import Channel
from fastmr.worker.orders import Assign, FromSlot, Load
from fastmr.worker.process import Child

MAX_PRINTED = 4 << 20
"""Of each stream of each attempt. Beyond it, the middle is left out."""

_NO_RECORD = b"\xff" * 8


class Slot:
    """One process. `heard(slot, message)` is called on the slot's own thread, at last with None."""

    def __init__(self, number: int, scratch: str, *, fork: bool = False, private: Iterable[int] = ()) -> None:
        self.number = number
        self.serial: int | None = None
        """Its attempt. A slot that was killed keeps it until the process has gone."""
        self._loaded: Load | None = None
        self._local: list[tuple[int, str]] = []
        self._socket, far = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._files = [TemporaryFile("a+b", 0, dir=scratch) for _ in range(2)]  # noqa: SIM115
        self._cell = _shared_cell()
        self._channel = Channel(self._socket.fileno(), self._socket.fileno())
        with far, open(lifeline, "rb", 0):
            self._child = Child(
                "fastmr.worker.slot",
                (far.fileno(), lifeline, self._cell),
                output=(self._files[0].fileno(), self._files[1].fileno()),
                fork=fork,
                private=(*private, *self.private),
            )

    @property
    def private(self) -> tuple[int, int]:
        return self._socket.fileno(), self._lifeline

    def listen(self, heard: Callable[["Slot", Any], None]) -> None:
        def read() -> None:
            decoder = msgpack.Decoder(FromSlot)
            with suppress(OSError):
                while True:
                    heard(self, self._channel.receive(decoder))
            heard(self, None)

        threading.Thread(target=read, name="fastmr-slot", daemon=True).start()

    def assign(self, load: Load, order: Assign) -> None:
        self.serial = order.serial
        os.pwrite(self._cell, _NO_RECORD, 0)
        if self._loaded is not load:
            self._loaded = load
            self.send(load)
        self.send(structs.replace(order, local=[], same_local=True) if order.local is self._local else order)
        self._local = order.local

    def send(self, message: object) -> None:
        # A process that is stopped must not stop the agent, so one that does not read is given up.
        try:
            self._channel.send(message, timeout=30)
        except OSError:
            self.kill()

    def printed(self) -> list[str]:
        """Standard output and standard error since the last call."""
        return [_drain(file.fileno()) for file in self._files]

    def ordinal(self) -> int:
        return memoryview(os.pread(self._cell, 8, 0)).cast("q")[0]

    def kill(self) -> None:
        self._child.kill()

    def reap(self) -> int:
        return self._child.reap()

    def close(self) -> None:
        """After `heard` has been told of the end."""
        self._socket.close()
        for file in self._files:
            file.close()
        os.close(self._lifeline)
        os.close(self._cell)


def _shared_cell() -> int:
    """Eight bytes to map. They are in memory where possible, so that a full disk cannot fault the slot."""
    if hasattr(os, "memfd_create"):
        fd = os.memfd_create("fastmr-cell")
    else:
        with TemporaryFile() as file:
            fd = os.dup(file.fileno())
    os.write(fd, _NO_RECORD)
    return fd


def _drain(fd: int) -> str:
    size = os.fstat(fd).st_size
    if not size:
        return ""
    if size <= MAX_PRINTED:
        data = os.pread(fd, size, 0)
    else:
        half = MAX_PRINTED // 2
        gap = f"\n[{size - 2 * half:,} bytes left out]\n".encode()
        data = os.pread(fd, half, 0) + gap + os.pread(fd, half, size - half)
    os.ftruncate(fd, 0)
    os.lseek(fd, 0, os.SEEK_SET)
    return data.decode(errors="replace")
