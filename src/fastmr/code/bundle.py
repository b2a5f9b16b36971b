"""Packs the user's own modules and side files for hosts that do not have them.

The modules that travel are those that the job reaches, those already imported, which covers all that a pickled split
can refer to, and all that these may import later. A package travels whole. Equal content gives an equal bundle.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from importlib.machinery import ModuleSpec, all_suffixes

import msgspec

from fastmr.code import modules
from fastmr.errors import UsageError

MAX_BUNDLE_BYTES = 1 << 30
MAX_PACKAGE_DATA_BYTES = 16 << 20
"""A package's files that are not code travel with it only if they are this small together."""

_CODE = tuple(all_suffixes())
_LEFT_BEHIND = modules.INSTALLED_FOLDERS | {"__pycache__"}

Paths = Iterable[str | os.PathLike[str]]


def side_files(files: Paths) -> dict[str, str]:
    """The absolute path of each side file or folder, by the name that tasks know it by."""
    found: dict[str, str] = {}
    for path in map(os.path.abspath, files):
        name = os.path.basename(path)
        if not (os.path.isfile(path) or os.path.isdir(path)):
            raise UsageError(f"The side file {path} is not a file or folder. Correct `files` (--file).")
        if found.setdefault(name, path) != path:
            raise UsageError(f"The side files {found[name]} and {path} have the same name. Rename one.")
    return found


def make(reached: Iterable[str], sides: Mapping[str, str]) -> bytes:
    """One message for `unpack`. While no file changes, this reads none and returns the same object."""
    paths = _own_files({name.partition(".")[0] for name in (*reached, *sys.modules.copy())})
    for name, path in sides.items():
        paths.update(tree(name, path))
    return _encode(tuple((name, os.access(path, os.X_OK), modules.stamp(path)) for name, path in sorted(paths.items())))


@lru_cache(1)
def _encode(files: tuple[tuple[str, bool, modules.Stamp], ...]) -> bytes:
    sizes = {path: size for _, _, (path, size, _) in files}
    if sum(sizes.values()) > MAX_BUNDLE_BYTES:
        raise UsageError(
            f"The job's code and side files take more than {MAX_BUNDLE_BYTES >> 20} MB; the largest is "
            f"{max(sizes, key=sizes.__getitem__)}. Copy large files to the hosts and open them by path."
        )
    return msgspec.msgpack.encode([(os.fsencode(name), runs, modules.read(file[0])) for name, runs, file in files])


forget = _encode.cache_clear
"""Free the latest bundle."""


def unpack(bundle: bytes, folder: str) -> str:
    """Write a bundle's files into `folder` and return it. Modules and side files both lie at its top."""
    os.makedirs(folder, exist_ok=True)
    for name, executable, content in msgspec.msgpack.decode(bundle, type=list[tuple[bytes, bool, memoryview]]):
        path = os.path.join(folder, os.fsdecode(name))
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(content)
        os.chmod(path, 0o700 if executable else 0o600)
    return folder


def _own_files(waiting: set[str]) -> dict[str, str]:
    """The files of these top-level modules and of those they import: path in the bundle -> path here."""
    seen: set[str] = set()
    paths: dict[str, str] = {}
    while waiting:
        seen.add(name := waiting.pop())
        if spec := modules.own_spec(name):
            paths.update(files := _files_of(name, spec))
            for path in files.values():
                if path.endswith(".py"):
                    imported = modules.imports_of_file(modules.stamp(path), name)
                    waiting |= {module.partition(".")[0] for module in imported} - seen
    return paths


def _files_of(name: str, spec: ModuleSpec) -> dict[str, str]:
    if spec.submodule_search_locations is None:
        return dict(tree(name + os.path.splitext(spec.origin or "")[1], spec.origin or ""))
    files: dict[str, str] = {}
    for folder in filter(modules.is_own, reversed(list(spec.submodule_search_locations))):
        files.update(tree(name, folder, package=True))
    code = {name: path for name, path in files.items() if name.endswith(_CODE)}
    data_bytes = sum(os.path.getsize(path) for name, path in files.items() if name not in code)
    return files if code and data_bytes <= MAX_PACKAGE_DATA_BYTES else code


def tree(name: str, path: str, *, package: bool = False) -> Iterator[tuple[str, str]]:
    """A file, or the files in a folder, as (path in the bundle, path here). A package's hidden files stay behind."""
    if os.path.isfile(path):
        yield name, path
    for folder, subfolders, files in os.walk(path, followlinks=True):
        if package:
            subfolders[:] = [sub for sub in subfolders if sub[0] != "." and sub not in _LEFT_BEHIND]
        for file in files:
            source = os.path.join(folder, file)
            if os.path.isfile(source) and not (package and file[0] == "."):
                yield os.path.join(name, os.path.relpath(source, path)), source
