"""One round as one agent works it: its attempts from arrival to report, its map output, and its scratch.

All methods run on the agent's main thread. What blocks for long (fetching, uploading, deleting) has threads of its
own, which come back through `Station.post`.
"""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import structs

from fastmr.task.spec import MAP_OUTPUT, Done, Failed, Progress
from fastmr.wire import messages as wire
from fastmr.wire.channel import Channel, Outbox
from fastmr.worker import disposal, scratch
from fastmr.worker.orders import Assign, Load, Outcome
from fastmr.worker.pool import Slot
from fastmr.worker.process import describe, signal_name
from fastmr.worker.workplace import upload_folder

if TYPE_CHECKING:
    from fastmr.shuffle.fetcher import Fetcher

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_UPLOAD_BYTES = 1 << 20


class Station(Protocol):
    """What the agent lends to a shift."""

    channel: Channel
    outbox: Outbox

    def post(self, action: Callable[..., object], *arguments: Any) -> None: ...

    def free_slot(self) -> Slot | None: ...

    def later(self, chore: Callable[..., object], *arguments: Any) -> None: ...


class _Work:
    def __init__(self, run: wire.Run, folder: str) -> None:
        self.run = run
        self.folder = folder
        self.slot: Slot | None = None
        self.progress = Progress(0.0, 0, {})


class Shift:
    def __init__(self, station: Station, begin: wire.Begin, load: Load, folders: scratch.Scratch) -> None:
        self.number = begin.round
        self.scratch = folders
        self.outputs: dict[int, str] = {}
        """Map output on this host: serial -> file. The shuffle server reads it, and `inputs`, from its threads."""
        self.inputs: set[bytes] = set()
        self.fetcher: Fetcher | None = None
        self._station = station
        self._load = load
        self._maps = begin.maps
        self._boundaries: list[bytes] = []
        self._local: dict[int, str] = {}
        self._listed: list[tuple[int, str]] | None = None
        self._work: dict[int, _Work] = {}
        self._waiting: list[_Work] = []

    def accept(self, run: wire.Run) -> None:
        if run.task.kind == "map":
            self._boundaries = run.task.boundaries = run.task.boundaries or self._boundaries
        work = self._work[run.serial] = _Work(run, self.scratch.path(run.serial))
        if run.task.kind == "reduce":
            self._waiting.append(work)
            if self.fetcher:
                self.fetcher.need(run.task.index)
        else:
            self._waiting.insert(0, work)
        self.start_waiting()

    def published(self, host: int, news: wire.Published) -> None:
        self._listed = None
        for location in news.locations:
            if location.host == host:
                self._local[location.map] = self.outputs[location.serial]
            else:
                self._local.pop(location.map, None)
        if self.fetcher:
            self.fetcher.learn(news)
        self.start_waiting()

    def start_waiting(self) -> None:
        """Give free slots to the attempts that have their input. A reduce that lacks some holds no slot."""
        for work in self._waiting[:]:
            try:
                if (order := self._order(work)) is None:
                    continue
                if (slot := self._station.free_slot()) is None:
                    return
                os.mkdir(work.folder)
            except OSError as error:
                failure = Failed(cause="host", message=scratch.trouble(self._load.host, error))
                self._report(work, wire.Ended(work.run.serial, failure))
                continue
            self._waiting.remove(work)
            work.slot = slot
            slot.assign(self._load, order)
            self._station.outbox.send(wire.Began(order.serial, slot.number))

    def _order(self, work: _Work) -> Assign | None:
        run = work.run
        if run.task.kind != "reduce":
            return Assign(run.serial, run.task, work.folder, list(run.elsewhere))
        lacking = self._maps - len(self._local)
        fetched = self.fetcher.segments(run.task.index, lacking) if self.fetcher else None if lacking else []
        if fetched is None:
            return None
        if self._listed is None:
            self._listed = sorted(self._local.items())
        return Assign(run.serial, run.task, work.folder, local=self._listed, fetched=fetched)

    def kill(self, serial: int) -> None:
        if work := self._work.get(serial):
            self._close(work, keep=False)

    def end(self) -> None:
        for serial in list(self._work):
            self.kill(serial)
        if self.fetcher:
            self.fetcher.stop()

    def progress(self) -> dict[int, Progress]:
        return {serial: work.progress for serial, work in self._work.items() if work not in self._waiting}

    def answer(self, data: wire.Data) -> None:
        if (work := self._work.get(data.serial)) and work.slot:
            work.slot.send(data)

    def heard(self, slot: Slot, message: wire.Beat | wire.Read | Outcome) -> None:
        work = self._work.get(-1 if slot.serial is None else slot.serial)
        if work is None or work.slot is not slot:
            return
        serial = work.run.serial
        if isinstance(message, wire.Beat):
            work.progress = message.progress.get(serial, work.progress)
        elif isinstance(message, Outcome):
            ended = wire.Ended(serial, message.result, *slot.printed())  # type: ignore[arg-type]
            if message.input_lost:
                ended.mishap = "input-host"
            work.slot = slot.serial = None
            if message.uploads:
                Thread(target=self._upload, args=(work, message.uploads, ended), daemon=True).start()
            else:
                self._report(work, ended)
            self.start_waiting()
        elif (holder := work.run.elsewhere[message.path]) and self.fetcher:
            self.fetcher.read_input(holder, message, lambda data: self._station.post(self.answer, data))
        else:
            self._station.outbox.send(message)

    def died(self, slot: Slot, status: int) -> None:
        work = self._work.get(-1 if slot.serial is None else slot.serial)
        if work is None or work.slot is not slot:
            return
        work.slot = None
        task, (stdout, stderr) = work.run.task, slot.printed()
        message = f"The process that ran {task.kind} {task.index} on {self._load.host} {describe(status)}."
        if status >= 0:
            message += " A job's functions must return or raise, not end the process."
        elif status == -signal.SIGKILL:
            message += " If the host ran out of memory, lower memory (--memory) or workers (--workers)."
        ended = wire.Ended(work.run.serial, Failed(cause="user", message=f"{message}\n{stderr[-2000:]}".strip()))
        ended.stdout, ended.stderr = stdout, stderr
        if -status in _CRASHES and slot.ordinal() >= 0:
            ended.mishap, ended.ordinal, ended.signal = "crash", slot.ordinal(), signal_name(status)
        self._report(work, ended)

    def _upload(self, work: _Work, files: dict[str, str], ended: wire.Ended) -> None:
        """Blocks on the link, so that no more than one piece is in memory."""
        try:
            for name, path in files.items():
                with open(path, "rb", 0) as file:
                    while ended.serial in self._work:
                        data = file.read(_UPLOAD_BYTES)
                        self._station.channel.send(wire.Upload(self.number, ended.serial, name, data))
                        work.progress = structs.replace(work.progress, steps=work.progress.steps + 1)
                        if not data:
                            break
        except OSError as error:
            ended.result = Failed(cause="host", message=scratch.trouble(self._load.host, error))
        self._station.post(self._report, work, ended)

    def _report(self, work: _Work, ended: wire.Ended) -> None:
        if ended.serial in self._work:
            path = os.path.join(work.folder, MAP_OUTPUT)
            keep = isinstance(ended.result, Done) and work.run.task.kind == "map" and self._load.reducers > 0
            if keep:
                self.outputs[ended.serial] = path
            self._station.outbox.send(ended)
            self._close(work, keep=keep)

    def _close(self, work: _Work, *, keep: bool) -> None:
        del self._work[work.run.serial]
        with suppress(ValueError):
            self._waiting.remove(work)
        if work.slot:
            work.slot.kill()
            work.slot.reap()  # Until it has gone it could still create files.
        if self.fetcher:
            self._station.later(disposal.remove, upload_folder(work.folder))
            if work.run.task.kind == "reduce":
                self.fetcher.done_with(work.run.task.index)
        if not keep:
            self._station.later(disposal.remove, work.folder)
