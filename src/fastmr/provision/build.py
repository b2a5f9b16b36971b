"""The hash that tells one build of fastmr from another of the same version."""

import os
from functools import cache

from xxhash import xxh3_64

PACKAGE = os.path.dirname(os.path.dirname(__file__))
_NATIVE_SOURCES = "sources.sha256"
"""setup.py writes it beside the native modules."""


@cache
def build_hash() -> str:
    """Of the sources, so that hosts agree which have compiled the same ones, each for its own processor."""
    digest = xxh3_64()
    for folder, subfolders, files in os.walk(PACKAGE):
        subfolders[:] = sorted(name for name in subfolders if name[0] not in "._" or name == "_native")
        for name in sorted(files):
            if (name.endswith(".py") and name[0] != ".") or name == _NATIVE_SOURCES:
                with open(os.path.join(folder, name), "rb", 0) as file:
                    digest.update(os.fsencode(f"{folder[len(PACKAGE) :]}/{name}\0") + file.read() + b"\0")
    return digest.hexdigest()[:12]
