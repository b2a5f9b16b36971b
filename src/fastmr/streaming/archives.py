"""Unpacks a zip or tar archive so that nothing of it lies outside its folder, or leads there.

No name has a `..`, and none goes through a link. A link's target has `..` only at its start, and no more of them than
there are folders above the link. So those steps pass real folders, and all other steps lead down.
"""

import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, Literal, NamedTuple, cast

from fastmr.errors import UsageError

_LONGEST_TARGET = 4096
_DAMAGE = tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error, lzma.LZMAError, NotImplementedError, OSError
"""The OSErrors of gzip and bzip2 have no errno."""


class _Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "link", "hard link", "other"]
    open: Callable[[], IO[bytes] | Any]
    target: str = ""


def check(archive: str) -> None:
    """Raise if `unpack` would."""

    def read(member: _Member, name: str) -> None:
        if member.kind == "file":
            with member.open() as content:
                _read_to_end(content)

    _walk(archive, read)


def unpack(archive: str, folder: str) -> None:
    """Every file is made executable, as Hadoop does."""

    def write(member: _Member, name: str) -> None:
        path = os.path.join(folder, name)
        os.makedirs(path if member.kind == "folder" else os.path.dirname(path), exist_ok=True)
        if member.kind != "folder" and os.path.lexists(path):
            os.remove(path)
        if member.kind == "link":
            os.symlink(member.target, path)
        elif member.kind == "hard link":
            os.link(os.path.join(folder, *_steps(member.target)), path)
        elif member.kind == "file":
            with member.open() as content, open(path, "xb") as file:
                shutil.copyfileobj(content, file)
            os.chmod(path, 0o700)

    os.mkdir(folder)
    _walk(archive, write)


def _walk(archive: str, visit: Callable[[_Member, str], None]) -> None:
    kinds: dict[str, str] = {"": "folder"}
    try:
        for member in _zip_members(archive) if _is_zip(archive) else _tar_members(archive):
            if problem := _problem(member, kinds):
                raise UsageError(f"The archive {archive} cannot be unpacked: its member {member.name!r} {problem}.")
            visit(member, "/".join(_steps(member.name)))
    except _DAMAGE as error:
        if getattr(error, "errno", None):
            raise
        reason = str(error).partition(":\n")[0]
        raise UsageError(f"The archive {archive} is damaged, or is neither zip nor tar: {reason}.") from None


def _steps(name: str) -> list[str]:
    return [step for step in name.split("/") if step not in ("", ".")]


def _problem(member: _Member, kinds: dict[str, str]) -> str:
    """`kinds` has what each earlier name is, and learns this one."""
    steps, target = _steps(member.name), _steps(member.target)
    if member.name.startswith("/") or ".." in steps:
        return "would lie outside its folder"
    if member.kind == "other":
        return "is a device or a pipe, or is encrypted"
    if member.kind == "link":
        ups = target.count("..")
        if not member.target or member.target.startswith("/") or ups >= len(steps) or ".." in target[ups:]:
            return f"is a link to {member.target!r}, which may lead outside its folder"
    if member.kind == "hard link" and (member.target.startswith("/") or kinds.get("/".join(target)) != "file"):
        return f"is a link to {member.target!r}, which is no file before it in the archive"
    kind, name = "file" if member.kind == "hard link" else member.kind, ""
    for step in steps:
        if kinds.setdefault(name, "folder") != "folder":
            return f"lies under {name!r}, which is not a folder"
        name = f"{name}/{step}" if name else step
    return "" if kinds.setdefault(name, kind) == kind else f"is both a {kinds[name]} and a {kind}"


def _is_zip(archive: str) -> bool:
    with open(archive, "rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _zip_members(archive: str) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as members:
        for info in members.infolist():
            content = partial(members.open, info)
            if info.flag_bits & 1:
                yield _Member(info.filename, "other", content)
            elif stat.S_ISLNK(info.external_attr >> 16):
                with content() as target:
                    yield _Member(info.filename, "link", content, os.fsdecode(target.read(_LONGEST_TARGET)))
            else:
                yield _Member(info.filename, "folder" if info.is_dir() else "file", content)


def _tar_members(archive: str) -> Iterator[_Member]:
    with tarfile.open(archive) as members:
        for info in members:
            kinds = {"file": info.isreg(), "folder": info.isdir(), "link": info.issym(), "hard link": info.islnk()}
            kind: Any = next(filter(kinds.get, kinds), "other")
            yield _Member(info.name, kind, partial(members.extractfile, info), info.linkname)
        # `tarfile` takes a damaged header for the end, and stops short of the compression's checksum.
        stream = cast(IO[bytes], members.fileobj)
        stream.seek(members.offset)
        if any(stream.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError("a member's header cannot be read")
        _read_to_end(stream)


def _read_to_end(stream: IO[bytes]) -> None:
    while stream.read(1 << 20):
        pass
