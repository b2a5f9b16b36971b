"""What the driver asks of a way to start agents. A launcher only supplies links; the driver does all the talking."""

import os
from typing import Protocol

from fastmr.wire.channel import Channel
from fastmr.wire.messages import HostSettings

__all__ = ["Arrivals", "HostSettings", "Launcher", "Link"]


class Link:
    """Two descriptors (they may be the same) whose far end runs `worker.agent.serve`."""

    local = False
    """Whether the agent shares the driver's files and modules, so that nothing needs to be sent."""
    driver_address = "127.0.0.1"
    """The driver's machine as the far end reaches it, for fetching from an agent whose settings have no address."""

    def __init__(self, settings: HostSettings, read_fd: int, write_fd: int) -> None:
        self.settings = settings
        self.read_fd = read_fd
        self.write_fd = write_fd

    def secure(self, channel: Channel) -> None:
        """Authenticate the far end and encrypt the channel, unless the link does both by itself, as ssh does."""

    def supply(self, request: bytes) -> bytes:
        """Answer an agent's request for packages. It may take long. Only an agent that was told it may will ask."""
        return b""

    def explain(self) -> str:
        """Why the link broke, if the launcher knows more than that it did. Called before `close`."""
        return ""

    def close(self, restart: bool) -> None:
        """Release the descriptors and the process behind them. Called once, on the link's own thread.

        `restart` is true when an agent that had joined was lost while the run goes on.
        """
        for fd in {self.read_fd, self.write_fd}:
            os.close(fd)


class Arrivals(Protocol):
    """How a launcher reports, from any thread."""

    def expect(self, name: str) -> None:
        """From `start`: the user named this host, so it may hold input. `connected` or `failed` will follow."""

    def connected(self, link: Link) -> None:
        """An agent may be at the far end. The driver authenticates it, and closes the link in every case."""

    def sending(self, name: str, sent: int, total: int) -> None:
        """So many bytes of the environment have gone to this host. It is shown until `sent` reaches `total`."""

    def failed(self, name: str, reason: str) -> None:
        """This host could not be started."""

    def lost(self, name: str, reason: str) -> None:
        """This host is known to be gone, so there is no need to wait for its silence."""

    def exhausted(self) -> None:
        """No more links will come, not even by a restart. When all launchers say so and no host is left, jobs fail."""


class Launcher(Protocol):
    """One way to start agents."""

    def start(self, arrivals: Arrivals) -> None:
        """Begin, and return at once."""

    def stop(self) -> None:
        """Start no more agents and end whatever is left. Agents that joined have been told to leave, and had time."""
