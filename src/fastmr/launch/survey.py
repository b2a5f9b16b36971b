"""Finds out whether the hosts of a hosts file can run a job, by reaching them as a job does.

Each host describes itself and listens where its shuffle server would. Then each calls the next, in a ring, which
shows a firewall or a wrong address with one connection per host. Nothing is read from those connections.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from msgspec import DecodeError, Struct, json

from fastmr.launch.greeting import Greeting, Request, read_line, write_line
from fastmr.launch.hostsfile import HostEntry
from fastmr.launch.openssh import Connection, make_room
from fastmr.launch.probe import Facts
from fastmr.wire.auth import versions


class Finding(Struct):
    """All that is known about one host. It is ready if there are no problems; each one comes with its cure."""

    host: HostEntry
    reached: bool = True
    greeting: Greeting | None = None
    facts: Facts | None = None
    problems: list[str] = []


def survey(hosts: list[HostEntry]) -> list[Finding]:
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
        write_line(connection.channel, Request(connection.host.settings(greeting.address), survey=True))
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
