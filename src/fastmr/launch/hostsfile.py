"""Reads a hosts file, in the forms that Open MPI, MPICH, PBS and Hadoop use.

A user or host name that is accepted holds no character that a shell or ssh treats specially, and cannot begin with
a dash. Every refusal names its line.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import Any

from msgspec import Struct, structs

from fastmr.errors import UsageError
from fastmr.launch.base import HostSettings
from fastmr.options import MAX_WORKERS, Options
from fastmr.sizes import parse_size

MAX_FILE_BYTES = 4 << 20
MAX_LINE_LENGTH = 4096
DEFAULT_CACHE_BYTES = 10 << 30

_NAME = r"\w[\w.-]*"
_IPV6 = r"[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*"
_USER = r"\w[\w.@-]*"
# A path may hold // or /*, so they begin a comment only outside the value of python=, scratch= or cache=.
_COMMENT = re.compile(
    r"(?P<path>\b(?:python|scratch|cache)[ \t]*=[ \t]*(?:'[^'\n]*'|\"[^\"\n]*\"|[^\s#])*)"
    r"|(?:#|//)[^\n]*|/\*.*?(?P<end>\*/|\Z)",
    re.DOTALL | re.IGNORECASE,
)
_HOST = re.compile(
    rf"(?:(?P<user>{_USER})@)?(?:(?P<bare>{_IPV6})|(?:(?P<name>{_NAME})|\[(?P<ipv6>{_IPV6})\])(?::(?P<slots>\w+))?)",
    re.ASCII | re.IGNORECASE,
)


class HostEntry(Struct, kw_only=True):
    """One host. A setting that is None is left to ssh or to the host."""

    name: str
    user: str | None = None
    ssh_port: int | None = None
    slots: int | None = None
    python: str | None = None
    scratch: tuple[str, ...] | None = None
    memory: int | None = None
    port: int | None = None
    address: str | None = None
    cache: str | None = None
    cache_size: int | None = None

    @property
    def label(self) -> str:
        """What messages call the host; no two hosts in a file share it."""
        port = self.ssh_port or self.port
        return (f"{self.user}@" if self.user else "") + self.name + (f"/{port}" if port else "")

    @property
    def is_local(self) -> bool:
        """Whether it is this machine and this user, so that it needs no ssh."""
        return self.name.lower() in ("localhost", "127.0.0.1", "::1") and not (self.user or self.ssh_port)

    @property
    def uses_own_python(self) -> bool:
        """Whether its Python is used as it is, with nothing sent."""
        return self.is_local or bool(self.python)

    @property
    def cache_limit(self) -> int:
        return self.cache_size or DEFAULT_CACHE_BYTES

    def pythons(self) -> list[str]:
        """The interpreters to try, in order. ssh starts in the home folder, so a relative path begins there."""
        if self.is_local:
            return [sys.executable]
        if self.python:
            return ["." + self.python[1:] if self.python.startswith("~/") else self.python]
        return [sys.executable, f"python{sys.version_info.major}.{sys.version_info.minor}", "python3", "python"]

    def settings(self, address: str | None = None) -> HostSettings:
        """`address` is where ssh found the host."""
        return HostSettings(self.label, self.slots, self.memory, self.scratch or (), self.port, self.address or address)


def read_hosts(path: str | os.PathLike[str]) -> list[HostEntry]:
    """The hosts in a file, in its order. Lines that repeat a host add their slots, one for a line that gives none."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The hosts file {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise UsageError(f"The hosts file {path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is too large for a hosts file (over {MAX_FILE_BYTES >> 20} MB).")
    hosts: dict[str, HostEntry] = {}
    for number, line in enumerate(_COMMENT.sub(_uncommented, text).split("\n"), 1):
        try:
            if host := _parse_line(line):
                key = "localhost" if host.is_local else host.label.lower()
                hosts[key] = _merge(hosts[key], host) if key in hosts else host
        except (ValueError, UsageError) as error:
            raise UsageError(f"{path}, line {number}: {str(error).rstrip('.')}.") from None
    if not hosts:
        raise UsageError(f"The hosts file {path} names no host. Write one on each line, such as `node1 slots=4`.")
    return list(hosts.values())


def _uncommented(match: re.Match[str]) -> str:
    """Line ends stay, so that lines keep their numbers. So does a comment that is never closed, to be refused."""
    return match[0] if match["path"] or match["end"] == "" else " " + "\n" * match[0].count("\n")


def _parse_line(line: str) -> HostEntry | None:
    if len(line) > MAX_LINE_LENGTH:
        raise ValueError(f"the line is longer than {MAX_LINE_LENGTH} characters. Write one host on each line")
    words = shlex.split(re.sub(r" ?= ?(?!\w+ ?=)", "=", " ".join(line.split())))
    if not words:
        return None
    match = _HOST.fullmatch(words[0])
    if not match:
        raise ValueError(f"{words[0]!r} is not a host. Write one on each line, as `[user@]host` or `host:SLOTS`")
    settings: dict[str, Any] = {}
    for word in ([f"slots={match['slots']}"] if match["slots"] else []) + words[1:]:
        key, _, value = word.partition("=")
        key = key.lower().replace("-", "_")
        key = _SYNONYMS.get(key, key)
        if key in _PLACEMENT:
            continue
        if key not in _SETTINGS:
            raise ValueError(f"{word!r} is not a setting. After the host may come {'=, '.join(_SETTINGS)}=")
        if key in settings:
            raise ValueError(f"{key} is given twice")
        if not value or not value.isprintable():
            raise ValueError(f"{key}= needs a value, in printable characters")
        settings[key] = _SETTINGS[key](value, key)
    if most := settings.pop("max_slots", None):
        settings["slots"] = min(settings.get("slots", most), most)
    if match["user"] and settings.setdefault("user", match["user"]) != match["user"]:
        raise ValueError(f"the user is both {match['user']} and {settings['user']}. Keep one of them")
    return HostEntry(name=match["name"] or match["ipv6"] or match["bare"], **settings)


def _merge(first: HostEntry, again: HostEntry) -> HostEntry:
    merged: dict[str, Any] = {"slots": (first.slots or 1) + (again.slots or 1)}
    for key, value in structs.asdict(again).items():
        if key not in ("name", "user", "slots") and value is not None:
            if getattr(first, key) not in (None, value):
                raise ValueError(f"an earlier line gives {first.label} another {key}=. Keep one of them")
            merged[key] = value
    return structs.replace(first, **merged)


def _number(text: str, key: str) -> int:
    most = MAX_WORKERS if key.endswith("slots") else 65535
    if not (text.isdecimal() and 0 < int(text) <= most):
        raise ValueError(f"{key} must be a whole number from 1 to {most}, not {text!r}")
    return int(text)


def _user(text: str, key: str) -> str:
    if not re.fullmatch(_USER, text, re.ASCII):
        raise ValueError(f"{text!r} is not a user name")
    return text


def _address(text: str, key: str) -> str:
    if not re.fullmatch(f"{_NAME}|{_IPV6}", text.strip("[]"), re.ASCII | re.IGNORECASE):
        raise ValueError(f"{key} must be a host name or an IP address, not {text!r}")
    return text.strip("[]")


_SETTINGS: dict[str, Callable[[str, str], object]] = {
    "slots": _number,
    "max_slots": _number,
    "python": lambda text, _: text,
    "scratch": lambda text, _: tuple(filter(None, text.split(","))),
    "memory": lambda text, key: Options.parse({key: text}).memory,
    "port": _number,
    "address": _address,
    "ssh_port": _number,
    "user": _user,
    "cache": lambda text, _: text,
    "cache_size": parse_size,
}
_SYNONYMS = {
    **dict.fromkeys(["cpu", "count"], "slots"),
    **dict.fromkeys(["slots_max", "cpu_max", "max_cpu", "count_max", "max_count"], "max_slots"),
    **dict.fromkeys(["username", "user_name"], "user"),
    "ifhn": "address",
}
_PLACEMENT = {"binding", "boards", "sockets", "sockets_per_board", "cores", "cores_per_socket", "cpu_set"}
"""MPI's settings for pinning processes to cores, which fastmr does not do."""
