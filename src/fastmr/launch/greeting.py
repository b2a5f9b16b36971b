"""The first words on an ssh connection: the host's greeting and the driver's request.

They are lines of JSON, so that hosts of any version get far enough to say which they have.
"""

from msgspec import Struct, json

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
    folder: bytes = b""
    """The driver's working folder. A host that has it works there too."""
    survey: bool = False
    cache_limit: int = 0
    """The bytes that the host's cache may hold. With 0, the host is to ask for no packages."""
    imports: list[str] = []
    """In a survey: the host says which parcels it lacks for these modules."""
    send: bool = False
    """It fetches them as well."""


def read_line(channel: Channel) -> bytes:
    """The next line, or the next piece of a very long one. Nothing beyond it is taken from the channel."""
    line = bytearray()
    while len(line) < _MAX_LINE and (byte := channel.read(1)) != b"\n":
        line += byte
    return bytes(line)


def write_line(channel: Channel, message: object) -> None:
    channel.write(json.encode(message) + b"\n")
