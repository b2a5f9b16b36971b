"""Packs the user's own modules and side files for hosts that do not have them.

A module is the user's own if it lies outside the standard library and the installed packages. Those that travel are
the ones already imported, which covers all that a pickle can refer to, and the ones that an `import` statement in
them or in the job's functions would load later. Equal content gives an equal bundle.
"""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec, all_suffixes
from importlib.util import find_spec
from types import CodeType
from typing import Any

import cloudpickle
import msgspec

from fastmr.errors import UsageError

MAX_BUNDLE_BYTES = 1 << 30
MAX_PACKAGE_DATA_BYTES = 16 << 20
"""A package's files that are not code travel with it only if they are this small together."""

_INSTALLED = {"site-packages", "dist-packages"}
_CODE = tuple(all_suffixes())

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


def bundle(program: object, files: Paths = ()) -> bytes:
    """The side files, and the user's modules that `program` may need, as one message for `unpack`."""
    paths = _own_modules(program)
    for name, path in side_files(files).items():
        paths.update(_tree(name, path))
    sizes = {path: os.path.getsize(path) for path in paths.values()}
    if sum(sizes.values()) > MAX_BUNDLE_BYTES:
        raise UsageError(
            f"The job's code and side files take more than {MAX_BUNDLE_BYTES >> 20} MB; the largest is "
            f"{max(sizes, key=sizes.__getitem__)}. Copy large files to the hosts and open them by path."
        )
    entries = [(os.fsencode(name), os.access(path, os.X_OK), _read(path)) for name, path in sorted(paths.items())]
    return msgspec.msgpack.encode(entries)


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


class _ImportFinder(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles into nothing, and notes what the functions that travel by value import when they run."""

    def __init__(self, sink: Any) -> None:
        super().__init__(sink)
        self.names: set[str] = set()

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, CodeType):
            self.names.update(_imports(value))
        return super().reducer_override(value)


def _imports(code: CodeType) -> Iterator[str]:
    """The top-level modules named by the import statements in `code` and in the functions that it defines."""
    yield from (step.argval.partition(".")[0] for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant)


def _own_modules(program: object) -> dict[str, str]:
    """The files of the user's modules: path in the bundle -> path here."""
    with open(os.devnull, "wb") as sink:
        finder = _ImportFinder(sink)
        finder.dump(program)
    waiting = finder.names | {name.partition(".")[0] for name in list(sys.modules)}
    seen = {"", "fastmr", "sitecustomize", "usercustomize"}
    paths: dict[str, str] = {}
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        files = _module_files(name)
        paths.update(files)
        waiting.update(*(_imports_in(_read(path)) for path in files.values() if path.endswith(".py")))
    return paths


@lru_cache(4096)
def _imports_in(source: bytes) -> frozenset[str]:
    try:
        return frozenset(_imports(compile(source, "<shipped>", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):  # The job cannot import such a file here either.
        return frozenset()


def _module_files(name: str) -> dict[str, str]:
    """The files of a top-level module or package, if it is the user's own."""
    spec: ModuleSpec | None = None
    if not name.startswith("__"):  # Scripts, such as `__main__`, travel by value.
        with suppress(ImportError, ValueError):
            spec = find_spec(name)
    if spec is None:
        return {}
    if spec.submodule_search_locations is None:
        if not (spec.origin and spec.has_location and is_own(spec.origin) and os.path.isfile(spec.origin)):
            return {}
        return {name + os.path.splitext(spec.origin)[1]: spec.origin}
    files: dict[str, str] = {}
    for folder in filter(is_own, reversed(list(spec.submodule_search_locations))):
        files.update(_tree(name, folder, package=True))
    code = {name: path for name, path in files.items() if name.endswith(_CODE)}
    data_bytes = sum(os.path.getsize(path) for name, path in files.items() if name not in code)
    return files if code and data_bytes <= MAX_PACKAGE_DATA_BYTES else code


def is_own(path: str) -> bool:
    """Whether a module's file or a package's folder is the user's, rather than installed on every host."""
    if path.startswith(os.path.dirname(os.__file__) + os.sep) or not _INSTALLED.isdisjoint(path.split(os.sep)):
        return False
    return not _holds_distributions(os.path.dirname(path))


@cache
def _holds_distributions(folder: str) -> bool:
    """True of the target of `pip install --target`, whose packages would break if copied one by one."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def _tree(name: str, path: str, *, package: bool = False) -> Iterator[tuple[str, str]]:
    """A file, or the files in a folder, as (path in the bundle, path here). A package's hidden files stay behind."""
    if os.path.isfile(path):
        yield name, path
    for folder, subfolders, files in os.walk(path, followlinks=True):
        if package:
            subfolders[:] = [sub for sub in subfolders if sub[0] != "." and sub not in (*_INSTALLED, "__pycache__")]
        for file in files:
            source = os.path.join(folder, file)
            if os.path.isfile(source) and not (package and file[0] == "."):
                yield os.path.join(name, os.path.relpath(source, path)), source


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
