"""Who may work with whom: the secrets from which `tls` authenticates, and the versions that must agree.

A connection that leaves a machine outside ssh is authenticated before anything is decoded. Inside ssh, ssh does that.
On a link between the driver and an agent, `check_versions` follows.
"""

import sys

from msgspec import msgpack

from fastmr import __version__
from fastmr.provision.build import build_hash
from fastmr.wire.channel import Channel

MAGIC = b"fastmr\x00\x02"
HANDSHAKE_SECONDS = 60


class Refused(ConnectionError):
    """The other side is not one that this side will work with. Trying again will not help."""


def versions() -> dict[str, str]:
    """What must be equal on all hosts: pickled code runs only on the same minor version of Python."""
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return {"fastmr": __version__, "Python": python, "build": build_hash()}


def check_versions(channel: Channel, *, driver: bool) -> None:
    own = versions()
    channel.send(own)
    other = channel.receive(msgpack.Decoder(dict[str, str]), limit=4096)
    compare_versions(*((own, other) if driver else (other, own)))


def compare_versions(drivers: dict[str, str], workers: dict[str, str]) -> None:
    if differs := difference(drivers, workers):
        raise Refused(f"the worker has {differs}: install the same version on both")


def difference(drivers: dict[str, str], workers: dict[str, str]) -> str | None:
    """The first, in words that follow "it has"."""
    for name in versions():
        if drivers.get(name) != workers.get(name):
            what = "fastmr's build" if name == "build" else name
            return f"{what} {workers.get(name)} and the driver has {drivers.get(name)}"
    return None


def stretch(chosen: bytes) -> bytes:
    """32 bytes from a secret that a user chose, at a cost that slows guessing.

    The salt is fixed. One sent by the driver would be a false driver's to choose, and one sent by the caller would let
    any stranger make the driver pay this cost.
    """
    from hashlib import scrypt

    return scrypt(chosen, salt=b"fastmr join", n=1 << 14, r=8, p=1, dklen=32)


def derive(secret: bytes, host: int) -> bytes:
    """The secret of one host's shuffle server, from the run's, so that no other server can answer in its place."""
    import hmac

    return hmac.digest(secret, b"shuffle%d" % host, "sha256")
