"""Starts the agent on the driver's own machine, joined by a socket pair, and starts it again if it is killed."""

import socket
from collections.abc import Callable
from threading import Lock

from fastmr.launch.base import Arrivals, HostSettings, Link
from fastmr.worker.process import Child, describe

MAX_RESTARTS = 5


class LocalLauncher:
    def __init__(self, settings: HostSettings, fork: bool = False) -> None:
        self._settings = settings
        self._fork = fork
        self._restarts = MAX_RESTARTS
        self._lock = Lock()
        self._child: Child | None = None

    def start(self, arrivals: Arrivals) -> None:
        self._arrivals = arrivals
        arrivals.expect(self._settings.name)
        self._launch(fork=self._fork)

    def stop(self) -> None:
        with self._lock:
            self._restarts = 0
            if self._child:
                self._child.kill()

    def _launch(self, *, fork: bool) -> None:
        near, far = socket.socketpair()
        try:
            with far:
                self._child = Child("fastmr.worker.agent", [far.fileno()], fork=fork, private=[near.fileno()])
        except OSError as error:
            near.close()
            self._arrivals.failed(self._settings.name, f"its agent could not be started: {error}")
            self._arrivals.exhausted()
        else:
            self._arrivals.connected(_LocalLink(self._settings, near.detach(), self._child, self._closed))

    def _closed(self, restart: bool) -> None:
        with self._lock:
            if restart and self._restarts:
                self._restarts -= 1
                self._launch(fork=False)
            else:
                self._arrivals.exhausted()


class _LocalLink(Link):
    local = True

    def __init__(self, settings: HostSettings, fd: int, child: Child, closed: Callable[[bool], None]) -> None:
        super().__init__(settings, fd, fd)
        self._child = child
        self._closed = closed

    def explain(self) -> str:
        return f"its agent {describe(self._child.reap())}"

    def close(self, restart: bool) -> None:
        super().close(restart)
        self._child.reap()
        self._closed(restart)
