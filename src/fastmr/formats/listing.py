"""Turns paths, folders and globs into files: each file once, by absolute name, sorted by path.

A name that exists is taken as it is, wildcard characters and all. Folders and wildcards pass over names that start
with `_` or `.`, and a warning names any of those that may hold data. Nothing else is passed over.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, NamedTuple

from fastmr.errors import InputError
from fastmr.formats.stores import Disk, Entry, Store, explained, public_name, store_for

SUCCESS = "_SUCCESS"
STAGING = "_temporary"
_UNFINISHED = (STAGING, "_replacing.txt")
_HIDDEN = ("_", ".")
_WILDCARD = re.compile(r"[*?[]")
_BOOKKEEPING = re.compile(
    r"_SUCCESS|_temporary|_side|_rounds|_(failed_)?(report\.json|log\.txt)|_skipped\.jsonl|_(common_)?metadata|_logs"
    r"|_(started|committed)_\w+|__MACOSX|__pycache__|\..*\.crc|\._.*|\.DS_Store|\.git(keep|ignore|attributes)?|\.keep"
)
_TABLE_LOGS = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table", "_spark_metadata": "a Spark streaming sink"}
_OWN_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: int
    """Nanoseconds since the epoch."""


def is_bookkeeping(name: str) -> bool:
    """Whether this is a name under which some tool keeps its own notes beside the data."""
    return _BOOKKEEPING.fullmatch(name) is not None


def is_stream(path: str) -> bool:
    """Whether this is something that can only be read from start to end, in this process."""
    if path.startswith(_OWN_DESCRIPTORS):
        return os.path.exists(path) and not os.path.isdir(path)
    entry = Disk().stat(path)
    return entry is not None and (_hides_its_size(entry) or (entry.kind == "other" and os.path.exists(path)))


def list_files(patterns: Iterable[str], missing_ok: bool = False, filesystem: Any = None) -> list[FileInfo]:
    """The files that `patterns` name. A pattern that names none is an error, unless `missing_ok`."""
    found: dict[str, FileInfo] = {}
    for pattern in patterns:
        store, name = store_for(pattern, filesystem), public_name(pattern)
        place = store or Disk()
        path = name.rstrip("/") if store else os.path.abspath(os.path.expanduser(pattern))
        if not store and path.startswith(_OWN_DESCRIPTORS) and os.path.isfile(path):
            path = _behind_descriptor(path)
        with explained(f"{name} cannot be listed"):
            hidden: list[str] = []
            matches = list(_matches(place, path, hidden))
            files = [file for match in matches for file in _files(place, match, hidden)]
            if not files and not missing_ok:
                _refuse_unless_empty_output(place, name, matches, hidden)
        if hidden and not missing_ok:
            _warn(f"Names that start with _ or . are not read: {_some(hidden)}. To read one, name it as an input.")
        found.update((file.path, file) for file in files)
    return sorted(found.values())


def _behind_descriptor(path: str) -> str:
    """A descriptor's name would mean another file in each worker."""
    real = os.path.realpath(path)
    if real.startswith(_OWN_DESCRIPTORS) or not os.path.exists(real):
        raise _stream_error(path, "is open only in this process")
    return real


def _matches(place: Disk | Store, path: str, hidden: list[str]) -> Iterator[Entry]:
    """Expand `path` from the longest start of it that exists or has no wildcard."""
    parts: list[str] = []
    while not (entries := place.entries(path)) and _WILDCARD.search(path):
        path, part = os.path.split(path)
        parts.insert(0, part)
    for entry in entries:
        if entry.kind == "folder":
            _refuse_part_of_table(place, path)
        yield from _descend(place, entry, parts, hidden)


def _descend(place: Disk | Store, entry: Entry, parts: list[str], hidden: list[str]) -> Iterator[Entry]:
    unopenable_folder = entry.kind == "other" and isinstance(place, Store)
    if not parts or parts == ["**"] or (unopenable_folder and parts[0] == "**"):
        yield entry
    elif entry.kind == "folder":
        part, rest = parts[0], parts[1:]
        if part == "**":
            yield from _descend(place, entry, rest, hidden)
        children, checked = _children(place, entry.path), part.startswith(_HIDDEN)
        for name, child in children:
            if part != "**" and name != part and not fnmatchcase(name, part):
                continue
            below = parts if part == "**" else rest
            if part.startswith(_HIDDEN) or not _is_hidden(name, child):
                found = list(_descend(place, child, below, hidden))
                if found and not checked:
                    _refuse_table(place, entry.path, dict(children))
                    checked = True
                yield from found
            elif _may_be_data(name, child) and (child.kind == "folder" or not below):
                hidden.append(child.path)


def _files(place: Disk | Store, entry: Entry, hidden: list[str]) -> Iterator[FileInfo]:
    if entry.kind == "file":
        if isinstance(place, Disk) and _hides_its_size(entry):
            raise _stream_error(entry.path, "has content although its size reads as 0")
        yield FileInfo(entry.path, entry.size, entry.modified)
    elif entry.kind == "folder":
        children = _children(place, entry.path)
        _refuse_table(place, entry.path, named := dict(children))
        if SUCCESS not in named and (sign := next(filter(named.get, _UNFINISHED), None)):
            raise InputError(
                f"{entry.path} is the output of a job that has not finished: it has {sign} and no {SUCCESS}. "
                "Let that job finish, or name the files that you want."
            )
        for name, child in children:
            if not _is_hidden(name, child):
                yield from _files(place, child, hidden)
            elif _may_be_data(name, child):
                hidden.append(child.path)
    elif isinstance(place, Store):
        raise InputError(f"Objects have names that start with {entry.path}, and pyarrow cannot open them. Rename them.")
    elif os.path.exists(entry.path):
        raise _stream_error(entry.path, "is a pipe or a device")
    else:
        raise InputError(f"{entry.path} is a link to a file that does not exist. Repair or remove the link.")


def _children(place: Disk | Store, folder: str) -> list[tuple[str, Entry]]:
    """With their names. In a store, an object and a folder may share one."""
    return [(os.path.basename(child.path), child) for child in place.children(folder)]


def _is_hidden(name: str, entry: Entry) -> bool:
    """A partition folder, such as `_year=2024`, is not."""
    return name.startswith(_HIDDEN) and not (entry.kind == "folder" and name[0] == "_" and "=" in name)


def _may_be_data(name: str, entry: Entry) -> bool:
    return not is_bookkeeping(name) and (entry.kind == "folder" or entry.size > 0)


def _hides_its_size(entry: Entry) -> bool:
    """As the files in /proc do, and those of some FUSE mounts."""
    if entry.kind != "file" or entry.size:
        return False
    try:
        with open(os.open(entry.path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            return file.read(1) != b"" and os.fstat(file.fileno()).st_size == 0
    except OSError:
        return False


def _stream_error(path: str, problem: str) -> InputError:
    return InputError(
        f"{path} {problem}, so tasks cannot split it or read it again. "
        "Save it to a file, or name it on its own to the fastmr command, which does that for you."
    )


def _refuse_part_of_table(place: Disk | Store, folder: str) -> None:
    while "=" in (name := os.path.basename(folder)) or name == "data":
        folder = os.path.dirname(folder)
        with suppress(OSError):  # The right to read a folder need not extend to the one above.
            logs = {name: place.stat(os.path.join(folder, name)) for name in (*_TABLE_LOGS, "metadata")}
            _refuse_table(place, folder, {name: entry for name, entry in logs.items() if entry})


def _refuse_table(place: Disk | Store, folder: str, children: dict[str, Entry]) -> None:
    kind = next((kind for name, kind in _TABLE_LOGS.items() if name in children), None)
    if "metadata" in children and children["metadata"].kind == "folder":
        names = _children(place, children["metadata"].path)
        kind = "an Iceberg table" if any(".metadata.json" in name for name, _ in names) else kind
    if kind:
        raise InputError(
            f"{folder} is {kind}. Only its log says which of its files count, and the others hold removed or "
            "unfinished rows. Export the table, or pass the list of current files that its own library gives."
        )


def _refuse_unless_empty_output(place: Disk | Store, name: str, matches: list[Entry], hidden: list[str]) -> None:
    passed = f" Names that start with _ or . are not read{': ' if hidden else ''}{_some(hidden)}."
    if not matches:
        problem = "matches no files" if _WILDCARD.search(name) else "does not exist"
        raise InputError(f"The input {name} {problem}.{passed if hidden else ' Check the path.'}")
    if hidden or not any(place.stat(os.path.join(match.path, SUCCESS)) for match in matches):
        raise InputError(f"The input {name} holds no files.{passed}")


def _some(paths: list[str]) -> str:
    names = sorted(set(paths))
    return ", ".join(map(repr, names[:3])) + (f" and {len(names) - 3:,} more" if names[3:] else "")


@lru_cache(maxsize=64)  # One run may list its input several times.
def _warn(message: str) -> None:
    import logging

    logging.getLogger("fastmr").warning("%s", message)
