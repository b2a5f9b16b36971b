"""The driver's end of one link. Its thread authenticates the agent, hears it, and moves its bulk data.

Input that only the driver has, and output from a host that cannot reach the output folder, are dealt with on that
thread. Everything else goes to the session's inbox, so a slow or silent host never holds up the coordinator.
"""

from collections.abc import Callable, Container
from contextlib import suppress
from threading import Lock, Thread
from typing import IO

from msgspec import Struct, msgpack

from fastmr.launch.base import Link
from fastmr.storage.destination import Destination, staged_name
from fastmr.wire import auth
from fastmr.wire import messages as wire
from fastmr.wire.channel import Channel, Outbox

HANDSHAKE_SECONDS = 60


class Gone(Struct):
    """The last that is heard of a host, whether or not it had joined."""

    reason: str


class UploadFailed(Struct):
    error: OSError


News = wire.FromAgent | Gone | UploadFailed


class Depot:
    """One round's files on the driver, as far as agents may use them."""

    def __init__(self, round: int, token: str, destination: Destination, inputs: Container[bytes]) -> None:
        self.inputs = inputs
        self._round: int | None = round
        self._token = token
        self._destination = destination
        self._streams: dict[tuple[int, str], IO[bytes]] = {}
        self._lock = Lock()

    def store(self, upload: wire.Upload) -> None:
        key = upload.serial, upload.name
        with self._lock:
            if upload.round != self._round:
                return
            if key not in self._streams:
                self._streams[key] = self._destination.create(staged_name(self._token, *key))
            stream = self._streams[key] if upload.data else self._streams.pop(key)
        if upload.data:
            with suppress(ValueError):  # The round has just ended, and closed it.
                stream.write(upload.data)
        else:
            stream.close()

    def close(self) -> None:
        with self._lock:
            self._round = None
            for stream in self._streams.values():
                with suppress(OSError):
                    stream.close()


class Host:
    def __init__(self, link: Link, setup: wire.Setup, secret: bytes, tell: Callable[["Host", News], None]) -> None:
        self.id = setup.id
        self.link = link
        self.name = link.settings.name
        self.joined: wire.Joined | None = None
        self.depot: Depot | None = None
        self.bundle = b""
        self.blobs: set[str] = set()
        """The last that it was sent."""
        self._channel = Channel(link.read_fd, link.write_fd, HANDSHAKE_SECONDS)
        self._outbox: Outbox | None = None
        self._stopping = ""
        self.thread = Thread(target=self._live, args=(setup, secret, tell), name="fastmr-host", daemon=True)

    def send(self, message: wire.ToAgent) -> None:
        if self._outbox:
            self._outbox.send(message)

    def send_frame(self, frame: bytes) -> None:
        if self._outbox:
            self._outbox.send_frame(frame)

    def stop(self, reason: str = "the run has ended") -> None:
        """Tell the agent to leave for good, now or as soon as it can be told."""
        self._stopping = reason
        self.send(wire.Stop())

    def drop(self, reason: str) -> None:
        """Break the link without a farewell."""
        self._channel.interrupt(reason)

    def _live(self, setup: wire.Setup, secret: bytes, tell: Callable[["Host", News], None]) -> None:
        restart = False
        try:
            if not self.link.local:  # The other end of a socket pair is the driver's own child.
                auth.prove(self._channel, secret, calling=False)
                auth.check_versions(self._channel, driver=True)
            outbox = Outbox(self._channel, wire.Beat, setup.timeout / 10)
            outbox.send(setup)
            self._outbox = outbox
            if self._stopping:
                outbox.send(wire.Stop())
            reason = self._listen(setup.timeout, tell)
        except auth.Refused as error:
            reason = str(error)
        except OSError as error:
            restart = self.joined is not None and not self._stopping
            closed = isinstance(error, ConnectionError) and not self._channel.interrupted
            reason = self._stopping or (closed and self.link.explain()) or str(error)
        except Exception as error:  # Whatever it is, the session must hear that the host has gone.
            reason = repr(error)
        if self._outbox:
            self._outbox.close()
        tell(self, Gone(reason))
        self.link.close(restart)

    def _listen(self, timeout: float, tell: Callable[["Host", News], None]) -> str:
        """Return why the agent left, if it says."""
        decoder = msgpack.Decoder(wire.FromAgent)
        while True:
            message = self._channel.receive(decoder)
            if isinstance(message, wire.Leaving):
                with suppress(OSError):  # It is removing its scratch, and closes the link when it has.
                    while True:
                        self._channel.receive_frame()
                return message.reason
            if isinstance(message, wire.Read):
                from fastmr.shuffle.protocol import read_input

                self.send(read_input(message, self.depot.inputs if self.depot else ()))
            elif isinstance(message, wire.Upload):
                try:
                    if depot := self.depot:
                        depot.store(message)
                except OSError as error:
                    tell(self, UploadFailed(error))
            elif not isinstance(message, wire.Beat) or message.progress or message.shuffled:
                if isinstance(message, wire.Joined):
                    self.joined, self._channel.timeout = message, timeout
                tell(self, message)
