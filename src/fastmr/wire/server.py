"""Listening sockets, and the thread that accepts their connections.

A connection is closed when the function that serves it returns, unless that function has detached it. An `OSError`
ends that connection alone. Once `close` has returned, no more are accepted.
"""

import errno
import socket
import socketserver
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from threading import Event, Thread
from typing import Any

_POLL_SECONDS = 0.25
_PAUSE_SECONDS = 0.05


class Server(socketserver.TCPServer):
    """Owns `listening`, and calls `serve` with each connection on the accepting thread."""

    def __init__(self, listening: socket.socket, serve: Callable[[socket.socket], object], name: str) -> None:
        # TCPServer's constructor would make a socket of its own.
        socketserver.BaseServer.__init__(self, listening.getsockname(), socketserver.BaseRequestHandler)
        self.socket = listening
        self.port: int = listening.getsockname()[1]
        self.closing = Event()
        self._serve = serve
        self._acceptor = Thread(target=self.serve_forever, args=[_POLL_SECONDS], name=name, daemon=True)
        listening.setblocking(False)

    def start(self) -> None:
        self._acceptor.start()

    def close(self) -> None:
        """Stop accepting. Connections that are being served stay open."""
        self.closing.set()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # On Linux, this wakes the thread before its next poll.
        if self._acceptor.is_alive():
            self.shutdown()
            self._acceptor.join()
        self.server_close()

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            return self.socket.accept()
        except OSError:  # The caller has left already, or descriptors are short for now.
            self.closing.wait(_PAUSE_SECONDS)
            raise

    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(request)


class ThreadingServer(socketserver.ThreadingMixIn, Server):
    """Calls `serve` on a new thread for each connection."""

    daemon_threads = True


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """The family and address to listen on, in order to be reached as `host`.

    A machine's own name often means its loopback there (127.0.1.1 on Debian) and its real address everywhere else.
    Such a name gives every interface.
    """
    family, *_, place = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    if ip_address(place[0]).is_loopback and not _means_loopback(host):
        return family, ("::" if family == socket.AF_INET6 else "0.0.0.0", port)
    return family, place


def _means_loopback(host: str) -> bool:
    return ":" in host or host.startswith("127.") or any(word in host.lower() for word in ("localhost", "loopback"))


def listen(address: str | None, port: int) -> socket.socket:
    """On `address` alone if it is this host's own, and otherwise on all interfaces."""
    if address:
        try:
            family, place = resolve(address, port)
            return socket.create_server(place, family=family, backlog=1024)
        except OSError as error:
            # Behind address translation, others know this host by an address that is not its own.
            if error.errno != errno.EADDRNOTAVAIL and not isinstance(error, socket.gaierror):
                raise
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=1024, dualstack_ipv6=both)
