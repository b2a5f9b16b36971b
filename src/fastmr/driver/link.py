"""The driver's end of one link. Its thread authenticates the agent, hears it, and moves its bulk data.

Everything else goes to the fleet's inbox, so a slow or silent host never holds up the coordinator.
"""

from collections.abc import Callable
from threading import Thread, Timer
from typing import NoReturn

from msgspec import Struct, msgpack

from fastmr.coordinator import events as ev
from fastmr.coordinator.roster import PATIENCE
from fastmr.driver.files import DriverFiles
from fastmr.launch.base import Link
from fastmr.wire import auth
from fastmr.wire import messages as wire
from fastmr.wire.channel import Channel, Outbox, encode

LEAVING_SECONDS = 0.5
"""An agent that was told to stop keeps its finished work if, within this time, the driver is told so too."""


class LinkClosed(Struct):
    """The last that is heard of a link, whether or not its agent had joined."""

    reason: str


LinkEvent = wire.FromAgent | LinkClosed | ev.UploadFailed | ev.HostLost | ev.NoMoreHosts


class AgentLink:
    """What the driver knows of one agent."""

    def __init__(self, id: int, label: str, *, local: bool) -> None:
        self.id, self.label, self.name, self.local = id, label, label, local
        self.joined: wire.Joined | None = None
        self.sent: set[str] = set()
        """The digests of the programs and blobs that it has."""
        self.bundle = b""
        self.active = True
        """Whether the agent has done anything since this was last cleared."""

    def send(self, message: wire.ToAgent, frame: bytes | None = None) -> None:
        """`frame` is the message, if it has been encoded already."""
        raise NotImplementedError


class ProcessLink(AgentLink):
    def __init__(
        self,
        link: Link,
        setup: wire.Setup,
        files: DriverFiles,
        tell: Callable[["ProcessLink", LinkEvent], None],
    ) -> None:
        super().__init__(setup.id, link.settings.name, local=link.local)
        self._link, self._setup, self._files, self._tell = link, setup, files, tell
        self._channel = Channel(link.read_fd, link.write_fd, auth.HANDSHAKE_SECONDS)
        self._outbox: Outbox | None = None
        self._stop: wire.Stop | None = None
        self._left = ""
        self.thread = Thread(target=self._live, name="fastmr-host", daemon=True)

    def send(self, message: wire.ToAgent, frame: bytes | None = None) -> None:
        if self._outbox:
            self._outbox.send_frame(frame or encode(message))

    def stop(self, *, keep: bool = False) -> None:
        """Tell the agent to leave for good, now or as soon as it can be told."""
        self._stop = self._stop or wire.Stop(keep)
        self.send(self._stop)

    def drop(self, reason: str) -> None:
        """Break the link without a farewell."""
        self._channel.interrupt(reason)

    def _live(self) -> None:
        restart = False
        try:
            if not self.local:  # The other end of a socket pair is the driver's own child.
                self._link.secure(self._channel)
                auth.check_versions(self._channel, driver=True)
            self._channel.send(self._setup, auth.HANDSHAKE_SECONDS)
            if not self._setup.encrypt:
                self._channel.stop_encrypting()
            outbox = Outbox(self._channel, wire.Beat, self._setup.timeout / 10)
            self._outbox, self._channel.timeout = outbox, PATIENCE * self._setup.timeout
            if self._stop:
                outbox.send(self._stop)
            self._listen()
        except auth.Refused as error:
            reason = str(error)
        except OSError as error:
            ended = self._left or (self._stop and not self._channel.interrupted and "the run has ended")
            restart = self.joined is not None and not (self._stop or self._left)
            closed = isinstance(error, ConnectionError) and not self._channel.interrupted
            reason = ended or (closed and self._link.explain()) or str(error)
            if isinstance(error, TimeoutError) and self._outbox and not self.joined:
                reason = f"its agent did not start in {self._channel.timeout:g} s, as when its scratch folder hangs"
        except Exception as error:  # Whatever it is, the run must hear that the host has gone.
            reason = repr(error)
        if self._outbox:
            self._outbox.close()
        self._tell(self, LinkClosed(reason))
        self._link.close(restart)

    def _supply(self, request: bytes) -> None:
        """Apart from the link's thread, since reading a large package may take longer than a host may be unheard."""
        try:
            self.send(wire.Supply(self._link.supply(request)))
        except Exception as error:  # Whatever it is, the host must not wait for the answer.
            self.drop(f"the driver could not send it a package: {error!r}")

    def _listen(self) -> NoReturn:
        """Until the link ends, with an `OSError`."""
        decoder = msgpack.Decoder(wire.FromAgent)
        while True:
            message = self._channel.receive(decoder)
            self.active |= not isinstance(message, wire.Stuck)
            match message:
                case wire.Read():
                    self.send(self._files.read(message))
                case wire.Upload():
                    if outcome := self._files.store(self.id, message):
                        self._tell(self, outcome)
                case wire.Supply():
                    Thread(target=self._supply, args=[message.data], name="fastmr-supply", daemon=True).start()
                case wire.Joined():
                    self.joined, self._channel.timeout = message, self._setup.timeout
                    self._tell(self, message)
                case wire.Leaving():
                    self._left, farewell = message.reason, Timer(LEAVING_SECONDS, self.stop)
                    farewell.daemon = True
                    farewell.start()
                    self._tell(self, message)
                case _ if message not in (wire.Beat(), wire.Stuck()):
                    self._tell(self, message)
