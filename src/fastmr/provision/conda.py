"""The libraries and data that conda has installed for a Python package, outside its folder of modules."""

import glob
import os
import re
import sys
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct, json

from fastmr.code.modules import read
from fastmr.provision.parcel import site_folder

_NOT_NEEDED = re.compile(
    r"(s?bin|include|man|compiler_compat|[^/]*-conda[^/]*-linux-[^/]*)/|lib/(cmake|pkgconfig|python|tcl|tk|terminfo)"
    r"|share/(doc|gdb|info|locale|man|terminfo)/|.*\.(a|pyc)$"
)


class _Package(Struct):
    name: str
    depends: list[str] = []
    files: list[str] = []


def prefix() -> str | None:
    """The conda environment that this interpreter belongs to, also from a venv that was made in it."""
    return sys.base_prefix if os.path.isdir(f"{sys.base_prefix}/conda-meta") else None


class Conda:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    @cached_property
    def _packages(self) -> dict[str, _Package]:
        paths = glob.glob(f"{glob.escape(self._prefix)}/conda-meta/*.json")
        return {package.name: package for package in (json.decode(read(path), type=_Package) for path in paths)}

    @cached_property
    def _modules(self) -> dict[str, set[str]]:
        """For each package, the names that it has put into the folder of modules."""
        site = site_folder() + "/"
        return {
            name: {file[len(site) :].partition("/")[0] for file in package.files if file.startswith(site)}
            for name, package in self._packages.items()
        }

    def for_interpreter(self) -> dict[str, str]:
        """With the C++ library, since the first one that a process loads has to serve all its packages."""
        return self._files(["python", "libstdcxx", "libstdcxx-ng"])

    def for_modules(self, site: str, names: Iterable[str]) -> dict[str, str]:
        if os.path.realpath(site) != os.path.realpath(f"{self._prefix}/{site_folder()}"):
            return {}
        wanted = set(names)
        return self._files([name for name, modules in self._modules.items() if modules & wanted and name != "python"])

    def _files(self, names: list[str]) -> dict[str, str]:
        """Of these packages and of the native ones that they depend on: path in the environment -> path here."""
        found: dict[str, _Package] = {}
        while names:
            if (name := names.pop()) in self._packages and name not in found:
                package = found[name] = self._packages[name]
                needed = (re.split(r"[\s<>=!~\[]", each)[0] for each in package.depends)
                names += [each for each in needed if each != "python" and not self._modules.get(each)]
        files = (file for package in found.values() for file in package.files if not _NOT_NEEDED.match(file))
        return {file: path for file in files if os.path.isfile(path := f"{self._prefix}/{file}")}
