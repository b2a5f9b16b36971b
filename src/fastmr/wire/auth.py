"""The first bytes on every connection: each side proves that it knows the secret, before anything is decoded.

    both      MAGIC, then 16 random bytes
    caller    HMAC-SHA256(secret, "caller" + caller's bytes + answerer's bytes)
    answerer  the same with "answerer", or 32 zeros if the caller's proof was wrong

All have fixed lengths. The secret never travels, and a proof is of no use on another connection.
On a link between the driver and an agent, `check_versions` follows.
"""

import os
import sys

from msgspec import msgpack

from fastmr import __version__
from fastmr.wire.channel import Channel

MAGIC = b"fastmr\x00\x01"
_NONCE = 16
_PROOF = 32


class Refused(ConnectionError):
    """The other side is not one that this side will work with. Trying again will not help."""


def prove(channel: Channel, secret: bytes, *, calling: bool) -> None:
    """Authenticate both ways. The agent is the caller on its link, and a fetching host on a shuffle connection."""
    import hmac

    own = os.urandom(_NONCE)
    channel.write(MAGIC + own)
    if (start := channel.read(len(MAGIC))) != MAGIC:
        raise Refused(f"the other side is not fastmr: it began with {bytes(start)!r}")
    other = bytes(channel.read(_NONCE))
    nonces = own + other if calling else other + own
    caller, answerer = (hmac.digest(secret, role + nonces, "sha256") for role in (b"caller", b"answerer"))
    if calling:
        channel.write(caller)
        proven = hmac.compare_digest(channel.read(_PROOF), answerer)
    else:
        proven = hmac.compare_digest(channel.read(_PROOF), caller)
        channel.write(answerer if proven else bytes(_PROOF))
    if not proven:
        raise Refused("the secret is wrong: the two sides must have the same FASTMR_SECRET")


def versions() -> dict[str, str]:
    """What must be equal on all hosts: pickled code runs only on the same minor version of Python."""
    return {"fastmr": __version__, "Python": f"{sys.version_info.major}.{sys.version_info.minor}"}


def check_versions(channel: Channel, *, driver: bool) -> None:
    own = versions()
    channel.send(own)
    other = channel.receive(msgpack.Decoder(dict[str, str]), limit=4096)
    drivers, workers = (own, other) if driver else (other, own)
    for name in own:
        if drivers.get(name) != workers.get(name):
            raise Refused(
                f"the worker has {name} {workers.get(name)} and the driver has {drivers.get(name)}: "
                "install the same version on both"
            )


def derive(secret: bytes, nonce: bytes, host: int) -> bytes:
    """The secret of one host's shuffle server in one run, so that no other server can answer in its place."""
    import hmac

    return hmac.digest(secret, b"shuffle%b%d" % (nonce, host), "sha256")
