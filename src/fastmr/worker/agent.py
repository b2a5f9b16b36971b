"""The one process on each host that talks to the driver. It runs no user code, so it answers whatever a task does.

Its main thread owns all state, and runs what other threads post. The slots are forked before any thread exists.
"""

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from math import ceil
from queue import Empty, SimpleQueue
from threading import Event, Thread, get_ident
from typing import TYPE_CHECKING, Any

from msgspec import msgpack, structs

import fastmr.worker.slot  # noqa: F401  Imported here once, it comes free to every forked slot.
from fastmr import capacity
from fastmr.errors import Error
from fastmr.wire import auth
from fastmr.wire import messages as wire
from fastmr.wire.channel import Channel, Outbox
from fastmr.worker import scratch
from fastmr.worker.pool import Slot
from fastmr.worker.run import AgentRun

if TYPE_CHECKING:
    from fastmr.shuffle.server import ShuffleServer
    from fastmr.worker.packages import PackageService

BEAT_SECONDS = 0.2
LEAVING_SECONDS = 2
"""How long an agent that leaves waits to hear whether its finished work should stay."""
OPEN_FILES = 10_240
PATIENCE = 6
"""An agent waits this many times longer for a silent driver than the driver waits for it."""

_Call = tuple[Callable[..., object], tuple[Any, ...]]


def serve(channel: Channel, own: wire.HostSettings, packages: "PackageService | None" = None) -> int:
    """Work for the driver at the other end. Return 0 when the run ends or on SIGTERM, and 1 if the link breaks.

    The channel has been authenticated, by ssh or TLS. What is set in `own` overrides the driver's settings. A handshake
    that fails raises `auth.Refused` or another `OSError`, and a host that cannot work raises `Error`. Call this on the
    main thread.
    """
    channel.timeout = auth.HANDSHAKE_SECONDS
    auth.check_versions(channel, driver=False)
    return _serve(channel, own, packages)


def _serve(channel: Channel, own: wire.HostSettings | None, packages: "PackageService | None" = None) -> int:
    setup: wire.Setup = channel.receive(msgpack.Decoder(wire.Setup))
    if not setup.encrypt:
        channel.stop_encrypting()
    if own:
        given = {name: value for name, value in structs.asdict(own).items() if value}
        setup.settings = structs.replace(setup.settings, **given)
    channel.timeout = setup.timeout * PATIENCE if setup.distributed else None
    return _Agent(channel, setup, packages).run()


def main(fd: int) -> int:
    """The agent on the driver's own machine. The driver reports what goes wrong."""
    with suppress(OSError, Error):
        return _serve(Channel(fd, fd), None)
    return 1


class _Agent:
    """It is the run's `AgentServices`."""

    def __init__(self, channel: Channel, setup: wire.Setup, packages: "PackageService | None") -> None:
        self._channel = channel
        self._packages = packages
        self._setup = setup
        self._name = setup.settings.name
        self._count = setup.settings.slots or capacity.cores()
        self._memory = setup.settings.memory or capacity.memory() // 2
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        self._chores: SimpleQueue[_Call | None] = SimpleQueue()
        self._slots: dict[int, Slot] = {}
        self._server: ShuffleServer | None = None
        self._leaving = ""
        self._link_ended = Event()
        self._stop: wire.Stop | None = None
        self._closed = Event()
        self._clocks = [time.pthread_getcpuclockid(get_ident())]
        self._cpu_time = 0

    def run(self) -> int:
        signal.alarm(
            ceil(PATIENCE * self._setup.timeout)
        )  # If the scratch folder hangs, nothing else would end this process.
        try:
            self._open()
        finally:
            signal.alarm(0)
        previous = signal.signal(signal.SIGTERM, lambda *_: self.post(self._leave, "it was told to stop (SIGTERM)"))
        self._outbox = Outbox(self._channel, self._sign_of_life, self._setup.timeout / 10)
        cleaner = Thread(target=self._do_chores, name="fastmr-cleaner", daemon=True)
        reader = Thread(target=self._read_link, name="fastmr-link", daemon=True)
        try:
            cleaner.start()
            reader.start()
            if self._packages:
                self._packages.start(self.send)
            for slot in self._slots.values():
                self._listen_to(slot)
            address, port = self._setup.settings.address, self._server.port if self._server else 0
            self.send(wire.Joined(self._name, self._count, self._memory, address, port))
            self._work()
        finally:
            self._run.disposal.hurry = True
            for slot in self._slots.values():
                slot.kill()
            self._link_ended.wait(LEAVING_SECONDS if self._leaving else 0)
            self._run.close(self._stop)
            self._chores.put(None)
            if self._server:
                self._server.close()
            for slot in self._slots.values():
                slot.reap()
            if self._packages:
                self._packages.close()
            cleaner.join()
            self._run.disposal.close_in_background()
            self._closed.set()
            self._outbox.close(timeout=1)
            reader.join()
            signal.signal(signal.SIGTERM, previous)
        return 0 if self._stop or self._leaving else 1

    def _open(self) -> None:
        # Each slot takes five descriptors here, and its merges need fewer passes the more files they may open.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if hard < 0 else min(OPEN_FILES, hard), hard))
        private = {self._channel.read_fd, self._channel.write_fd}
        for fd in private - {0, 1, 2}:
            os.set_inheritable(fd, False)
        try:
            try:
                self._parents = scratch.prepare(self._setup.settings.scratch)
                private.update([self._packages.private] if self._packages else [])
                os.environb.update(self._setup.variables)
                fork = not self._setup.variables  # Some, such as TZ and LD_LIBRARY_PATH, are read as a process starts.
                for number in range(self._count):
                    self._slots[number] = Slot(number, self._count, fork=fork, private=private)
                    private.update(self._slots[number].private)
            except OSError as error:
                where = error.filename is not None
                raise Error(scratch.trouble(self._name, error) if where else f"No slot can start: {error}.") from None
            self._run = AgentRun(self, self._setup, self._parents, self._memory // self._count)
            if self._setup.distributed:
                from fastmr.shuffle.client import Connections
                from fastmr.shuffle.server import ShuffleServer

                self._run.connections = Connections(self._setup)
                self._server = ShuffleServer(self._setup, self._run)
        except Error as error:
            for slot in self._slots.values():
                slot.reap()
            self._channel.send(wire.Leaving(str(error)))
            raise

    def _work(self) -> None:
        next_beat = 0.0
        while not self._leaving and not (self._link_ended.is_set() and self._calls.empty()):
            with suppress(Empty):
                action, arguments = self._calls.get(timeout=BEAT_SECONDS)
                action(*arguments)
            if (now := time.monotonic()) >= next_beat:
                next_beat = now + BEAT_SECONDS
                if (beat := self._run.beat()) != wire.Beat():
                    self.send(beat)

    def send(self, message: wire.FromAgent) -> None:
        self._outbox.send(message)

    def send_now(self, message: wire.Upload) -> None:
        self._channel.send(message)

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        self._calls.put((action, arguments))

    def later(self, chore: Callable[..., object], *arguments: Any) -> None:
        self._chores.put((chore, arguments))

    def _do_chores(self) -> None:
        self._clocks.append(time.pthread_getcpuclockid(get_ident()))
        while call := self._chores.get():
            with suppress(OSError):
                call[0](*call[1])
        self._clocks.pop()

    def _activity(self) -> int:
        """Changes unless the main thread and the cleaner both hang: a thread that waits for a disk uses no CPU time."""
        with suppress(OSError):
            return sum(map(time.clock_gettime_ns, self._clocks))
        return 0

    def _sign_of_life(self) -> wire.Beat | wire.Stuck:
        earlier, self._cpu_time = self._cpu_time, self._activity()
        return wire.Stuck() if earlier == self._cpu_time else wire.Beat()

    def _read_link(self) -> None:
        decoder = msgpack.Decoder(wire.ToAgent)
        try:
            while not isinstance(message := self._channel.receive(decoder), wire.Stop):
                if isinstance(message, wire.Supply) and self._packages:
                    self._packages.heard(message)
                else:
                    self.post(self._obey, message)
            self._stop = message
        except OSError as error:
            self._channel.interrupt(str(error))
        self._link_ended.set()
        self.post(lambda: None)
        earlier = self._activity()
        while not self._closed.wait(self._setup.timeout):
            if earlier == (earlier := self._activity()):
                os._exit(1)

    def _leave(self, reason: str) -> None:
        self._leaving = reason
        self.send(wire.Leaving(reason))

    def _obey(self, message: wire.ToAgent) -> None:
        try:
            self._run.obey(message)
        except OSError as error:
            self._leave(scratch.trouble(self._name, error))

    def free_slot(self) -> Slot | None:
        """An idle slot. One that died is replaced only now, when there is work for it."""
        for slot in self._slots.values():
            if slot.serial is None:
                return slot
        for number in range(self._count):
            if number not in self._slots:
                self._slots[number] = slot = Slot(number, self._count)
                self._listen_to(slot)
                return slot
        return None

    def _listen_to(self, slot: Slot) -> None:
        slot.listen(lambda slot, message: self.post(self._heard, slot, message))

    def _heard(self, slot: Slot, message: Any) -> None:
        round = self._run.round
        if message is not None:
            if round:
                round.heard(slot, message)
            return
        del self._slots[slot.number]
        status = slot.reap()
        if round:
            round.died(slot, status, slot.ordinal())
            round.start_waiting()
        slot.close()
