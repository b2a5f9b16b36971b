"""The one process on each host that talks to the driver. It runs no user code, so it answers whatever a task does.

Its main thread owns all state, and runs what other threads post. The slots are forked before any thread exists.
"""

import os
import resource
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import TYPE_CHECKING, Any

from msgspec import msgpack, structs

import fastmr.worker.slot  # noqa: F401  Imported here once, it comes free to every forked slot.
from fastmr import capacity
from fastmr.code.bundle import unpack
from fastmr.errors import Error
from fastmr.wire import auth
from fastmr.wire import messages as wire
from fastmr.wire.channel import Channel, Outbox
from fastmr.worker import scratch
from fastmr.worker.disposal import Disposal
from fastmr.worker.orders import Load
from fastmr.worker.pool import Slot
from fastmr.worker.shift import Shift

if TYPE_CHECKING:
    from fastmr.shuffle.server import Server

HANDSHAKE_SECONDS = 60
BEAT_SECONDS = 0.2
OPEN_FILES = 10_240
PATIENCE = 6
"""An agent waits this many times longer for a silent driver than the driver waits for it."""

_Call = tuple[Callable[..., object], tuple[Any, ...]]


def serve(read_fd: int, write_fd: int, secret: bytes, own: wire.HostSettings | None = None) -> int:
    """Work for the driver at the other end. Return 0 when the run ends or on SIGTERM, and 1 if the link breaks.

    What is set in `own` overrides the driver's settings. A handshake that fails raises `auth.Refused` or another
    `OSError`, and a host that cannot work raises `Error`. Call this on the main thread.
    """
    channel = Channel(read_fd, write_fd, HANDSHAKE_SECONDS)
    auth.prove(channel, secret, calling=True)
    auth.check_versions(channel, driver=False)
    return _serve(channel, secret, own)


def _serve(channel: Channel, secret: bytes, own: wire.HostSettings | None) -> int:
    setup: wire.Setup | wire.Stop = channel.receive(msgpack.Decoder(wire.Setup | wire.Stop))
    if isinstance(setup, wire.Stop):
        return 0
    if own:
        given = {name: value for name, value in structs.asdict(own).items() if value}
        setup.settings = structs.replace(setup.settings, **given)
    channel.timeout = setup.timeout * PATIENCE if setup.distributed else None
    return _Agent(channel, setup, secret).run()


def main(fd: int) -> int:
    """The agent on the driver's own machine. The driver reports what goes wrong."""
    channel = Channel(fd, fd)
    with suppress(OSError, Error):
        return _serve(channel, bytes(channel.receive_frame()), None)
    return 1


class _Agent:
    def __init__(self, channel: Channel, setup: wire.Setup, secret: bytes) -> None:
        self.channel = channel
        self._setup = setup
        self._secret = secret
        self._name = setup.settings.name
        self._count = setup.settings.slots or capacity.cores()
        self._memory = setup.settings.memory or capacity.memory() // 2
        self._calls: SimpleQueue[_Call] = SimpleQueue()
        self._chores: SimpleQueue[_Call | None] = SimpleQueue()
        self._slots: dict[int, Slot] = {}
        self._shift: Shift | None = None
        self._server: Server | None = None
        self._unpacked = self._blob_folder = ""
        self._disposal = Disposal()
        self._status: int | None = None

    def run(self) -> int:
        self._open()
        previous = signal.signal(signal.SIGTERM, lambda *_: self.post(self._leave))
        self.outbox = Outbox(self.channel, wire.Beat, self._setup.timeout / 10)
        cleaner = Thread(target=self._do_chores, name="fastmr-cleaner", daemon=True)
        reader = Thread(target=self._read_link, name="fastmr-link", daemon=True)
        try:
            cleaner.start()
            reader.start()
            for slot in self._slots.values():
                self._listen_to(slot)
            address, port = self._setup.settings.address, self._server.port if self._server else 0
            self.outbox.send(wire.Joined(self._name, self._count, self._memory, address, port))
            return self._work()
        finally:
            self._disposal.hurry = True
            for slot in self._slots.values():
                slot.kill()
            self._end_shift(resumable=self._status == 1)
            self.later(self._code.sweep)
            self._chores.put(None)
            if self._server:
                self._server.close()
            for slot in self._slots.values():
                slot.reap()
            cleaner.join()
            self._disposal.bequeath()
            self.outbox.close(timeout=1)
            reader.join()
            signal.signal(signal.SIGTERM, previous)

    def _open(self) -> None:
        # Each slot takes five descriptors here, and its merges need fewer passes the more files they may open.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES if hard < 0 else min(OPEN_FILES, hard), hard))
        private = {self.channel.read_fd, self.channel.write_fd}
        for fd in private - {0, 1, 2}:
            os.set_inheritable(fd, False)
        try:
            try:
                self._parents = scratch.prepare(self._setup.settings.scratch)
                self._code = scratch.Scratch(self._parents[:1], f"code-{self._setup.nonce.hex()}", self._disposal)
                for number in range(self._count):
                    self._slots[number] = Slot(number, self._count, fork=True, private=private)
                    private.update(self._slots[number].private)
            except OSError as error:
                where = error.filename is not None
                raise Error(scratch.trouble(self._name, error) if where else f"No slot can start: {error}.") from None
            if self._setup.distributed:
                from fastmr.shuffle.server import Server

                self._server = Server(self._setup, self._secret, lambda: self._shift)
        except Error as error:
            for slot in self._slots.values():
                slot.reap()
            self.channel.send(wire.Leaving(str(error)))
            raise

    def _work(self) -> int:
        next_beat = 0.0
        while self._status is None:
            try:
                action, arguments = self._calls.get(timeout=BEAT_SECONDS)
            except Empty:
                pass
            else:
                action(*arguments)
            if self._shift and (now := time.monotonic()) >= next_beat:
                next_beat = now + BEAT_SECONDS
                fetcher = self._shift.fetcher
                self.outbox.send(wire.Beat(self._shift.progress(), fetcher.take_count() if fetcher else 0))
        return self._status

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        """Have the main thread make this call."""
        self._calls.put((action, arguments))

    def later(self, chore: Callable[..., object], *arguments: Any) -> None:
        """Make this call off the main thread, in order, and before the agent exits."""
        self._chores.put((chore, arguments))

    def _do_chores(self) -> None:
        while call := self._chores.get():
            with suppress(OSError):
                call[0](*call[1])

    def _read_link(self) -> None:
        decoder = msgpack.Decoder(wire.ToAgent)
        status = 1
        with suppress(OSError):
            while not isinstance(message := self.channel.receive(decoder), wire.Stop):
                self.post(self._obey, message)
            status = 0
        self.post(setattr, self, "_status", status)

    def _leave(self) -> None:
        self.outbox.send(wire.Leaving("it was told to stop (SIGTERM)"))
        self._status = 0

    def _obey(self, message: wire.ToAgent) -> None:
        shift = self._shift
        match message:
            case wire.Run() if shift:
                shift.accept(message)
            case wire.Published() if shift:
                shift.published(self._setup.id, message)
            case wire.Reserve() if shift and shift.fetcher:
                shift.fetcher.reserve(message.partitions)
            case wire.Data() if shift:
                shift.answer(message)
            case wire.Kill() if shift:
                shift.kill(message.serial)
            case wire.Begin():
                self.outbox.send(self._begin(message))
            case wire.End():
                self._end_shift(resumable=False)

    def _begin(self, begin: wire.Begin) -> wire.Ready:
        self._end_shift(resumable=False)
        ready = wire.Ready(begin.round, [], [], [], [])
        folders = scratch.Scratch(self._parents, begin.token, self._disposal)
        if begin.stale_token:
            self.later(scratch.Scratch(self._parents, begin.stale_token, self._disposal).sweep)
        try:
            folders.create()
            if (begin.bundle or begin.blobs) and not self._blob_folder:
                self._code.create()
                self._blob_folder = self._code.path(1)
                os.mkdir(self._blob_folder)
            for name, data in begin.blobs.items():
                with open(os.path.join(self._blob_folder, name), "wb") as file:
                    file.write(data)
            if begin.bundle:
                self._unpacked = unpack(begin.bundle, self._code.path(0))
        except OSError as error:
            ready.error = scratch.trouble(self._name, error)
        memory = self._memory // self._count
        load = Load(
            self._name,
            memory,
            begin.reducers,
            begin.token,
            begin.program,
            begin.destination,
            begin.environment,
            self._unpacked,
            self._blob_folder,
        )
        shift = Shift(self, begin, load, folders)
        shift.outputs = folders.take_over()
        ready.kept = list(shift.outputs)
        if begin.survey:
            from fastmr.worker.survey import survey

            try:
                shift.inputs = survey(begin.survey, ready)
            except (OSError, Error) as error:
                ready.survey_error = str(error)
        if self._server:
            from fastmr.shuffle.fetcher import Fetcher

            shift.fetcher = Fetcher(
                self._setup,
                self._secret,
                begin.round,
                place=folders.path,
                arrived=lambda: self.post(shift.start_waiting),
                complain=lambda message: self.post(self._complain, shift, message),
            )
        self._shift = shift
        return ready

    def _complain(self, shift: Shift, message: wire.Missing | wire.Unreachable) -> None:
        if shift is self._shift:
            self.outbox.send(message)

    def _end_shift(self, *, resumable: bool) -> None:
        shift, self._shift = self._shift, None
        if shift:
            shift.end()
            if resumable:
                self.later(shift.scratch.release, list(shift.outputs.values()))
            else:
                self.later(shift.scratch.sweep)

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
        if message is not None:
            if self._shift:
                self._shift.heard(slot, message)
            return
        del self._slots[slot.number]
        status = slot.reap()
        if self._shift:
            self._shift.died(slot, status)
            self._shift.start_waiting()
        slot.close()
