"""Agents that others start: the driver listens, and each agent joins it.

Every connection goes to the driver as a link, and is authenticated on that link's own thread.
"""

import os
import socket
import time
from functools import partial
from ipaddress import ip_address

from msgspec import structs

from fastmr.errors import JobError, UsageError
from fastmr.launch.base import Arrivals, HostSettings, Link
from fastmr.status import log
from fastmr.wire.auth import HANDSHAKE_SECONDS, Refused, stretch
from fastmr.wire.channel import Channel
from fastmr.wire.server import Server, resolve
from fastmr.wire.tls import Credentials

Address = tuple[str, int]

_SHORTEST_SECRET = 16
_MAKE_A_SECRET = "`export FASTMR_SECRET=$(openssl rand -hex 32)`"
_RETRY_SECONDS = 0.2
_FAREWELL_SECONDS = 1


def parse_address(text: str, option: str) -> Address:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and len(port) <= 5 and 0 < int(port) < 65536):
        raise UsageError(f"{option} must be HOST:PORT, with a port from 1 to 65535, not {text!r}.")
    return host.strip("[]"), int(port)


def shared_secret(option: str) -> bytes:
    """From the secret that the driver and its joining workers both have in their environment."""
    if not (chosen := os.environb.get(b"FASTMR_SECRET")):
        raise UsageError(
            f"{option} needs a secret, and FASTMR_SECRET is not set. Give the driver and every worker the same one, "
            f"such as from {_MAKE_A_SECRET}."
        )
    if len(chosen) < _SHORTEST_SECRET:
        log.warning(
            "FASTMR_SECRET is short enough to be guessed, and whoever has it can read the job's data and run code on "
            "its hosts. Make one with %s.",
            _MAKE_A_SECRET,
        )
    return stretch(chosen)


class _SocketLink(Link):
    """It is in `open_links` until it is closed."""

    def __init__(
        self, connection: socket.socket, settings: HostSettings, credentials: Credentials, open_links: set[Link]
    ) -> None:
        self.driver_address = connection.getsockname()[0]
        fd = connection.detach()
        super().__init__(settings, fd, fd)
        self._credentials = credentials
        self._open_links = open_links
        open_links.add(self)

    def secure(self, channel: Channel) -> None:
        self._credentials.secure(channel)

    def close(self, restart: bool) -> None:
        super().close(restart)
        self._open_links.discard(self)


class Listener:
    """Accepts agents until it is stopped. An empty host means every IPv4 interface, and port 0 any free port."""

    def __init__(self, address: Address, secret: bytes, encrypt: bool) -> None:
        host, port = self.address = address
        try:
            family, place = resolve(host or "0.0.0.0", port)
        except (OSError, UnicodeError) as error:
            raise UsageError(f"Cannot listen on {host}: {error}. Give an address of this machine.") from None
        self._family, self._place = family, place
        self.loopback = ip_address(place[0]).is_loopback
        self.links: set[Link] = set()
        self._credentials = Credentials(secret, calling=False, encrypt=encrypt)
        self._opened = 0.0
        self._server: Server | None = None

    def start(self, arrivals: Arrivals) -> None:
        try:
            listening = socket.create_server(self._place, family=self._family, backlog=socket.SOMAXCONN)
        except OSError as error:
            host, port = self.address
            reason = os.strerror(error.errno or 0)
            raise UsageError(
                f"Cannot listen on {host}:{port}: {reason}. Give an address of this machine and a free port."
            ) from None
        self.address = listening.getsockname()[:2]
        self._opened = time.monotonic()
        self._server = Server(listening, partial(self._arrived, arrivals), "fastmr-listen")
        self._server.start()

    def stop(self) -> None:
        """However short the job was, let the workers that were waiting for it learn that it is over."""
        time.sleep(max(self._opened + 2 * _RETRY_SECONDS - time.monotonic(), 0))
        self.close()
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while self.links and time.monotonic() < deadline:
            time.sleep(0.01)

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _arrived(self, arrivals: Arrivals, connection: socket.socket) -> None:
        # A run that only this machine can join opens no port beyond it.
        settings = HostSettings(connection.getpeername()[0], address=self.address[0] if self.loopback else None)
        arrivals.connected(_SocketLink(connection, settings, self._credentials, self.links))


def join(address: Address, secret: bytes, encrypt: bool, settings: HostSettings, wait: float) -> None:
    """Be an agent of the driver at `address` until its job ends. The driver has `wait` seconds to appear."""
    from fastmr.worker.agent import serve

    driver = f"the driver at {address[0]}:{address[1]}"
    credentials = Credentials(secret, calling=True, encrypt=encrypt)
    started = time.monotonic()
    while True:
        try:
            with socket.create_connection(address, timeout=min(10, max(wait, 1))) as connection:
                if connection.getsockname() == connection.getpeername():
                    raise ConnectionError("nothing listens there")  # TCP lets a socket answer its own call.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # The address that reaches the driver is the likeliest to reach the other workers.
                own = connection.getsockname()[0]
                known = settings.address or (None if ip_address(own).is_loopback else own)
                channel = Channel(connection.fileno(), connection.fileno(), HANDSHAKE_SECONDS)
                credentials.secure(channel)
                status = serve(channel, structs.replace(settings, address=known))
            break
        except Refused as error:
            raise UsageError(f"Cannot join {driver}: {error}.") from None
        except (OSError, UnicodeError) as error:
            if time.monotonic() - started >= wait:
                raise UsageError(
                    f"Could not reach {driver} in {wait:g} s: {error}. Its job may be over; if not, check the "
                    "address against its --listen, or give it more time with --wait."
                ) from None
            time.sleep(_RETRY_SECONDS)
    if status:
        raise JobError(f"The connection to {driver} was lost before the job ended: {channel.interrupted}.")
