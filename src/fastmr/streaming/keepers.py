"""A task's end of the `keeper` script. It takes ten times as long to start as `cat` does, so a slot uses it again."""

import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

from fastmr.formats import hooks
from fastmr.streaming import keeper


class Keeper:
    """Call `start`, `report` once `fileno` can be read, and in any case `end`."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # User code may have set a default timeout.
        with theirs:
            theirs.setblocking(True)
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self._started = False

    @staticmethod
    def take() -> "Keeper":
        with suppress(IndexError):
            while (idle := _idle.pop())._process.poll() is not None:
                idle._socket.close()
            return idle
        return Keeper()

    def fileno(self) -> int:
        return self._socket.fileno()

    def start(
        self, fds: Sequence[int], path: str, words: Sequence[str], environment: Mapping[str, str], folder: str
    ) -> None:
        """`fds` become the program's standard streams. The first report is its process id, or minus an errno."""
        encoded = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
        order = marshal.dumps((os.fsencode(path), list(map(os.fsencode, words)), encoded, os.fsencode(folder)))
        with suppress(ConnectionError):
            socket.send_fds(self._socket, [len(order).to_bytes(keeper.NUMBER_SIZE)], fds)
            self._socket.sendall(order)
            self._started = True

    def report(self) -> int | None:
        """The next number, or None if the keeper has gone."""
        with suppress(ConnectionError):
            if number := self._socket.recv(keeper.NUMBER_SIZE):
                return int.from_bytes(number, signed=True)
        return None

    def descendants(self) -> dict[int, int]:
        return keeper.descendants(self._process.pid)

    def end(self) -> None:
        """Returns when the program, and all that it started, have been killed."""
        number = None
        if self._started:
            self._started = False
            with suppress(ConnectionError):
                self._socket.sendall(b".")
            while (number := self.report()) not in (None, keeper.CLEAR):
                pass
        if number == keeper.CLEAR and hooks.in_slot.get():
            return _idle.append(self)
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Closing alone would not do, if this process has forked.
        self._process.wait()


_idle: list[Keeper] = []
os.register_at_fork(after_in_child=_idle.clear)
