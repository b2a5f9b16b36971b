"""One run as one host works it: its scratch, what it has been sent, its kept parts, and its current round.

All methods but `locate` run on the agent's main thread. What blocks for long has a thread of its own.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Thread
from typing import TYPE_CHECKING

from fastmr.code.bundle import unpack
from fastmr.storage.names import kept_name
from fastmr.wire import messages as wire
from fastmr.worker import disposal, scratch
from fastmr.worker.orders import Load
from fastmr.worker.round import AgentRound, AgentServices, upload

if TYPE_CHECKING:
    from fastmr.shuffle.client import Connections

_COPY_BYTES = 4 << 20


class AgentRun:
    def __init__(self, services: AgentServices, setup: wire.Setup, parents: list[str], slot_memory: int) -> None:
        self.outputs: dict[int, str] = {}
        """Map output on this host: serial -> file."""
        self.round: AgentRound | None = None
        self.connections: Connections | None = None
        """To the other hosts, if the run may have any."""
        self.disposal = disposal.Disposal()
        self._services, self._setup, self._parents, self._slot_memory = services, setup, parents, slot_memory
        self._open = wire.Open("")
        self._scratch: scratch.Scratch | None = None
        self._kept = b""
        self._inputs: set[bytes] = set()
        self._programs: dict[str, bytes] = {}
        self._uploaded = 0

    def obey(self, message: wire.ToAgent) -> None:
        """Raises `OSError` if the host's scratch cannot be used."""
        round = self.round
        match message:
            case wire.Runs() if round:
                round.accept(message.runs)
            case wire.Locations() if round:
                round.learn(self._setup.id, message)
            case wire.Reserve() if round and round.fetcher:
                round.fetcher.reserve(message.partitions)
            case wire.Data() if round:
                round.answer(message)
            case wire.Kill() if round:
                round.kill(message.serial)
            case wire.Open():
                self._services.send(self._start(message))
            case wire.Survey():
                from fastmr.worker.survey import survey

                self._inputs = set()
                self._services.send(survey(message, self._inputs))
            case wire.Blob():
                with open(os.path.join(self._path("blobs"), message.digest), "wb") as file:
                    file.write(message.data)
            case wire.Begin():
                self._begin(message)
            case wire.End():
                self._end(keep=message.keep)
            case wire.Copy():
                Thread(target=self._copy, args=(message,), name="fastmr-copy", daemon=True).start()
            case wire.Drop() if self._scratch and (folder := self.locate(message.folder)):
                self._services.later(self._scratch.discard, [os.fsdecode(folder)])

    def locate(self, path: bytes) -> bytes | None:
        """Where an input file or a kept part is on this host. None for any other path."""
        if name := kept_name(path, self._open.kept):
            return self._kept + name
        return path if path in self._inputs else None

    def beat(self) -> wire.Beat:
        beat = self.round.beat() if self.round else wire.Beat()
        beat.transfers = self.connections.take_transfers() if self.connections else []
        if uploaded := self._uploaded:
            self._uploaded -= uploaded
            beat.transfers.append((self._setup.id, uploaded, 0.0))
        return beat

    def close(self, stop: wire.Stop | None) -> None:
        """With no `stop`, the driver has gone without a word."""
        keep = stop.keep if stop else self._open.resumable
        self._end(keep=True)
        if self.connections:
            self.connections.close()
        if self._scratch:
            parts = [self._path(scratch.KEPT)] if keep and scratch.kept_parts(self._path(scratch.KEPT)) else []
            self._services.later(self._scratch.release, [*map(os.path.dirname, self.outputs.values()), *parts] * keep)

    def _path(self, name: str) -> str:
        assert self._scratch
        return self._scratch.path(0, name)

    def _start(self, message: wire.Open) -> wire.Opened:
        for token in message.stale_tokens:
            self._services.later(scratch.Scratch(self._parents, token, self.disposal).release)
        folders = scratch.Scratch(self._parents, message.token, self.disposal)
        try:
            folders.create()
        except OSError:
            folders.release()
            raise
        self._open, self._scratch = message, folders
        os.mkdir(self._path("blobs"))
        self.outputs.update(folders.take_over())
        own = self._path(scratch.KEPT)
        self._kept = message.kept if message.local else os.fsencode(own)
        parts = [(message.kept + os.fsencode(part), os.path.getsize(own + part)) for part in scratch.kept_parts(own)]
        return wire.Opened(list(self.outputs), [] if message.local else parts)

    def _begin(self, begin: wire.Begin) -> None:
        assert self._scratch
        if begin.bundle:
            unpack(begin.bundle, self._path("code"))
        load = Load(
            host=self._setup.settings.name,
            memory=self._slot_memory,
            reducers=begin.reducers,
            token=self._open.token,
            program=self._programs.setdefault(begin.program_digest, begin.program),
            blobs=self._path("blobs"),
            destination=begin.destination,
            keep=self.locate(begin.keep) or b"",
            kept=(self._open.kept, self._kept),
            environment=begin.environment,
            unpacked="" if self._open.local else self._path("code"),
        )
        round = self.round = AgentRound(self._services, begin.maps, load, self._scratch, self.outputs)
        if self.connections:
            round.connect(self._setup, self.connections)

    def _end(self, *, keep: bool) -> None:
        round, self.round = self.round, None
        spent = round.end() if round else []
        while self.outputs and not keep:
            spent.append(os.path.dirname(self.outputs.popitem()[1]))
        if self._scratch and spent:
            self._services.later(self._scratch.discard, spent)

    def _copy(self, copy: wire.Copy) -> None:
        try:
            path = self.locate(copy.path) or b""
            if copy.source is None:
                upload(self._services, -1, copy.path, path, self._count_upload)
                return
            assert self.connections
            read, source = self.connections.read_input, copy.source
            _download(lambda offset: read(source, wire.Read(-1, copy.path, offset, _COPY_BYTES)), path)
            self._services.send(wire.Copied(copy.path, False))
        except OSError as error:
            self._services.send(wire.Copied(copy.path, copy.source is None, f"{self._setup.settings.name}: {error}"))

    def _count_upload(self, size: int) -> bool:
        self._uploaded += size
        return True


def _download(read: Callable[[int], wire.Data], path: bytes) -> None:
    """The file gets its name only once it is whole."""
    with suppress(FileExistsError):  # Never the run's scratch folder itself, which may just have been removed.
        os.mkdir(os.path.dirname(os.path.dirname(path)))
    with suppress(FileExistsError):
        os.mkdir(os.path.dirname(path))
    unfinished = b"%b.%b" % (path, os.urandom(4).hex().encode())
    with open(unfinished, "wb") as file:
        while not (data := read(file.tell())).error and file.write(data.data) and file.tell() < data.file_size:
            pass
    if data.error:
        raise OSError(data.error)
    os.rename(unfinished, path)
