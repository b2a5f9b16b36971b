"""The driver's answers to one host's `Receiver`. A host can ask only for what `Catalog` gives out."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

from isal import isal_zlib

from fastmr.errors import Error
from fastmr.provision import refusals
from fastmr.provision.catalog import Catalog
from fastmr.provision.parcel import Parcel, site_folder
from fastmr.provision.receiving import FINE, REFUSED, Offer


class Supplier:
    """`progress` is told the bytes sent and their total, and `failed` why the host could not take them."""

    def __init__(self, catalog: Catalog, progress: Callable[[int, int], None], failed: Callable[[str], None]) -> None:
        self._catalog, self._progress, self._failed = catalog, progress, failed
        self.offered: dict[str, Parcel] = {}
        self._archives: dict[str, Iterator[bytes]] = {}
        self._sent = self._total = 0

    def offer(self, parcels: Iterable[Parcel]) -> list[Offer]:
        self.offered.update(new := {parcel.id: parcel for parcel in parcels})
        return [Offer(id, each.label, each.size, each.modules, site_folder()) for id, each in new.items()]

    def answer(self, request: bytes) -> bytes:
        try:
            return FINE + self._answer(json.loads(request))
        except (Error, OSError, ValueError, LookupError) as error:
            reason = str(error) if isinstance(error, Error) else f"The driver cannot send what it needs: {error}."
            return REFUSED + reason.encode(errors="backslashreplace")

    def pieces(self, parcel: Parcel, folder: str = "", *, gzip: bool = True) -> Iterator[bytes]:
        """Its archive. With `gzip`, each piece is a gzip member."""
        for piece in parcel.archive(folder):
            self._sent += len(piece)
            self._progress(min(self._sent, self._total - 1), self._total)
            yield isal_zlib.compress(piece, 1, wbits=31) if gzip else piece

    def begin(self, parcels: Iterable[Parcel]) -> None:
        self._sent, self._total = 0, sum(parcel.size for parcel in parcels) or 1
        self._progress(0, self._total)

    def finish(self) -> None:
        self._archives = {}
        self._progress(self._total, self._total)

    def _answer(self, request: Any) -> bytes:
        match request:
            case ["module", str(name)]:
                return json.dumps(self.offer(self._catalog.for_module(name))).encode()
            case ["distribution", str(name)]:
                return json.dumps(self.offer(self._catalog.for_distribution(name))).encode()
            case ["expect", list(ids), str(suffix), str(glibc)]:
                parcels = [self.offered[id] for id in ids]
                check_platform(parcels, suffix, glibc)
                self._archives = {parcel.id: self.pieces(parcel) for parcel in parcels}
                self.begin(parcels)
            case ["read", str(id)]:
                return next(self._archives[id], b"")
            case ["finish"]:
                self.finish()
            case ["fail", str(reason)]:
                self.finish()
                self._failed(reason)
        return b""


def check_platform(parcels: Iterable[Parcel], suffix: str, glibc: str) -> None:
    """`suffix` is that of the host's extension modules. `glibc` holds its C library's version, if that is known."""
    version = re.search(r"\d+\.\d+", glibc)
    for parcel in parcels:
        if parcel.binaries and suffix != EXTENSION_SUFFIXES[0]:
            raise Error(refusals.other_platform(parcel.label, _platform(suffix), _platform(EXTENSION_SUFFIXES[0])))
        needed = max((needs.glibc for needs in parcel.binaries.values()), default=())
        if version and needed > tuple(map(int, version[0].split("."))):
            raise Error(refusals.old_library(parcel.label, f"glibc {version[0]}", "glibc {}.{}".format(*needed)))


def _platform(suffix: str) -> str:
    return suffix.removesuffix(".so").split("-", 2)[-1]
