"""The partition folders of an output: which of their files a new run replaces, and when it must not.

While they are being changed, `names.REPLACING` lists them. So a partition that a killed run left half replaced is never
passed off as whole by a later run that writes others.
"""

import os
import unicodedata
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from fastmr.errors import UsageError
from fastmr.status import log
from fastmr.storage import names
from fastmr.storage.destination import Destination, Folder, marker_name


def with_parents(folders: Collection[str]) -> set[str]:
    paths = [folder.split("/") for folder in folders]
    return {"/".join(path[:end]) for path in paths for end in range(1, len(path) + 1)}


def remove_parts(destination: Destination, folder: str, is_stale: Callable[[str], bool], keep: Collection[str]) -> bool:
    """Remove the stale files in and under `folder`, and the folders that this empties. Whether `folder` is gone.

    `keep` are the names of the files and folders that the new output has.
    """
    members = _members(destination, folder)
    if folder not in keep and (not members or names.REPORT in members or _is_link(destination, folder)):
        _warn_of(destination, folder)  # With a report, it is the output of another run.
        return False
    left = False
    for member in sorted(members):
        name = f"{folder}/{member}"
        if names.PARTITION.fullmatch(member):
            left |= not remove_parts(destination, name, is_stale, keep)
        elif name not in keep and is_stale(member):
            destination.remove(name)
        elif name not in keep:
            left = True
            _warn_of(destination, name)
    if left or folder in keep:
        return False
    destination.remove(folder)
    return True


def refuse_unfinished(destination: Destination, folders: Collection[str]) -> None:
    """Raise if a partition that an interrupted run was changing is not among these."""
    if destination.size(names.REPLACING) is not None:
        for folder in destination.read(names.REPLACING).decode(errors="replace").split("\n"):
            if folder and folder not in folders and _members(destination, folder):
                raise UsageError(
                    f"A run was interrupted while it replaced {destination.location}/{folder}, which may be "
                    "incomplete. Let this run write that partition too, or remove its folder."
                )


def note_replacing(destination: Destination, folders: Collection[str], *, keeps_others: bool) -> None:
    changing = {*folders, *(() if keeps_others else _existing(destination, ""))}
    with destination.create(names.REPLACING) as file:
        file.write("\n".join(sorted(changing)).encode(errors="replace"))


def refuse_alike(destination: Destination, token: str, folders: Collection[str], *, keeps_others: bool) -> None:
    """Where letter case does not tell names apart, two partitions would fall into one folder."""
    if destination.size(marker_name(token).upper()) is None:
        return
    seen: dict[str, str] = {}
    for folder in sorted(with_parents([*folders, *(_existing(destination, "") if keeps_others else ())])):
        if (other := seen.setdefault(unicodedata.normalize("NFD", folder).casefold(), folder)) != folder:
            raise UsageError(
                f"The file system of {destination.location} cannot tell the partitions {other} and {folder} apart. "
                "Give their values one spelling, or choose another output."
            )


def _existing(destination: Destination, folder: str) -> Iterator[str]:
    """The innermost partition folders."""
    inner = [os.path.join(folder, name) for name in _members(destination, folder) if names.PARTITION.fullmatch(name)]
    for name in inner:
        yield from [name] if _is_link(destination, name) else _existing(destination, name)
    if folder and not inner:
        yield folder


def _members(destination: Destination, folder: str) -> list[str]:
    with suppress(NotADirectoryError):
        return destination.names(folder)
    return []


def _is_link(destination: Destination, name: str) -> bool:
    return isinstance(destination, Folder) and os.path.islink(f"{destination.location}/{name}")


def _warn_of(destination: Destination, name: str) -> None:
    log.warning("%s in %s is not this output's, and was left there.", name, destination.location)
