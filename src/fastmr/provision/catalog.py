"""Makes parcels of what is installed on the driver, each once in a run. Any thread may ask.

Only what is installed can be asked for: a distribution, a module in a folder of distributions, or a module of a
project that is installed as editable.
"""

import csv
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from importlib.machinery import ModuleSpec
from importlib.metadata import PathDistribution
from importlib.util import find_spec
from pathlib import Path
from threading import RLock
from urllib.parse import unquote, urlsplit

from fastmr import __version__
from fastmr.code.bundle import tree
from fastmr.code.modules import is_own
from fastmr.provision import conda
from fastmr.provision.build import PACKAGE
from fastmr.provision.interpreter import interpreter
from fastmr.provision.parcel import Parcel, site_folder

AGENT_MODULES = ("backports.zstd", "cloudpickle", "cryptography", "isal", "lz4", "msgspec", "xxhash")
"""What fastmr needs on every host. Its large dependencies travel only if a task imports them."""

_OF_ONE_INSTALL = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json")


class _Distribution:
    def __init__(self, site: str, folder: str) -> None:
        self.site, self.folder = site, folder
        self.name = _normal(os.path.splitext(folder)[0].partition("-")[0])
        self.metadata = PathDistribution(Path(site, folder))

    @cached_property
    def record(self) -> str:
        """The list of its files. Where the installer kept none, its modules stand in for them."""
        modules = (self.metadata.read_text("top_level.txt") or "").split()
        return "\n" + (self.metadata.read_text("RECORD") or "".join(f"{name}/\n{name}.py\n" for name in modules))

    @cached_property
    def project(self) -> str | None:
        """The folder of its sources, if it is installed as editable."""
        origin = json.loads(self.metadata.read_text("direct_url.json") or "{}")
        editable = origin.get("dir_info", {}).get("editable")
        return os.path.realpath(unquote(urlsplit(origin["url"]).path)) if editable else None

    def holds(self, module: str) -> bool:
        path = "\n" + module.replace(".", "/")
        return f"{path}/" in self.record or bool(re.search(rf"{path}\.(py|[^/,\n]*so)\b", self.record))

    def requirements(self) -> list[str]:
        """Without those of its extras. One for another platform is not installed here, and so is passed over."""
        lines = (line for line in self.metadata.requires or () if not re.search(r";.*\bextra\b", line))
        return [_normal(re.split(r"[^\w.-]", line.strip())[0]) for line in lines]

    def files(self) -> dict[str, str]:
        """Path from the folder of modules -> path here. A package goes whole, with what was added to it later."""
        files = dict(tree(self.folder, f"{self.site}/{self.folder}"))
        listed = [] if self.project else [row[0] for row in csv.reader(self.record.splitlines()) if row]
        tops = {name.partition("/")[0] for name in listed} - {".."}
        whole = {top for top in tops if f"{top}/" in listed or os.path.isfile(f"{self.site}/{top}/__init__.py")}
        for top in whole:
            files.update(tree(top, f"{self.site}/{top}"))
        for name in listed:
            outside = name.startswith(("/", "..")) and not re.match(r"(\.\./){2}[^.]|(\.\./){3}(lib|share)/", name)
            if name.partition("/")[0] not in whole and not outside and os.path.isfile(path := f"{self.site}/{name}"):
                files[name] = os.path.normpath(path)
        for name in _OF_ONE_INSTALL:
            files.pop(f"{self.folder}/{name}", None)
        return files


class Catalog:
    def __init__(self) -> None:
        self._lock = RLock()
        self._parcels: dict[str, Parcel] = {}
        self._conda = conda.Conda(prefix) if (prefix := conda.prefix()) else None

    @property
    def needs_own_interpreter(self) -> bool:
        """Conda's packages count on the libraries that conda's Python loads."""
        return self._conda is not None

    def interpreter(self) -> Parcel:
        return self._once("interpreter", lambda: interpreter(self._conda))

    def for_agent(self) -> list[Parcel]:
        """fastmr, and what it needs to start."""
        own = self._once(
            "package fastmr", lambda: _parcel("fastmr", __version__, dict(tree("fastmr", PACKAGE, package=True)))
        )
        return list(dict.fromkeys([own, *(parcel for name in AGENT_MODULES for parcel in self.for_module(name))]))

    def for_module(self, name: str) -> list[Parcel]:
        """The parcel with this module, then those that it depends on. Nothing if it is not installed."""
        top = name.partition(".")[0]
        if not all(map(str.isidentifier, name.split("."))) or top == "fastmr" or top in sys.stdlib_module_names:
            return []
        if not (spec := _spec(top)):
            return []
        with self._lock:
            places = spec.submodule_search_locations or [spec.origin or ""]
            sites = {os.path.dirname(place) for place in places}
            owners = [each for each in self._distributions.values() if each.site in sites and each.holds(name)]
            if owners := [each for each in owners if not each.project]:
                return self._with_dependencies(owners[:1] if spec.origin else owners)
            return self._unlisted(spec) if spec.has_location else []

    def for_distribution(self, name: str) -> list[Parcel]:
        with self._lock:
            return [self._of(found)] if (found := self._distributions.get(_normal(name))) else []

    @cached_property
    def _distributions(self) -> dict[str, _Distribution]:
        found: dict[str, _Distribution] = {}
        for site in map(os.path.abspath, sys.path):
            with suppress(OSError):
                for folder in sorted(os.listdir(site)):
                    if folder.endswith((".dist-info", ".egg-info")):
                        each = _Distribution(site, folder)
                        found.setdefault(each.name, each)
        return found

    def _with_dependencies(self, waiting: list[_Distribution]) -> list[Parcel]:
        found: dict[str, Parcel] = {}
        while waiting:
            if (each := waiting.pop(0)).name not in found and each.name != "fastmr":
                found[each.name] = self._of(each)
                waiting += filter(None, map(self._distributions.get, each.requirements()))
        return list(found.values())

    def _of(self, distribution: _Distribution) -> Parcel:
        def make() -> Parcel:
            files = distribution.files()
            version = distribution.metadata.version or ""
            return _parcel(distribution.name, version, files, self._from_conda(distribution.site, files))

        return self._once(f"distribution {distribution.name}", make)

    def _unlisted(self, spec: ModuleSpec) -> list[Parcel]:
        """A module that no distribution lists, as it is editable or was installed without such a list."""
        path = next(iter(spec.submodule_search_locations or [spec.origin or ""]))
        real, editables = os.path.realpath(path), filter(lambda each: each.project, self._distributions.values())
        owners = [each for each in editables if real.startswith(f"{each.project}/")] if is_own(path) else []
        if (is_own(path) and not owners) or not os.path.exists(path):
            return []

        def make() -> Parcel:
            name = spec.name if spec.submodule_search_locations else os.path.basename(path)
            files = dict(tree(name, path, package=True))
            return _parcel(spec.name, "", files, self._from_conda(os.path.dirname(path), files))

        return [self._once(f"package {spec.name}", make), *self._with_dependencies(owners)]

    def _from_conda(self, site: str, files: Iterable[str]) -> dict[str, str]:
        tops = {name.partition("/")[0] for name in files} - {"__pycache__"}
        return self._conda.for_modules(site, tops) if self._conda else {}

    def _once(self, key: str, make: Callable[[], Parcel]) -> Parcel:
        with self._lock:
            if key not in self._parcels:
                parcel = make()
                assert parcel.id  # It is worked out here, once for all hosts.
                self._parcels[key] = parcel
            return self._parcels[key]


def _parcel(name: str, version: str, in_site: dict[str, str], others: dict[str, str] | None = None) -> Parcel:
    in_site = {file: path for file, path in in_site.items() if "__pycache__/" not in file}
    modules = {re.split(r"[./]", file)[0] for file in in_site if file.endswith((".py", ".so"))}
    files = {os.path.normpath(f"{site_folder()}/{file}"): path for file, path in in_site.items()}
    return Parcel(name, version, files | (others or {}), modules=filter(str.isidentifier, modules))


def _spec(name: str) -> ModuleSpec | None:
    try:
        return find_spec(name)
    except (ImportError, ValueError):
        return None


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
