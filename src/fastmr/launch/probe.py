"""A host's side of a survey: it describes itself, listens where its shuffle server would, and calls other hosts."""

import os
import shutil
import socket
import tempfile
from contextlib import ExitStack, suppress

from msgspec import Struct, json

from fastmr import capacity
from fastmr.launch.greeting import read_line, write_line
from fastmr.wire.channel import Channel
from fastmr.wire.messages import HostSettings
from fastmr.wire.server import listen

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


def _try(address: tuple[str, int]) -> str:
    """Why the address cannot be reached, or nothing if it can."""
    try:
        socket.create_connection(address, _CALL_SECONDS).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""
