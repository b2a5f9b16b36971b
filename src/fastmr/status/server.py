"""Listens for browsers on the status port, and hands out snapshots of the run.

A client gets a thread of its own, and only ever bytes that are already encoded, so a stuck one holds up nothing but
itself. However many ask, snapshots take at most a hundredth of the time. HTTP is not imported until someone calls.
"""

import selectors
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Condition, Event, Lock, Thread

from fastmr.errors import UsageError

MOST_CLIENTS = 64
"""Beyond that, the oldest are dropped."""
FRESH_SECONDS = 0.1
FAREWELL_SECONDS = 0.25
"""How long the end of the job waits for open pages to take the last snapshot."""


def _address(status: int | str) -> tuple[str, int]:
    host, _, port = str(status).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise UsageError(f"status must be a port, or HOST:PORT such as 0.0.0.0:8080, not {status!r}.")
    return host.strip("[]") or "127.0.0.1", int(port)


def _hang_up(clients: list[socket.socket]) -> None:
    """Wake the threads that serve them, which then close them."""
    for client in clients:
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


class StatusServer:
    """Has its port from the moment it is made, and answers from `start` until `close`."""

    def __init__(
        self, status: int | str, snapshot: Callable[[], bytes], attempt: Callable[[int], bytes | None]
    ) -> None:
        self.host, port = _address(status)
        self.attempt = attempt
        self._snapshot = snapshot
        try:
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            self._listener = socket.create_server((self.host, port), family=family)
        except OSError as error:
            raise UsageError(
                f"The status page cannot listen on {self.host}, port {port}: {error.strerror}. "
                "Choose another address; port 0 takes any that is free."
            ) from None
        self._listener.setblocking(False)
        self._alarm, self._bell = socket.socketpair()
        self._acceptor = Thread(target=self._accept, name="fastmr-status", daemon=True)
        self._closing = Event()
        self._clients: list[socket.socket] = []
        self._followers: set[socket.socket] = set()
        self._roster = Condition()
        self._cache_lock = Lock()
        self._cached, self._stale_at = b"", 0.0

    @property
    def url(self) -> str:
        host = socket.gethostname() if self.host in ("0.0.0.0", "::") else self.host
        return f"http://{f'[{host}]' if ':' in host else host}:{self._listener.getsockname()[1]}/"

    def start(self) -> None:
        self._acceptor.start()

    def snapshot(self) -> bytes:
        with self._cache_lock:
            if time.monotonic() >= self._stale_at:
                began = time.thread_time()
                self._cached = self._snapshot()
                self._stale_at = time.monotonic() + max(FRESH_SECONDS, 100 * (time.thread_time() - began))
            return self._cached

    def follow(self, client: socket.socket, seconds: float) -> None:
        """Wait so long, or until the job ends. That is how an open page learns of the end without delaying it."""
        with self._roster:
            self._followers.add(client)
        self._closing.wait(seconds)

    def close(self) -> None:
        with self._cache_lock:
            self._stale_at = 0.0
        self._closing.set()
        self._bell.send(b".")
        if self._acceptor.is_alive():
            self._acceptor.join()
        for own in (self._listener, self._alarm, self._bell):
            own.close()
        with self._roster:
            self._roster.wait_for(lambda: not self._followers, FAREWELL_SECONDS)
            _hang_up(self._clients)

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._alarm, selectors.EVENT_READ)
            while selector.select() and not self._closing.is_set():
                try:
                    client, _ = self._listener.accept()
                except OSError:
                    # The caller has gone, or this process is out of descriptors for now.
                    self._closing.wait(0.05)
                    continue
                with self._roster:
                    self._clients.append(client)
                    _hang_up(self._clients[:-MOST_CLIENTS])
                Thread(target=self._serve, args=[client], name="fastmr-status-client", daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        from fastmr.status.handler import answer

        try:
            with suppress(OSError):
                answer(client, self)
        finally:
            with self._roster:
                self._clients.remove(client)
                self._followers.discard(client)
                client.close()
                self._roster.notify_all()
