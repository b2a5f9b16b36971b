"""Which modules are the user's own, where their files are, and what they import. Nothing here imports one.

Code has one of three homes. A *script* cannot be imported by a worker, so what it defines travels by value: that is
`__main__`, a notebook, or a file that was loaded by its path. An *own* module is imported, from the bundle on a remote
host. An *installed* one, of the standard library or a package, is taken to be on every host.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Literal

Home = Literal["script", "own", "installed"]
Stamp = tuple[str, int, int]
"""A file's path, size and time of change."""

INSTALLED_FOLDERS = frozenset(("site-packages", "dist-packages"))
_NEVER_OWN = frozenset(("", "fastmr", "sitecustomize", "usercustomize"))
_IMPORTERS = frozenset(("import_module", "__import__"))


def home_of(name: object) -> Home:
    """The home of the module with this name, which a function or class of it gives as `__module__`."""
    module = sys.modules.get(name) if isinstance(name, str) else None
    if module is None or name == "__main__":
        return "script"
    package = str(name).partition(".")[0]
    if package in _NEVER_OWN:
        return "installed"
    if cloudpickle := sys.modules.get("cloudpickle"):
        for whole in cloudpickle.list_registry_pickle_by_value():
            if f"{name}.".startswith(f"{whole}."):
                return "script"
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if not isinstance(path, str) or not is_own(path, str(name).count(".") + ("__init__." in os.path.basename(path))):
        return "installed"
    found, loaded = _search(package), getattr(sys.modules.get(package), "__spec__", None)
    if path.endswith(".py") and (found is None or (loaded is not None and found.origin != loaded.origin)):
        return "script"  # It was loaded from a path, as plug-in systems and test runners do.
    return "own"


@lru_cache(4096)
def is_own(path: str, depth: int = 0) -> bool:
    """Whether a module's file or a package's folder, `depth` packages down, is the user's rather than installed."""
    if path.startswith(os.path.dirname(os.__file__) + os.sep) or not INSTALLED_FOLDERS.isdisjoint(path.split(os.sep)):
        return False
    return not _holds_distributions(path.rsplit(os.sep, depth + 1)[0])


@cache
def _holds_distributions(folder: str) -> bool:
    """True of the target of `pip install --target`, whose packages would break if copied one by one."""
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def _search(package: str) -> ModuleSpec | None:
    specs = (finder.find_spec(package, None) for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return next(filter(None, specs), None)


def own_spec(name: str) -> ModuleSpec | None:
    """Where a module is, imported or not, if it is the user's own."""
    parent, _, last = name.rpartition(".")
    if name in _NEVER_OWN or name.startswith("__") or not last:
        return None
    spec: ModuleSpec | None = None
    with suppress(ImportError, ValueError):
        if name in sys.modules:
            spec = getattr(sys.modules[name], "__spec__", None)
        elif not parent:
            spec = _search(name)
        elif package := own_spec(parent):
            from pkgutil import get_importer

            finders = filter(None, map(get_importer, package.submodule_search_locations or ()))
            spec = next(filter(None, (finder.find_spec(name) for finder in finders)), None)
    if spec is None or name.partition(".")[0] in _NEVER_OWN:
        return None
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return spec if any(is_own(place, name.count(".")) for place in places) else None


def reachable(names: Iterable[str]) -> dict[str, ModuleSpec]:
    """The own modules among `names`, their packages, and all that `import` statements in those can load."""
    found: dict[str, ModuleSpec] = {}
    waiting, seen = set(names), set[str]()
    while waiting := waiting - seen:
        seen.add(name := waiting.pop())
        waiting.add(name.rpartition(".")[0])
        if spec := own_spec(name):
            found[name] = spec
            if spec.origin and spec.origin.endswith(".py"):
                with suppress(OSError):
                    waiting |= imports_of_file(stamp(spec.origin), spec.parent or "")
    return found


def stamp(path: str) -> Stamp:
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


@lru_cache(4096)
def imports_of_file(file: Stamp, package: str) -> frozenset[str]:
    try:
        return imports(compile(read(file[0]), file[0], "exec", dont_inherit=True), package)
    except (SyntaxError, ValueError):  # The job cannot import such a file here either.
        return frozenset()


@lru_cache(4096)
def imports(code: CodeType, package: str) -> frozenset[str]:
    """The modules that `code`, which is part of `package`, may import. Some of the names are not of modules."""
    import dis

    found: set[str] = set()
    for part in nested(code):
        if not _IMPORTERS.isdisjoint(part.co_names):
            found.update(text for text in part.co_consts if isinstance(text, str) and text[:1].isidentifier())
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                base = package.rsplit(".", level.argval - 1)[0] if level.argval else ""
                module = ".".join(filter(None, (base, step.argval)))
                found.update((module, *(f"{module}.{member}" for member in members.argval or ())))
    return frozenset(found)


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)
