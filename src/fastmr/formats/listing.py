"""Turns paths, folders and globs into files: each file once, by absolute name, sorted by path.

A name that exists is taken as it is, wildcard characters and all. Folders and wildcards pass over names that start
with `_` or `.`. Nothing else is passed over in silence.
"""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from fastmr.errors import InputError
from fastmr.formats.stores import Disk, Entry, Store, explained, public_name, store_for

SUCCESS = "_SUCCESS"
STAGING = "_temporary"
_HIDDEN = ("_", ".")
_WILDCARD = re.compile(r"[*?[]")


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: int
    """Nanoseconds since the epoch."""


def list_files(patterns: Iterable[str], missing_ok: bool = False, filesystem: Any = None) -> list[FileInfo]:
    """The files that `patterns` name. A pattern that names none is an error, unless `missing_ok`."""
    found: dict[str, FileInfo] = {}
    for pattern in patterns:
        store, name = store_for(pattern, filesystem), public_name(pattern)
        place = store or Disk()
        path = name.rstrip("/") if store else os.path.abspath(os.path.expanduser(pattern))
        with explained(f"{name} cannot be listed"):
            matches = list(_matches(place, path))
            files = [file for match in matches for file in _files(place, match)]
            if not files and not missing_ok:
                _refuse_unless_empty_output(place, name, matches)
        found.update((file.path, file) for file in files)
    return sorted(found.values())


def _matches(place: Disk | Store, path: str) -> Iterator[Entry]:
    """Expand `path` from the longest start of it that exists or has no wildcard."""
    parts: list[str] = []
    while (entry := place.stat(path)) is None and _WILDCARD.search(path):
        path, part = os.path.split(path)
        parts.insert(0, part)
    if entry is not None:
        yield from _descend(place, entry, parts)


def _descend(place: Disk | Store, entry: Entry, parts: list[str]) -> Iterator[Entry]:
    if not parts or parts == ["**"]:
        yield entry
    elif entry.kind == "folder":
        part, rest = parts[0], parts[1:]
        if part == "**":
            yield from _descend(place, entry, rest)
        for child in place.children(entry.path):
            name = os.path.basename(child.path)
            if name.startswith(_HIDDEN) and not part.startswith(_HIDDEN):
                continue
            if part == "**":
                yield from _descend(place, child, parts)
            elif name == part or fnmatchcase(name, part):
                yield from _descend(place, child, rest)


def _files(place: Disk | Store, entry: Entry) -> Iterator[FileInfo]:
    if entry.kind == "file":
        yield FileInfo(entry.path, entry.size, entry.modified)
    elif entry.kind == "folder":
        children = {os.path.basename(child.path): child for child in place.children(entry.path)}
        if STAGING in children and SUCCESS not in children:
            raise InputError(
                f"{entry.path} is the output of a job that has not finished: it has {STAGING} and no {SUCCESS}. "
                "Let that job finish, or name the files that you want."
            )
        for name, child in children.items():
            if not name.startswith(_HIDDEN):
                yield from _files(place, child)
    elif os.path.exists(entry.path):
        raise InputError(
            f"{entry.path} is a pipe or a device, which tasks cannot split or read again. "
            "Save it to a file, or pipe it into the fastmr command and name it as -."
        )
    else:
        raise InputError(f"{entry.path} is a link to a file that does not exist. Repair or remove the link.")


def _refuse_unless_empty_output(place: Disk | Store, name: str, matches: list[Entry]) -> None:
    if not matches:
        problem = "matches no files" if _WILDCARD.search(name) else "does not exist"
        raise InputError(f"The input {name} {problem}. Check the path.")
    if not any(place.stat(os.path.join(match.path, SUCCESS)) for match in matches):
        raise InputError(f"The input {name} holds no files. Names that start with _ or . are not read.")
