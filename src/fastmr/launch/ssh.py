"""Starts an agent on each host of a hosts file, all at once, and starts it again when it is lost."""

import os
import threading
import time
from functools import partial
from queue import SimpleQueue

from fastmr.launch.base import Arrivals, Link
from fastmr.launch.greeting import Greeting, Request, write_line
from fastmr.launch.hostsfile import HostEntry
from fastmr.launch.login import Login, Logins
from fastmr.launch.openssh import Connection, make_room
from fastmr.wire.auth import compare_versions, versions

MAX_RESTARTS = 5


class _SshLink(Link):
    def __init__(self, login: Login, greeting: Greeting) -> None:
        connection = login.connection
        channel = connection.channel
        super().__init__(connection.host.settings(greeting.address), channel.read_fd, channel.write_fd)
        self.driver_address = greeting.driver_address
        self._login, self._connection = login, connection
        self.restart: SimpleQueue[bool] = SimpleQueue()

    def supply(self, request: bytes) -> bytes:
        return self._login.sending.supplier.answer(request)

    def explain(self) -> str:
        return self._connection.explain()

    def close(self, restart: bool) -> None:
        self._connection.close()
        self.restart.put(restart)


class SshLauncher:
    """One thread looks after each host. A lost host is tried again for `patience` seconds."""

    def __init__(self, hosts: list[HostEntry], patience: float) -> None:
        self._hosts = hosts
        self._patience = patience
        self._folder = os.getcwdb()
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._connections: dict[str, Connection] = {}
        self._logins = Logins()
        self._remaining = len(hosts)

    def start(self, arrivals: Arrivals) -> None:
        make_room(len(self._hosts))
        for host in self._hosts:
            arrivals.expect(host.label)
        for host in self._hosts:
            threading.Thread(target=self._look_after, args=(host, arrivals), name="fastmr-ssh", daemon=True).start()

    def stop(self) -> None:
        with self._lock:
            self._stopping.set()
            for connection in self._connections.values():
                connection.abort()

    def _look_after(self, host: HostEntry, arrivals: Arrivals) -> None:
        try:
            for restarts in range(MAX_RESTARTS + 1):
                link = self._reconnect(host, arrivals) if restarts else self._connect(host, arrivals)
                arrivals.connected(link)
                if not link.restart.get():
                    break
        except Exception as error:  # Whatever it is, the run must not go on waiting for this host.
            if not self._stopping.is_set():
                arrivals.failed(host.label, str(error) if isinstance(error, OSError) else repr(error))
        finally:
            with self._lock:
                self._remaining -= 1
                last = not self._remaining
            if last:
                arrivals.exhausted()

    def _reconnect(self, host: HostEntry, arrivals: Arrivals) -> _SshLink:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._connect(host, arrivals)
            except OSError:
                if time.monotonic() > deadline or self._stopping.wait(1):
                    raise

    def _connect(self, host: HostEntry, arrivals: Arrivals) -> _SshLink:
        login = self._logins.open(host, partial(arrivals.sending, host.label))
        connection = login.connection
        with self._lock:
            self._connections[host.label] = connection
            if self._stopping.is_set():
                connection.abort()
        try:
            greeting = login.own_greeting() or login.sent_greeting()
            compare_versions(versions(), greeting.versions)  # Another version may misread the request.
            link = _SshLink(login, greeting)
            limit = 0 if host.uses_own_python else host.cache_limit
            write_line(connection.channel, Request(link.settings, self._folder, cache_limit=limit))
        except Exception:
            connection.close()
            raise
        return link
