"""The links of one run: starts the launchers, takes the links that they make, and gathers all news in one inbox."""

import os
import time
from collections.abc import Iterable
from itertools import count
from queue import Empty, SimpleQueue

from msgspec import structs

from fastmr.coordinator import events as ev
from fastmr.driver.files import DriverFiles
from fastmr.driver.link import AgentLink, LinkClosed, LinkEvent, ProcessLink
from fastmr.launch.base import Launcher, Link
from fastmr.launch.choose import launchers
from fastmr.options import Options
from fastmr.status import log
from fastmr.status.monitor import Monitor
from fastmr.wire import messages as wire
from fastmr.wire.channel import encode

MAX_STRANGERS = 256
"""Links that nobody expected and that have yet to join. One more pushes out the oldest."""
FAREWELL_SECONDS = 60
"""For agents to remove their scratch, if they are seen to be at it."""


class Fleet:
    """It is the launchers' `Arrivals`."""

    def __init__(self, options: Options, monitor: Monitor, files: DriverFiles) -> None:
        self.files = files
        self.links: dict[int, AgentLink] = {}
        """Those whose agents have joined and not left."""
        self.expected: list[str] = []
        self._local: set[str] = set()
        self._options, self._monitor = options, monitor
        self._secret = os.urandom(32)
        self._ids = count()
        self._open: dict[int, ProcessLink] = {}
        self._strangers: dict[int, ProcessLink] = {}
        self._inbox: SimpleQueue[tuple[AgentLink | None, LinkEvent | None]] = SimpleQueue()
        self._launchers: list[Launcher] = []
        self._launching = 0
        self._unsent: dict[int, list[wire.Run]] = {}
        self._keep: bool | None = None
        """Once the run is stopping: whether agents keep their finished work."""

    @property
    def named(self) -> list[str]:
        """The other machines that the user named."""
        return [label for label in self.expected if label not in self._local]

    def start(self) -> None:
        for launcher in launchers(self._options):
            self._launchers.append(launcher)
            self._launching += 1
            launcher.start(self)

    def stop(self, *, keep: bool) -> None:
        self._keep = keep
        links = list(self._open.values())
        try:
            for link in links:
                link.stop(keep=keep)
            deadline = time.monotonic() + FAREWELL_SECONDS
            while (
                links := [link for link in links if link.joined and link.thread.is_alive()]
            ) and time.monotonic() < deadline:
                self._await_busy(links)
        finally:
            for launcher in self._launchers:
                launcher.stop()
            for link in list(self._open.values()):
                link.drop("the run has ended")
            for link in list(self._open.values()):
                if link.thread.ident:
                    link.thread.join(1)

    def _await_busy(self, links: list[ProcessLink]) -> None:
        """Wait for a few heartbeats, and take the links that showed no activity off the list."""
        until = time.monotonic() + 0.3 * self._options.host_timeout
        for link in links:
            link.active = False
        for link in links:
            link.thread.join(max(until - time.monotonic(), 0))
        links[:] = [link for link in links if link.active]

    # Arrivals, called from any thread.

    def expect(self, name: str) -> None:
        self.expected.append(name)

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
            self._secret,
            options.encrypt,
            {os.fsencode(name): os.fsencode(value) for name, value in options.env},
        )
        opened = self._open[setup.id] = ProcessLink(link, setup, self.files, self._tell)
        if link.local:
            self._local.add(given.name)
        if given.name not in self.expected:
            for oldest in list(self._strangers.values())[:-MAX_STRANGERS]:
                oldest.drop("too many connections have yet to prove the secret")
            self._strangers[setup.id] = opened
        if self._keep is not None:
            opened.stop(keep=self._keep)
        opened.thread.start()

    def sending(self, name: str, sent: int, total: int) -> None:
        self._monitor.sending(name, sent, total)

    def failed(self, name: str, reason: str) -> None:
        self._monitor.sending(name, 0, 0)
        self._inbox.put((None, ev.HostLost(None, name, reason)))

    def lost(self, name: str, reason: str) -> None:
        for link in list(self._open.values()):
            if name in (link.name, link.label):
                link.drop(reason)

    def exhausted(self) -> None:
        self._inbox.put((None, None))

    def _tell(self, link: ProcessLink, news: LinkEvent) -> None:
        if isinstance(news, wire.Joined | LinkClosed):
            self._strangers.pop(link.id, None)
        self._inbox.put((link, news))

    # On the driver's thread.

    def start_attempt(self, host: int, run: wire.Run) -> None:
        """It leaves with the host's other new attempts, at the next `flush` or before any other message."""
        self._unsent.setdefault(host, []).append(run)

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, {}
        for host, runs in unsent.items():
            if link := self.links.get(host):
                link.send(wire.Runs(runs))

    def send(self, host: int, message: wire.ToAgent) -> None:
        self.flush()
        if link := self.links.get(host):
            link.send(message)

    def broadcast(self, hosts: Iterable[int], message: wire.ToAgent) -> None:
        self.flush()
        frame = encode(message)
        for host in hosts:
            self.links[host].send(message, frame)

    def peer(self, host: int) -> wire.Peer:
        link = self.links[host]
        assert link.joined
        return wire.Peer(host, link.name, link.joined.address, link.joined.port)

    def take_active(self) -> list[int]:
        """The hosts that have done something since the last call."""
        active = [link for link in self.links.values() if link.active]
        for link in active:
            link.active = False
        return [link.id for link in active]

    def dismiss(self, host: int, reason: str) -> None:
        self._monitor.host_lost(self.links.pop(host).name, reason)
        self._open[host].stop()
        self._open[host].drop(reason)

    def receive(self, timeout: float) -> tuple[AgentLink | None, LinkEvent] | None:
        """The next news, if any comes in time: from an agent that has joined, or with no link, about the fleet."""
        while True:
            try:
                link, news = self._inbox.get(timeout=timeout)
            except Empty:
                return None
            if news is None:
                self._launching -= 1
            elif link is None:
                if isinstance(news, ev.HostLost):
                    self._monitor.host_lost(news.label, news.reason)
                return None, news
            elif isinstance(news, wire.Joined):
                return self._joined(link, news), news
            elif not isinstance(news, LinkClosed | wire.Leaving) and link.id in self.links:
                return link, news
            if isinstance(news, LinkClosed) and link:
                del self._open[link.id]
            if isinstance(news, LinkClosed | None) and not (self._launching or self._open):
                self._inbox.put((None, ev.NoMoreHosts()))
            if link and isinstance(news, LinkClosed | wire.Leaving) and (lost := self._lost(link, news)):
                return None, lost

    def _joined(self, link: AgentLink, joined: wire.Joined) -> AgentLink:
        taken = {other.name for other in self.links.values()}
        link.name = joined.name if joined.name not in taken else f"{joined.name}#{link.id}"
        link.label = link.label if link.label in self.expected else link.name
        self.links[link.id] = link
        self._monitor.host_joined(link.name, joined.slots, joined.memory)
        return link

    def _lost(self, link: AgentLink, news: LinkClosed | wire.Leaving) -> ev.HostLost | None:
        """Each link is reported once: when its agent leaves or, if it never joined, when it closes."""
        if not self.links.pop(link.id, None):
            if link.joined or isinstance(news, wire.Leaving):
                return None
            if link.label not in self.expected:
                log.warning("Refused a connection from %s: %s", link.name, news.reason)
                return None if self._options.listen else ev.HostLost(None, link.label, news.reason)
        self._monitor.host_lost(link.name, news.reason)
        return ev.HostLost(link.id, link.label, news.reason)
