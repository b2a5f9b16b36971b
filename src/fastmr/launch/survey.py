"""Finds out whether the hosts of a hosts file can run a job, by reaching them as a job does. Lists their caches.

Each host describes itself and listens where its shuffle server would. Then each calls the next, in a ring, which
shows a firewall or a wrong address with one connection per host. Nothing is read from those connections.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from msgspec import DecodeError, Struct, json

from fastmr.errors import UsageError
from fastmr.launch.greeting import Greeting, Request, read_line, write_line
from fastmr.launch.hostsfile import HostEntry
from fastmr.launch.login import Login, Logins
from fastmr.launch.openssh import Connection, make_room
from fastmr.launch.probe import Facts
from fastmr.provision.cache import Entry
from fastmr.provision.parcel import Parcel
from fastmr.wire.auth import difference, versions


class Finding(Struct):
    """All that is known about one host. It can run a job if there are no problems; each one comes with its cure."""

    host: HostEntry
    reached: bool = True
    greeting: Greeting | None = None
    facts: Facts | None = None
    problems: list[str] = []
    lacks: list[Parcel] = []
    """What a job would send it, or what has just been sent."""
    cache: tuple[str, list[Entry]] | None = None


def survey(hosts: list[HostEntry], imports: Sequence[str] = (), *, send: bool = False) -> list[Finding]:
    """Examine all hosts at once, for a job that imports these modules. Only with `send` is anything sent."""
    make_room(len(hosts))
    findings, logins = [Finding(host) for host in hosts], Logins()
    for name in imports:
        if not logins.catalog().for_module(name):
            raise UsageError(
                f"{name} is not a module of a package that is installed here. Give the name that imports it."
            )
    with ThreadPoolExecutor(len(hosts)) as pool, ExitStack() as cleanup:
        examinations = [_Examination(finding, logins, cleanup, list(imports), send) for finding in findings]
        described = list(pool.map(_Examination.describe, examinations))
        ring = [(each.finding, each.login.connection) for each, ok in zip(examinations, described, strict=True) if ok]
        if len(ring) > 1:
            list(pool.map(_call, ring, [finding for finding, _ in ring[1:] + ring[:1]]))
    return findings


def caches(hosts: list[HostEntry], *, clear: bool) -> list[Finding]:
    """List each host's cache, after removing what no job is using if `clear`."""

    def look(login: Login) -> Finding:
        try:
            login.connection.first_mark()
            return Finding(login.connection.host, cache=login.sending.entries(clear=clear))
        except OSError as error:
            return Finding(login.connection.host, problems=[str(error)])

    make_room(len(hosts))
    logins = Logins()
    with ThreadPoolExecutor(len(hosts)) as pool, ExitStack() as cleanup:
        opened = [logins.open(host, start=False) for host in hosts]
        for login in opened:
            cleanup.callback(login.connection.close)
        return list(pool.map(look, opened))


class _Examination:
    def __init__(self, finding: Finding, logins: Logins, cleanup: ExitStack, imports: list[str], send: bool) -> None:
        self.finding, self._logins, self._send = finding, logins, send
        self._imports = [] if finding.host.uses_own_python else imports
        self.login = logins.open(finding.host)
        cleanup.callback(lambda: self.login.connection.close())

    def describe(self) -> bool:
        """Fill in the finding, and return whether the host now listens."""
        finding = self.finding
        try:
            finding.greeting = greeting = self.login.own_greeting() or self._greeting_from_cache()
            if not greeting:
                return False
            if differs := difference(versions(), greeting.versions):
                finding.problems.append(f"It has {differs}. Install the same on both, or leave out python=.")
            connection = self.login.connection
            settings, limit = connection.host.settings(greeting.address), connection.host.cache_limit
            write_line(connection.channel, Request(settings, b"", True, limit, self._imports, self._send))
            if self._imports:
                finding.lacks += [self.login.sending.supplier.offered[id] for id in self.login.sending.serve()]
            finding.facts = json.decode(read_line(connection.channel), type=Facts)
        except (OSError, DecodeError) as error:
            finding.problems.append((finding.greeting and self.login.connection.explain()) or str(error))
            finding.reached = self.login.connection.logged_in()
            return False
        finding.problems += finding.facts.problems
        return bool(finding.facts.port)

    def _greeting_from_cache(self) -> Greeting | None:
        """None if something would have to be sent first."""
        to_start, to_import = self.login.sending.missing(self._imports)
        if to_start and not self._send:
            self.finding.lacks += to_start + to_import
            return None
        earlier, self.login = self.login.connection, self._logins.open(self.login.connection.host)
        earlier.close()
        greeting = self.login.own_greeting() or self.login.sent_greeting()
        self.finding.lacks += to_start
        return greeting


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
