"""Brings a host to the point where fastmr greets: in a Python of its own that has this build, or else from its cache.

Until a Python runs there, only the shell's built-in commands and tar are relied on. A command that hands the
connection to Python ends the shell, so that nothing meant for Python is ever read as a command.
"""

import re
import shlex
from collections.abc import Callable
from functools import cached_property
from threading import Lock
from typing import TYPE_CHECKING

from msgspec import DecodeError, json

from fastmr.launch.greeting import GREETING, Greeting
from fastmr.launch.hostsfile import HostEntry
from fastmr.launch.openssh import DONE, Connection, python_argument
from fastmr.wire.auth import versions

if TYPE_CHECKING:
    from fastmr.launch.sending import Sending
    from fastmr.provision.catalog import Catalog

_NO_FASTMR = 97
_MAIN = "import sys; sys.path[:] = filter(None, sys.path); from fastmr.launch.remote import main; sys.exit(main())"
_IF_INSTALLED = (
    f"import sys; sys.version_info < (3, 11) and sys.exit({_NO_FASTMR}); sys.path[:] = filter(None, sys.path); "
    f'import importlib.util as u; u.find_spec("fastmr") or sys.exit({_NO_FASTMR}); {_MAIN}'
)
_IF_SAME_BUILD = """
import sys
try:
    sys.path[:] = filter(None, sys.path)
    from fastmr.wire.auth import versions
    if versions() != {versions!a}:
        raise ImportError
    from fastmr.launch.remote import main
except Exception:
    sys.exit({status})
sys.exit(main())
"""


class Logins:
    """Opens the logins of one run, which share its catalog. If no host lacks anything, that is not even imported."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._catalog: Catalog | None = None

    def open(
        self, host: HostEntry, progress: Callable[[int, int], None] = lambda *_: None, *, start: bool = True
    ) -> "Login":
        """With `start`, a Python that has fastmr is started at once."""
        command = f"cache={_cache_folder(host)}; {_start_own(host) if start else ''}{DONE}"
        return Login(Connection(host, command), self.catalog, progress)

    def catalog(self) -> "Catalog":
        from fastmr.provision.catalog import Catalog

        with self._lock:
            self._catalog = self._catalog or Catalog()
            return self._catalog


class Login:
    """Its methods raise ConnectionError with cause and cure."""

    def __init__(
        self, connection: Connection, catalog: Callable[[], "Catalog"], progress: Callable[[int, int], None]
    ) -> None:
        self.connection, self._catalog, self._progress = connection, catalog, progress

    @cached_property
    def sending(self) -> "Sending":
        from fastmr.launch.sending import Sending

        return Sending(self.connection, self._catalog(), self._progress)

    def own_greeting(self) -> Greeting | None:
        """None if the shell is still waiting, as no Python there has this build."""
        line, host = self.connection.first_mark(), self.connection.host
        if line.startswith(GREETING):
            return _decoded(line)
        if host.uses_own_python:
            wanted = versions()
            raise ConnectionError(
                f"fastmr is not installed for {host.pythons()[0]}. Install fastmr {wanted['fastmr']} "
                f"for Python {wanted['Python']} there, or leave out python= to have it sent."
            )
        return None

    def sent_greeting(self) -> Greeting:
        """After `own_greeting` gave None: send what the cache lacks, and start from there."""
        self.sending.start(_MAIN)
        return _decoded(self.connection.next_mark())


def _start_own(host: HostEntry) -> str:
    """The shell gives 126 or 127 for a program that cannot run, and so does a version manager's stand-in."""
    same_build = _IF_SAME_BUILD.format(versions=versions(), status=_NO_FASTMR)
    code = python_argument(_IF_INSTALLED if host.uses_own_python else same_build)
    return (
        f'for python in {shlex.join(host.pythons())}; do command -v "$python" >/dev/null || continue; '
        f'"$python" -c {code} "$cache"; status=$?; case $status in {_NO_FASTMR}|126|127) ;; *) exit $status;; esac; '
        "done; "
    )


def _cache_folder(host: HostEntry) -> str:
    """A word for the shell. All of `cache=` stays text but a leading `~` and the names of variables."""
    if not host.cache:
        word = '"${XDG_CACHE_HOME:-$HOME/.cache}/fastmr"'
    else:
        parts = re.split(
            r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.sub(r"^~(?=/|$)", "${HOME}", host.cache), flags=re.A
        )
        word = "".join(
            f'"${{{part}-\\${part}}}"' if number % 3 else shlex.quote(part) for number, part in enumerate(parts) if part
        )
    return f"{word}; case $cache in /*) ;; *) cache=$HOME/$cache;; esac"


def _decoded(line: bytes) -> Greeting:
    try:
        return json.decode(line.removeprefix(GREETING), type=Greeting)
    except DecodeError as error:
        raise ConnectionError(f"its greeting cannot be read: {error}. Install the driver's fastmr there.") from None
