"""Gets from the driver the packages that tasks import and this host lacks. It runs on a thread of the agent."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from fastmr.provision import importing
from fastmr.wire.messages import Supply
from fastmr.wire.server import Server

if TYPE_CHECKING:
    from fastmr.provision.receiving import Offer, Receiver


class PackageService:
    """Any process of this user may ask, so that those which a task starts can. Make it before the slots."""

    def __init__(self, cache_folder: str, cache_limit: int) -> None:
        self._place = cache_folder, cache_limit
        self._receiver: Receiver | None = None
        self._known: dict[bytes, bytes] = {}
        self._answers: SimpleQueue[bytes | None] = SimpleQueue()
        address = os.environ[importing.ADDRESS_VARIABLE] = f"{os.getpid()}-{os.urandom(8).hex()}"
        listening = socket.socket(socket.AF_UNIX)
        listening.bind(f"\0fastmr-{address}")
        listening.listen(socket.SOMAXCONN)
        self.private = listening.fileno()
        self._server = _LocalServer(listening, self._serve, "fastmr-packages")

    def start(self, send: Callable[[Supply], None]) -> None:
        self._send = send
        self._server.start()

    def heard(self, answer: Supply) -> None:
        self._answers.put(answer.data)

    def close(self) -> None:
        self._answers.put(None)
        self._server.close()
        if self._receiver:
            self._receiver.cache.close()

    def _exchange(self, request: bytes) -> bytes:
        self._send(Supply(request))
        if (answer := self._answers.get()) is None:
            self._answers.put(None)
            raise ConnectionError("the run has ended")
        return answer

    def _serve(self, connection: socket.socket) -> None:
        if importing.is_own_user(connection):
            connection.settimeout(5)
            question = connection.recv(4096)
            if question not in self._known:
                kind, _, name = os.fsdecode(question).partition(" ")
                self._known[question] = os.fsencode("\0".join(self._obtain(kind, name)))
            connection.sendall(self._known[question])

    def _obtain(self, kind: str, name: str) -> list[str]:
        from fastmr.provision.cache import Cache, CacheError
        from fastmr.provision.receiving import Receiver

        receiver = self._receiver = self._receiver or Receiver(Cache(*self._place), self._exchange)
        try:
            if offers := needed(receiver, kind, name):
                receiver.obtain(offers)
        except CacheError as error:
            receiver.ask("fail", str(error))
            return [str(error)]
        return ["", *(f"{receiver.cache.files(offer.id)}/{offer.site}" for offer in offers)]


def needed(receiver: "Receiver", kind: str, name: str) -> "list[Offer]":
    """The parcel that was asked for, and those of its dependencies that this host's Python does not have."""
    if kind not in ("module", "distribution"):
        return []
    offers = receiver.offers(kind, name)
    return offers[:1] + [offer for offer in offers[1:] if not (offer.modules and all(map(has_module, offer.modules)))]


def has_module(name: str) -> bool:
    with suppress(ImportError, ValueError):
        return bool((spec := find_spec(name)) and spec.origin)
    return False


class _LocalServer(Server):
    def finish_request(self, request: Any, client_address: Any) -> None:
        with suppress(OSError):
            self._serve(request)
