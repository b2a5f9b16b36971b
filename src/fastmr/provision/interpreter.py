"""The driver's interpreter and standard library, as a parcel that runs from any folder."""

import os
import re
import sys

from fastmr.code.modules import read
from fastmr.provision import elf
from fastmr.provision.cache import PYTHON
from fastmr.provision.conda import Conda
from fastmr.provision.parcel import Parcel

_LEFT_BEHIND = re.compile(
    r"(site-packages|dist-packages|test|idlelib|turtledemo|ensurepip|config-.*|sitecustomize\.py|_test.*\.so)$"
)
_ESSENTIAL = re.compile(r"bin/|.*/(zlib|_ssl|_hashlib|math|_socket)\.[^/]*so$")
_MOVED_LIBRARY = "$ORIGIN/libpython.so"


def interpreter(conda: Conda | None) -> Parcel:
    program, library = os.path.realpath(sys.executable), os.path.dirname(os.__file__)
    place = f"{sys.platlibdir}/{os.path.basename(library)}"
    files = (conda.for_interpreter() if conda else {}) | {PYTHON: program} | _standard_library(place, library)
    for folder in sys.path:
        if os.path.basename(folder) == "lib-dynload":
            files |= _standard_library(f"{place}/lib-dynload", folder)
    needs, replaced = elf.needs_of(program), {}
    for needed in needs.libraries if needs else ():
        if "libpython" in needed and len(needed) >= len(_MOVED_LIBRARY):
            # The program would look where it was installed. LD_LIBRARY_PATH is no cure, as tasks may change it.
            moved = _MOVED_LIBRARY.ljust(len(needed), "\0")
            replaced[PYTHON] = read(program).replace(f"\0{needed}\0".encode(), f"\0{moved}\0".encode())
            files[_MOVED_LIBRARY.replace("$ORIGIN", os.path.dirname(PYTHON))] = _loaded_libpython()
    return Parcel("Python", sys.version.split()[0], files, replaced=replaced)


def is_essential(name: str) -> bool:
    """Whether an agent needs this binary of the parcel. Others, such as `sqlite3`, fail when they are imported."""
    return bool(_ESSENTIAL.match(name))


def _standard_library(name: str, path: str) -> dict[str, str]:
    found = {}
    for folder, subfolders, files in os.walk(path):
        subfolders[:] = [each for each in subfolders if each != "__pycache__" and not _LEFT_BEHIND.match(each)]
        for file in files:
            if not _LEFT_BEHIND.match(file) and os.path.isfile(source := f"{folder}/{file}"):
                found[name + source[len(path) :]] = source
    return found


def _loaded_libpython() -> str:
    paths = (line.split(maxsplit=5)[-1] for line in os.fsdecode(read("/proc/self/maps")).splitlines())
    return next(path for path in paths if os.path.basename(path).startswith("libpython")).removesuffix(" (deleted)")
