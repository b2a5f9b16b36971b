"""Hands out snapshots of the run on the status port.

A client gets a thread of its own, and only ever bytes that are already encoded, so a stuck one holds up nothing but
itself. However many ask, snapshots take at most a hundredth of the time. HTTP is not imported until someone calls.
"""

import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from threading import Condition, Lock

from fastmr.errors import UsageError
from fastmr.wire.server import ThreadingServer

MOST_CLIENTS = 64
"""Beyond that, the oldest are dropped."""
FRESH_SECONDS = 0.1
REFRESH_SECONDS = FAREWELL_SECONDS = 1.0
"""Between snapshots; and the most that the end of the job waits for open pages to take the last."""


def _address(status: int | str) -> tuple[str, int]:
    host, _, port = str(status).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"status must be a port, or HOST:PORT such as 0.0.0.0:8080, not {status!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _hang_up(clients: list[socket.socket]) -> None:
    """Their threads then close them."""
    for client in clients:
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


class StatusServer:
    """Has its port from the moment it is made, and answers from `start` until `close`."""

    def __init__(self, status: int | str, content: Callable[[str, int], bytes | None]) -> None:
        self.host, port = _address(status)
        self._content = content
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            listening = socket.create_server((self.host, port), family=family)
        except OSError as error:
            raise UsageError(
                f"The status page cannot listen on {self.host}, port {port}: {error.strerror}. "
                "Choose another address; port 0 takes any that is free."
            ) from None
        self._server = ThreadingServer(listening, self._serve, "fastmr-status")
        self._clients: list[socket.socket] = []
        self._followers: set[socket.socket] = set()
        self._roster, self._cache_lock = Condition(), Lock()
        self._cached: dict[str, tuple[float, bytes | None]] = {}

    @property
    def url(self) -> str:
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self._server.port}/"

    def start(self) -> None:
        self._server.start()

    def get(self, name: str, number: int = 0) -> bytes | None:
        if number:
            return self._content(name, number)
        with self._cache_lock:
            if time.monotonic() >= self._cached.get(name, (0,))[0]:
                began, content = time.thread_time(), self._content(name, 0)
                fresh = max(FRESH_SECONDS, 100 * (time.thread_time() - began))
                self._cached[name] = time.monotonic() + fresh, content
            return self._cached[name][1]

    def follow(self, client: socket.socket) -> Iterator[bytes | None]:
        """The view now and then, and a last time as the job ends."""
        with self._roster:
            self._followers.add(client)
        while not self._server.closing.is_set():
            yield self.get("view")
            self._server.closing.wait(REFRESH_SECONDS)
        yield self.get("view")

    def close(self) -> None:
        with self._cache_lock:
            self._cached.clear()
        if self._followers:
            self.get("view")
        self._server.close()
        with self._roster:
            self._roster.wait_for(lambda: not self._followers, FAREWELL_SECONDS)
            _hang_up(self._clients)

    def _serve(self, client: socket.socket) -> None:
        from fastmr.status.handler import answer

        with self._roster:
            self._clients.append(client)
            _hang_up(self._clients[:-MOST_CLIENTS])
        try:
            answer(client, self)
        finally:
            with self._roster:
                self._clients.remove(client)
                self._followers.discard(client)
                self._roster.notify_all()
