"""The far end of an ssh connection: it greets, reads one request, and becomes an agent or answers a survey.

The greeting and the request are lines of JSON, so that hosts of any version get far enough to say which they have.
"""

import os
import sys
from contextlib import suppress
from ipaddress import ip_address

from msgspec import Struct, json

from fastmr.errors import Error
from fastmr.wire.auth import versions
from fastmr.wire.channel import Channel
from fastmr.wire.messages import HostSettings

GREETING = b"fastmr is here: "
_MAX_LINE = 1 << 16


class Greeting(Struct):
    """The addresses are the two ends of the ssh connection. A host's own name often resolves to its loopback."""

    versions: dict[str, str]
    driver_address: str
    address: str | None
    """None if ssh came through the loopback, so that this is the driver's machine under another name."""


class Request(Struct):
    settings: HostSettings
    secret: bytes | None = None
    """None asks for a survey."""
    folder: bytes = b""
    """The driver's working folder. A host that has it works there too."""


def read_line(channel: Channel) -> bytes:
    """The next line, or the next piece of a very long one. Nothing beyond it is taken from the channel."""
    line = bytearray()
    while len(line) < _MAX_LINE and (byte := channel.read(1)) != b"\n":
        line += byte
    return bytes(line)


def write_line(channel: Channel, message: object) -> None:
    channel.write(json.encode(message) + b"\n")


def expand(folders: tuple[str, ...]) -> tuple[str, ...]:
    """Folders from a hosts file, with this host's `~` and `$VARIABLES`."""
    return tuple(os.path.abspath(os.path.expanduser(os.path.expandvars(folder))) for folder in folders)


def main() -> int:
    # Whatever else reads standard input or prints in this process must not touch the connection.
    channel = Channel(os.dup(0), os.dup(1))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    try:
        driver, _, address, _ = (os.environ.get("SSH_CONNECTION") or "127.0.0.1 0 127.0.0.1 0").split()
        channel.write(b"\n" + GREETING)
        write_line(channel, Greeting(versions(), driver, None if ip_address(address).is_loopback else address))
        request = json.decode(read_line(channel), type=Request)
        if request.secret is None:
            from fastmr.launch.survey import answer

            answer(channel, request.settings)
            return 0
        from fastmr.worker.agent import serve

        own = HostSettings(request.settings.name, scratch=expand(request.settings.scratch))
        with suppress(OSError):
            os.chdir(request.folder)
        return serve(channel.read_fd, channel.write_fd, request.secret, own)
    except (OSError, Error) as error:
        print(error, file=sys.stderr)
        return 1
