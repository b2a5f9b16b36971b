"""One round as one host works it: its attempts, from their arrival to their report.

All methods run on the agent's main thread. What blocks for long (fetching, uploading, deleting) has threads of its
own, which come back through `AgentServices.post`.
"""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import structs

from fastmr.spec import MAP_OUTPUT, Done, Failed, Progress
from fastmr.wire import messages as wire
from fastmr.worker import disposal, scratch
from fastmr.worker.orders import Assign, Load, Outcome, upload_folder
from fastmr.worker.process import describe, signal_name

if TYPE_CHECKING:
    from fastmr.shuffle.client import Connections
    from fastmr.shuffle.fetcher import Fetcher
    from fastmr.worker.sharing import SharedReduce

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)
_UPLOAD_BYTES = 1 << 20


class TaskSlot(Protocol):
    """Runs one attempt at a time: `pool.Slot`, or for an inline run the driver itself."""

    number: int
    serial: int | None

    def assign(self, load: Load, order: Assign) -> None: ...

    def send(self, message: object) -> None: ...

    def printed(self) -> list[str]: ...

    def news(self) -> list[str]: ...

    def reap(self) -> int: ...


class AgentServices(Protocol):
    """What the agent lends to a run."""

    def send(self, message: wire.FromAgent) -> None:
        """Queue a message for the driver."""

    def send_now(self, message: wire.Upload) -> None:
        """Block until the link has taken it."""

    def post(self, action: Callable[..., object], *arguments: Any) -> None:
        """Have the main thread make this call."""

    def later(self, chore: Callable[..., object], *arguments: Any) -> None:
        """Make this call off the main thread, in order, and before the agent exits."""

    def free_slot(self) -> TaskSlot | None: ...


class _Work:
    def __init__(self, run: wire.Run, folder: str) -> None:
        self.run = run
        self.folder = folder
        self.slot: TaskSlot | None = None
        self.progress = Progress(0.0, 0, {})
        self.began = False
        self.shared: SharedReduce | None = None
        """Its pieces, if it is a reduce that the slots share."""
        self.whole: _Work | None = None
        """The reduce of which it is a piece."""


class AgentRound:
    def __init__(
        self, services: AgentServices, maps: int, load: Load, folders: scratch.Scratch, outputs: dict[int, str]
    ) -> None:
        self.fetcher: Fetcher | None = None
        self._connections: Connections | None = None
        self._services, self._maps, self._load, self._scratch, self._outputs = services, maps, load, folders, outputs
        self._boundaries: list[bytes] = []
        self._local: dict[int, str] = {}
        self._listed: list[tuple[int, str]] | None = None
        self._work: dict[int, _Work] = {}
        self._waiting: list[_Work] = []
        self._held: list[tuple[float, wire.Began | wire.Ended]] = []
        """What the driver has yet to be told, each with the time at which it happened."""

    def connect(self, setup: wire.Setup, connections: "Connections") -> None:
        """Let the round fetch from other hosts."""
        from fastmr.shuffle.fetcher import Fetcher

        self._connections = connections
        self.fetcher = Fetcher(
            setup,
            connections,
            place=self._scratch.path,
            arrived=lambda: self._services.post(self.start_waiting),
            complain=lambda message: self._services.post(self._complain, message),
        )

    def _complain(self, message: wire.Missing | wire.Unreachable) -> None:
        if self.fetcher:
            self._services.send(message)

    def accept(self, runs: list[wire.Run]) -> None:
        for run in runs:
            self._enqueue(run)
        self.start_waiting()

    def _enqueue(self, run: wire.Run) -> None:
        if run.task.kind == "map":
            self._boundaries = run.task.boundaries = run.task.boundaries or self._boundaries
        work = self._work[run.serial] = _Work(run, self._scratch.path(run.serial))
        if run.task.kind == "reduce":
            self._waiting.append(work)
            if self.fetcher:
                self.fetcher.need(run.task.index)
        else:
            self._waiting.insert(sum(other.run.task.kind != "reduce" for other in self._waiting), work)

    def learn(self, host: int, news: wire.Locations) -> None:
        self._listed = None
        for location in news.locations:
            if location.host == host:
                self._local[location.map] = self._outputs[location.serial]
            else:
                self._local.pop(location.map, None)
        if self.fetcher:
            self.fetcher.learn(news)
        self.start_waiting()

    def start_waiting(self) -> None:
        """Give free slots to the attempts that have their input. A reduce that lacks some holds no slot."""
        queued = self._fill_slots()
        # An attempt makes two reports. The driver is asked for more work when about half of the queue has been used.
        if len(self._held) >= 2 * queued:
            self.send_held()

    def _fill_slots(self) -> int:
        """Return how many attempts are left waiting, or 0 if a slot may be idle."""
        for work in self._waiting[:]:
            if work not in self._waiting:  # It was a piece of a reduce that has just failed.
                continue
            try:
                if (order := self._order(work)) is None:
                    continue
                if (slot := self._services.free_slot()) is None:
                    return len(self._waiting)
                if not work.began:
                    os.mkdir(work.folder)
            except OSError as error:
                failure = Failed(cause="host", message=scratch.trouble(self._load.host, error))
                self._report(work, wire.Ended(work.run.serial, failure))
                continue
            self._waiting.remove(work)
            work.slot = slot
            slot.assign(self._load, order)
            if not (work.began or work.whole):
                self._held.append((time.monotonic(), wire.Began(order.serial, slot.number)))
            work.began = True
        return 0

    def send_held(self) -> None:
        held, self._held, now = self._held, [], time.monotonic()
        for when, message in held:
            message.age = now - when
        if held:
            self._services.send(wire.Reports([message for _, message in held]))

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

    def end(self) -> list[str]:
        """Stop everything, and return the fetched files that are left to remove."""
        for serial in list(self._work):
            self.kill(serial)
        fetcher, self.fetcher = self.fetcher, None
        return fetcher.stop() if fetcher else []

    def beat(self) -> wire.Beat:
        self.send_held()
        for serial, work in self._work.items():
            if work.whole and work.whole.shared:
                work.whole.shared.progress[serial] = work.progress
        progress = {
            serial: work.shared.overall(work.progress) if work.shared else work.progress
            for serial, work in self._work.items()
            if work.began and not work.whole
        }
        printed = [
            ((work.whole or work).run.serial, texts)
            for work in self._work.values()
            if work.slot and any(texts := work.slot.news())
        ]
        return wire.Beat(progress, self.fetcher.take_count() if self.fetcher else 0, printed=printed)

    def answer(self, data: wire.Data) -> None:
        if (work := self._work.get(data.serial)) and work.slot:
            work.slot.send(data)

    def heard(self, slot: TaskSlot, message: wire.Beat | wire.Read | Outcome) -> None:
        if (work := self._work_in(slot)) is None:
            return
        if isinstance(message, wire.Beat):
            work.progress = message.progress.get(work.run.serial, work.progress)
        elif isinstance(message, Outcome):
            unseen, (stdout, stderr) = slot.news(), slot.printed()
            ended = wire.Ended(work.run.serial, message.result, stdout, stderr, unseen)
            if not (work.whole and isinstance(message.result, Failed)):  # A failed piece may have left state behind.
                work.slot = slot.serial = None
            if message.uploads and not work.whole:
                Thread(target=self._upload, args=(work, message.uploads, ended), daemon=True).start()
            else:
                self._report(work, ended, hold=isinstance(message.result, Done))
            self.start_waiting()
        elif holder := work.run.elsewhere[message.path]:
            Thread(target=self._read_from, args=(holder, message), name="fastmr-input", daemon=True).start()
        else:
            self._services.send(message)

    def died(self, slot: TaskSlot, status: int, ordinal: int) -> None:
        """`ordinal` is that of the record in user code, or -1."""
        if (work := self._work_in(slot)) is None:
            return
        work.slot = None
        task, unseen, (stdout, stderr) = work.run.task, slot.news(), slot.printed()
        message = f"The process that ran {task.kind} {task.index} on {self._load.host} {describe(status)}."
        if status >= 0:
            message += " A job's functions must return or raise, not end the process."
        elif status == -signal.SIGKILL:
            message += " If the host ran out of memory, lower memory (--memory) or workers (--workers)."
        failure = Failed(cause="user", message=f"{message}\n{stderr[-2000:]}".strip())
        if -status in _CRASHES and ordinal >= 0:
            failure.cause, failure.ordinal, failure.signal = "crash", ordinal, signal_name(status)
        self._report(work, wire.Ended(work.run.serial, failure, stdout, stderr, unseen))

    def _work_in(self, slot: TaskSlot) -> _Work | None:
        work = self._work.get(-1 if slot.serial is None else slot.serial)
        return work if work and work.slot is slot else None

    def _read_from(self, holder: wire.Peer, request: wire.Read) -> None:
        assert self._connections
        self._services.post(self.answer, self._connections.read_input(holder, request))

    def _upload(self, work: _Work, files: dict[str, str], ended: wire.Ended) -> None:
        def sent(_: int) -> bool:
            work.progress = structs.replace(work.progress, steps=work.progress.steps + 1)
            return ended.serial in self._work

        try:
            for name, path in files.items():
                upload(self._services, ended.serial, os.fsencode(name), os.fsencode(path), sent)
        except OSError as error:
            ended.result = Failed(cause="host", message=scratch.trouble(self._load.host, error))
        self._services.post(self._report, work, ended)

    def _report(self, work: _Work, ended: wire.Ended, *, hold: bool = False) -> None:
        """With `hold`, a call of `start_waiting` must follow."""
        if ended.serial not in self._work:
            return
        if work.whole:
            self._piece_ended(work, work.whole, ended)
        elif isinstance(ended.result, Done) and ended.result.cuts:
            self._share(work, ended.result)
        else:
            keep = isinstance(ended.result, Done) and work.run.task.kind == "map" and self._load.reducers > 0
            if keep:
                self._outputs[ended.serial] = os.path.join(work.folder, MAP_OUTPUT)
            if work.shared:
                work.shared.complete(ended)
            self._held.append((time.monotonic(), ended))
            if not hold:
                self.send_held()
            self._close(work, keep=keep)

    def _share(self, work: _Work, cut: Done) -> None:
        from fastmr.worker.sharing import SharedReduce

        shared = work.shared = SharedReduce(work.run.task, cut)
        for run in shared.pieces:
            piece = self._work[run.serial] = _Work(run, os.path.join(work.folder, str(run.serial)))
            piece.whole = work
            shared.folders.append(piece.folder)
            self._waiting.append(piece)

    def _piece_ended(self, piece: _Work, whole: _Work, ended: wire.Ended) -> None:
        """After the last piece the part is written. If one fails, or writes a side output, one slot does it all."""
        shared = whole.shared
        assert shared
        self._close(piece, keep=True)
        if isinstance(ended.result, Done) and not ended.result.files:
            shared.ended[ended.serial] = ended
            if len(shared.ended) < len(shared.pieces):
                return
            whole.run = structs.replace(whole.run, task=shared.join())
        else:
            self._stop_pieces(whole)
            whole.run, whole.shared = structs.replace(whole.run, task=shared.whole), None
        self._waiting.insert(0, whole)
        self._services.post(self.start_waiting)

    def _stop_pieces(self, work: _Work) -> None:
        for piece in work.shared.pieces if work.shared else ():
            self.kill(piece.serial)

    def _close(self, work: _Work, *, keep: bool) -> None:
        del self._work[work.run.serial]
        self._stop_pieces(work)
        with suppress(ValueError):
            self._waiting.remove(work)
        if work.slot:
            work.slot.reap()  # Until it has gone it could still create files.
        if self.fetcher:
            self._services.later(disposal.remove, upload_folder(work.folder))
            if work.run.task.kind == "reduce" and not work.whole:
                self.fetcher.done_with(work.run.task.index)
        if not keep:
            try:
                os.rmdir(work.folder)  # Most are empty, and not worth waking another thread for.
            except OSError:
                self._services.later(disposal.remove, work.folder)


def upload(services: AgentServices, serial: int, name: bytes, path: bytes, sent: Callable[[int], bool]) -> None:
    """Send a file to the driver, one piece in memory at a time, for as long as `sent` is true of each piece's size."""
    with open(path, "rb", 0) as file:
        while True:
            offset, data = file.tell(), file.read(_UPLOAD_BYTES)
            services.send_now(wire.Upload(serial, name, offset, data))
            if not (sent(len(data)) and data):
                return
