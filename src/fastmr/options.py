"""The options of a run: their names, defaults and checks. Nothing else gives an option a default."""

import math
import operator
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct, structs

from fastmr.errors import UsageError
from fastmr.sizes import parse_size

MAX_REDUCERS = 100_000
MAX_WORKERS = 4096
MIN_MEMORY = 64 << 10
MIN_PART_SIZE = 1000


class Options(Struct, frozen=True, kw_only=True):
    """Checked options. None leaves the choice to the engine. The private ones are given with a leading `_`."""

    workers: int | None = None
    hosts: str | None = None
    ray: str | None = None
    listen: str | None = None
    encrypt: bool = True
    require_hosts: bool = False
    files: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    memory: int | None = None
    scratch: tuple[str, ...] = ()
    reducers: int | None = None
    split_size: int | None = None
    shuffle_compression: str | None = None
    output_format: Any = "text"
    partition_by: tuple[str, ...] = ()
    part_size: int | None = None
    overwrite: bool | Literal["partitions"] = False
    fsync: bool = True
    resume: bool = False
    skip_bad_records: int = 0
    task_timeout: float = 600.0
    backup_tasks: bool = True
    progress: bool | None = None
    status: int | str | None = None
    profile: str | None = None
    inline: bool = False
    map_tasks: tuple[int, ...] | None = None
    command: tuple[str, ...] = ()
    """The command line that started the run, if one did."""
    host_timeout: float = 10.0
    """Seconds of silence after which a host counts as dead."""
    event_log: str = ""
    """A file for the coordinator's settings and events, as pickles."""
    only_maps: slice = slice(None)
    """The tasks that a round with no reducers runs."""

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> "Options":
        """Check what the user passed to `Job.run`."""
        return cls().updated(given)

    def updated(self, given: Mapping[str, Any]) -> "Options":
        """These options, with those in `given` checked and put in their place. A None changes nothing."""
        changes = {}
        for name, value in given.items():
            if name not in _CHECKS:
                raise _unknown(name)
            if value is not None:
                changes[name.lstrip("_")] = _CHECKS[name](value, name)
        if "map_tasks" in changes:
            changes["inline"] = True
        options = structs.replace(self, **changes)
        clusters = [name for name in ("hosts", "ray", "listen") if getattr(options, name) is not None]
        if "ray" in clusters and len(clusters) > 1:
            raise UsageError(f"{' and '.join(clusters)} cannot be combined. Choose one.")
        if options.workers == 0 and not clusters and not options.inline:
            raise UsageError("workers is 0, so nothing would run the job. Raise it, or give hosts, ray or listen.")
        return options

    @property
    def distributed(self) -> bool:
        """Whether there may be more than one host."""
        return not self.inline and (self.hosts, self.ray, self.listen) != (None, None, None)


def _unknown(name: str) -> UsageError:
    from difflib import get_close_matches

    public = [option for option in _CHECKS if not option.startswith("_")]
    guess = get_close_matches(name, public, n=1)
    cure = f"Did you mean {guess[0]!r}?" if guess else f"The options are {', '.join(public)}."
    return UsageError(f"{name!r} is not an option. {cure}")


def _whole(low: int, high: int = 1 << 62) -> Callable[[Any, str], int]:
    def check(value: Any, name: str) -> int:
        if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
            limits = f"from {low} to {high:,}" if high < 1 << 62 else f"of {low} or more"
            raise UsageError(f"{name} must be a whole number {limits}, not {value!r}.")
        return operator.index(value)

    return check


def _several(check: Callable[[Any, str], Any]) -> Callable[[Any, str], tuple[Any, ...]]:
    def check_each(value: Any, name: str) -> tuple[Any, ...]:
        values = value if isinstance(value, list | tuple | set | range) else [value]
        return tuple(check(each, name) for each in values)

    return check_each


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, int):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def _overwrite(value: Any, name: str) -> bool | str:
    if not isinstance(value, int) and value != "partitions":
        raise UsageError(f"{name} must be True or False, or 'partitions', not {value!r}.")
    return bool(value) if isinstance(value, int) else "partitions"


def _columns(value: Any, name: str) -> tuple[str, ...]:
    columns = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(each, str) and each for each in columns) or len(set(columns)) < len(columns):
        raise UsageError(f"{name} must be a column's name or a list of different names, not {value!r}.")
    return columns


def _part_size(value: Any, name: str) -> int:
    size = parse_size(value, name)
    if size < MIN_PART_SIZE:
        raise UsageError(f"{name} is {size} bytes, and the least is 1KB. Give a unit, as in '256MB'.")
    return size


def _text(value: Any, name: str) -> str:
    if not isinstance(value, str) or not value:
        raise UsageError(f"{name} must be an address, as text, not {value!r}.")
    return value


def _path(value: Any, name: str) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise UsageError(f"{name} must be a path, not {value!r}.")
    return os.path.expanduser(os.fsdecode(value))


def _folder(value: Any, name: str) -> str:
    path = os.path.abspath(_path(value, name))
    if path != path.encode(errors="replace").decode():
        raise UsageError(f"{name} must be a path that is valid UTF-8, not {path!r}.")
    return path


def _variables(value: Any, name: str) -> tuple[tuple[str, str], ...]:
    """From a mapping, or from texts that are NAME or NAME=VALUE. No message shows a value, as it may be a secret."""
    if isinstance(value, Mapping):
        given: list[Any] = list(value.items())
    else:
        texts = value if isinstance(value, list | tuple | set) else [value]
        given = [each.split("=", 1) if isinstance(each, str) and "=" in each else (each, None) for each in texts]
    found = {}
    for variable, text in given:
        if not isinstance(variable, str) or not variable.isprintable() or not variable or {"=", " "} & set(variable):
            raise UsageError(f"{name} takes names of environment variables, or a dict of names and values.")
        if variable == "FASTMR_SECRET":
            raise UsageError(f"{name} may not name {variable}, which lets whoever has it join the job.")
        if text is None and (text := os.environ.get(variable)) is None:
            raise UsageError(f"{name} names {variable}, which is not set here. Export it, or give it a value.")
        if not isinstance(text, str | os.PathLike) or "\0" in (text := os.fsdecode(text)):
            raise UsageError(f"In {name}, the value of {variable} must be text without NUL characters.")
        found[variable] = text
    return tuple(found.items())


def _memory(value: Any, name: str) -> int:
    size = parse_size(value, name)
    if size < MIN_MEMORY:
        raise UsageError(f"{name} is {size} bytes, and the least is 64KB. Give a unit, as in '256MB'.")
    return size


def _seconds(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or math.isnan(value) or value <= 0:
        raise UsageError(f"{name} must be a positive number of seconds, not {value!r}.")
    return float(value)


def _codec(value: Any, name: str) -> str:
    if value not in ("lz4", "zstd"):
        raise UsageError(f"{name} must be 'lz4' or 'zstd', not {value!r}.")
    return str(value)


def _status(value: Any, name: str) -> int | str:
    return value if isinstance(value, str) else _whole(0, 65535)(value, name)


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "workers": _whole(0, MAX_WORKERS),
    "hosts": _path,
    "ray": _text,
    "listen": _text,
    "encrypt": _flag,
    "require_hosts": _flag,
    "files": _several(_path),
    "env": _variables,
    "memory": _memory,
    "scratch": _several(_folder),
    "reducers": _whole(0, MAX_REDUCERS),
    "split_size": parse_size,
    "shuffle_compression": _codec,
    "output_format": lambda value, _: value,
    "partition_by": _columns,
    "part_size": _part_size,
    "overwrite": _overwrite,
    "fsync": _flag,
    "resume": _flag,
    "skip_bad_records": _whole(0),
    "task_timeout": _seconds,
    "backup_tasks": _flag,
    "progress": _flag,
    "status": _status,
    "profile": _path,
    "inline": _flag,
    "map_tasks": _several(_whole(0)),
    "_command": lambda value, _: tuple(value),
    "_host_timeout": _seconds,
    "_event_log": _path,
    "_only_maps": lambda value, _: value,
}
