"""Finds out whether the hosts of a hosts file can run a job, by reaching them as a job does.

Each host describes itself and listens where its shuffle server would. Then each calls the next, in a ring, which
shows a firewall or a wrong address with one connection per host. Nothing is read from those connections.
"""

import os
import shutil
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from msgspec import DecodeError, Struct, json

from fastmr import capacity
from fastmr.launch.hostsfile import Host
from fastmr.launch.openssh import Connection, make_room
from fastmr.launch.remote import Greeting, Request, expand, read_line, write_line
from fastmr.wire.auth import versions
from fastmr.wire.channel import Channel
from fastmr.wire.messages import HostSettings

_CALL_SECONDS = 3


class Facts(Struct):
    """What a host says about itself."""

    cores: int
    memory: int
    scratch: dict[str, int] = {}
    """The free bytes of each scratch folder that can be used."""
    port: int = 0
    """Where it listens for the survey, or 0 if it cannot."""
    problems: list[str] = []


class Finding(Struct):
    """All that is known about one host. It is ready if there are no problems; each one comes with its cure."""

    host: Host
    reached: bool = True
    greeting: Greeting | None = None
    facts: Facts | None = None
    problems: list[str] = []


def survey(hosts: list[Host]) -> list[Finding]:
    """Examine all hosts at once."""
    make_room(len(hosts))
    findings = [Finding(host) for host in hosts]
    with ThreadPoolExecutor(len(hosts)) as pool, ExitStack() as cleanup:
        connections = [Connection(host) for host in hosts]
        for connection in connections:
            cleanup.callback(connection.close)
        described = list(pool.map(_describe, findings, connections))
        ring = [
            (finding, connection)
            for finding, connection, ok in zip(findings, connections, described, strict=True)
            if ok
        ]
        if len(ring) > 1:
            list(pool.map(_call, ring, [finding for finding, _ in ring[1:] + ring[:1]]))
    return findings


def _describe(finding: Finding, connection: Connection) -> bool:
    """Fill in the finding, and return whether the host now listens."""
    try:
        finding.greeting = greeting = connection.greeting()
        for name, wanted in versions().items():
            if (found := greeting.versions.get(name)) != wanted:
                finding.problems.append(f"It has {name} {found} and the driver has {wanted}. Install the same on both.")
        write_line(connection.channel, Request(connection.host.settings(greeting.address)))
        finding.facts = json.decode(read_line(connection.channel), type=Facts)
    except (OSError, DecodeError) as error:
        finding.problems.append((finding.greeting and connection.explain()) or str(error))
        finding.reached = connection.logged_in()
        return False
    finding.problems += finding.facts.problems
    return bool(finding.facts.port)


def _call(caller: tuple[Finding, Connection], called: Finding) -> None:
    finding, connection = caller
    assert finding.greeting and called.greeting and called.facts
    address = called.host.address or called.greeting.address or finding.greeting.driver_address
    try:
        write_line(connection.channel, (address, called.facts.port))
        reason = json.decode(read_line(connection.channel), type=str)
    except OSError as error:
        finding.problems.append(connection.explain() or str(error))
        return
    if reason:
        called.problems.append(
            f"{finding.host.label} cannot connect to it at {address}, port {called.facts.port}: {reason}. "
            "Open a port between the hosts and give it as port=, or set address=."
        )


def answer(channel: Channel, settings: HostSettings) -> None:
    """The host's side."""
    from fastmr.shuffle.server import listen

    facts = Facts(capacity.cores(), capacity.memory())
    if settings.memory and settings.memory > facts.memory:
        facts.problems.append(f"memory= is more than its {facts.memory >> 20:,} MB. Lower it.")
    for folder in expand(settings.scratch) or (tempfile.gettempdir(),):
        try:
            os.makedirs(folder, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder):
                facts.scratch[folder] = shutil.disk_usage(folder).free
        except OSError as error:
            facts.problems.append(f"It cannot write to {folder}: {error.strerror}. Name another folder with scratch=.")
    with ExitStack() as cleanup:
        try:
            facts.port = cleanup.enter_context(listen(settings.address, settings.port or 0)).getsockname()[1]
        except OSError as error:
            facts.problems.append(
                f"It cannot listen on port {settings.port}: {error}. Choose another port=; ssh's own is ssh_port=."
            )
        write_line(channel, facts)
        with suppress(ConnectionError):  # The driver ends the survey by hanging up.
            while True:
                write_line(channel, _try(json.decode(read_line(channel), type=tuple[str, int])))


def _try(address: tuple[str, int]) -> str:
    """Why the address cannot be reached, or nothing if it can."""
    try:
        socket.create_connection(address, _CALL_SECONDS).close()
    except OSError as error:
        return error.strerror or str(error)
    return ""
