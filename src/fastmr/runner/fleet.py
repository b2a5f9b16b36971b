"""The hosts of one session: starts the launchers, takes their links, and knows who is here, expected or gone.

Launchers and links report from their own threads into one inbox. All state changes as the session's thread reads it.
"""

import os
import time
from itertools import count
from queue import Empty, SimpleQueue

from msgspec import structs

from fastmr.launch.base import Launcher, Link
from fastmr.launch.choose import launchers
from fastmr.options import Options
from fastmr.runner.failure import HostsLost
from fastmr.runner.host import Gone, Host, News
from fastmr.status import log
from fastmr.status.monitor import Monitor
from fastmr.wire import messages as wire

MAX_STRANGERS = 256
"""Links that nobody expected and that have yet to join. One more pushes out the oldest."""
FAREWELL_SECONDS = 60


class Fleet:
    """It is the launchers' `Arrivals`."""

    def __init__(self, options: Options, monitor: Monitor) -> None:
        self.hosts: dict[int, Host] = {}
        """Those that have joined and are not gone."""
        self.named: set[str] = set()
        """Those that the user named."""
        self.local_names: set[str] = set()
        """The one on the driver's machine, if there is one."""
        self.expected: set[str] = set()
        """The named ones that have yet to join or fail for the first time."""
        self.failures: dict[str, str] = {}
        """Why each absent host is absent."""
        self._options = options
        self._monitor = monitor
        self._secret = os.fsencode(os.environ.get("FASTMR_SECRET", "")) if options.listen else os.urandom(32)
        self._nonce = os.urandom(16)
        self._ids = count()
        self._rounds = count()
        self._links: dict[int, Host] = {}
        self._strangers: dict[int, Host] = {}
        self._inbox: SimpleQueue[tuple[Host | str | None, News | None]] = SimpleQueue()
        self._launchers: list[Launcher] = []
        self._launching = 0
        self._stopping = False

    def start(self) -> None:
        for launcher in launchers(self._options, self._secret):
            self._launchers.append(launcher)
            self._launching += 1
            launcher.start(self)

    def stop(self) -> None:
        self._stopping = True
        hosts = list(self._links.values())
        try:
            for host in hosts:
                host.stop()
            deadline = time.monotonic() + FAREWELL_SECONDS
            for host in hosts:
                if host.joined:
                    host.thread.join(max(deadline - time.monotonic(), 0))
        finally:
            for launcher in self._launchers:
                launcher.stop()
            for host in list(self._links.values()):
                host.drop("the run has ended")
                if host.thread.ident:
                    host.thread.join(1)

    def new_round(self) -> int:
        return next(self._rounds)

    # Arrivals, called from any thread.

    def expect(self, name: str) -> None:
        self.named.add(name)
        self.expected.add(name)

    def connected(self, link: Link) -> None:
        given, options = link.settings, self._options
        settings = structs.replace(
            given, memory=given.memory or options.memory, scratch=given.scratch or options.scratch
        )
        setup = wire.Setup(
            next(self._ids),
            settings,
            options.distributed,
            link.driver_address,
            options.shuffle_compression,
            options.host_timeout,
            self._nonce,
        )
        host = self._links[setup.id] = Host(link, setup, self._secret, self._tell)
        if link.local:
            self.local_names.add(given.name)
        if given.name not in self.named:
            for oldest in list(self._strangers.values())[:-MAX_STRANGERS]:
                oldest.drop("too many connections have yet to prove the secret")
            self._strangers[host.id] = host
        if self._stopping:
            host.stop()
        host.thread.start()

    def failed(self, name: str, reason: str) -> None:
        self._inbox.put((name, Gone(reason)))

    def lost(self, name: str, reason: str) -> None:
        for host in list(self._links.values()):
            if name in (host.name, host.link.settings.name):
                host.drop(reason)

    def exhausted(self) -> None:
        self._inbox.put((None, None))

    def _tell(self, host: Host, news: News) -> None:
        if isinstance(news, wire.Joined | Gone):
            self._strangers.pop(host.id, None)
        self._inbox.put((host, news))

    # On the session's thread.

    def hear(self, timeout: float) -> tuple[Host, News] | None:
        """The next news from a host that has joined, if any comes in time. Raises if no host is left or can come."""
        if not self._launching and not self._links and self._inbox.empty():
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.failures.items())
            raise HostsLost(f"No host is left to run the job.{reasons}")
        try:
            sender, news = self._inbox.get(timeout=timeout)
        except Empty:
            return None
        if sender is None or news is None:
            self._launching -= 1
            return None
        if isinstance(sender, str):
            assert isinstance(news, Gone)
            self._absent(sender, news.reason)
            return None
        if isinstance(news, wire.Joined):
            self._joined(sender, news)
        elif isinstance(news, Gone):
            del self._links[sender.id]
            if self.hosts.pop(sender.id, None) or sender.name in self.named:
                self._absent(sender.name, news.reason)
            else:
                log.warning("Refused a connection from %s: %s", sender.name, news.reason)
                if not self._options.listen:
                    self.failures[sender.name] = news.reason
        return (sender, news) if sender.joined else None

    def _joined(self, host: Host, joined: wire.Joined) -> None:
        self.expected.discard(host.name)
        self.failures.pop(host.name, None)
        taken = {other.name for other in self.hosts.values()}
        host.name = joined.name if joined.name not in taken else f"{joined.name}#{host.id}"
        self.hosts[host.id] = host
        self._monitor.host_joined(host.name, joined.slots, joined.memory)

    def _absent(self, name: str, reason: str) -> None:
        self.expected.discard(name)
        self.failures[name] = reason
        self._monitor.host_lost(name, reason)
