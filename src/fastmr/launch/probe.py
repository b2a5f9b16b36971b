"""A host's side of a survey: it describes itself, listens where its shuffle server would, and calls other hosts."""

import os
import shutil
import socket
import tempfile
from contextlib import ExitStack, closing, suppress

from msgspec import Struct, json

from fastmr import capacity
from fastmr.launch.greeting import Request, read_line, write_line
from fastmr.provision.cache import Cache, CacheError
from fastmr.provision.receiving import Receiver
from fastmr.wire.channel import Channel
from fastmr.wire.messages import HostSettings
from fastmr.wire.server import listen
from fastmr.worker.packages import has_module, needed

_CALL_SECONDS = 3


class Facts(Struct):
    """What a host says about itself."""

    cores: int
    memory: int
    scratch: dict[str, int] = {}
    """The free bytes of each scratch folder that can be used."""
    port: int = 0
    """Where it listens for the survey, or 0 if it cannot."""
    problems: list[str] = []


def answer(channel: Channel, settings: HostSettings) -> None:
    """Describe this host, then call each address that the driver sends, until it hangs up."""
    facts = Facts(capacity.cores(), capacity.memory())
    if settings.memory and settings.memory > facts.memory:
        facts.problems.append(f"memory= is more than its {facts.memory >> 20:,} MB. Lower it.")
    for folder in settings.scratch or (tempfile.gettempdir(),):
        try:
            os.makedirs(folder, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder):
                facts.scratch[folder] = shutil.disk_usage(folder).free
        except OSError as error:
            facts.problems.append(f"It cannot write to {folder}: {error.strerror}. Name another folder with scratch=.")
    with ExitStack() as cleanup:
        try:
            facts.port = cleanup.enter_context(listen(settings.address, settings.port or 0)).getsockname()[1]
        except OSError as error:
            facts.problems.append(
                f"It cannot listen on port {settings.port}: {error}. Choose another port=; ssh's own is ssh_port=."
            )
        write_line(channel, facts)
        with suppress(ConnectionError):
            while True:
                write_line(channel, _try(json.decode(read_line(channel), type=tuple[str, int])))


def answer_for_imports(channel: Channel, request: Request, cache_folder: str) -> None:
    """Tell the driver which parcels a task that imports these modules would have to fetch."""

    def exchange(question: bytes) -> bytes:
        channel.send_frame(question)
        return bytes(channel.receive_frame())

    with closing(Cache(cache_folder, request.cache_limit)) as cache:
        receiver = Receiver(cache, exchange)
        try:
            lacking = [name for name in request.imports if not has_module(name)]
            offers = {offer.id: offer for name in lacking for offer in needed(receiver, "module", name)}
            missing = [id for id in offers if not cache.has(id)]
            if missing and request.send:
                receiver.obtain(list(offers.values()))
            receiver.ask("result", missing)
        except CacheError as error:
            receiver.ask("fail", str(error))


def _try(address: tuple[str, int]) -> str:
    """Why the address cannot be reached, or nothing if it can."""
    try:
        socket.create_connection(address, _CALL_SECONDS).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""
