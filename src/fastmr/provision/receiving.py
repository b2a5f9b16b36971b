"""A host's requests to its `Supplier`. It imports only the standard library, as it runs before fastmr is there."""

import io
import json
import os
import shutil
import tarfile
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any, NamedTuple

from fastmr.provision.cache import Cache, CacheError

FINE, REFUSED = b"+", b"-"
"""The first byte of an answer."""


class Offer(NamedTuple):
    """A parcel, as the driver describes it."""

    id: str
    label: str
    size: int
    modules: list[str]
    site: str


class Receiver:
    """`exchange` sends a request and returns its answer, or raises `ConnectionError`."""

    def __init__(self, cache: Cache, exchange: Callable[[bytes], bytes]) -> None:
        self.cache, self._exchange = cache, exchange

    def ask(self, what: str, *arguments: Any) -> bytes:
        answer = self._exchange(json.dumps([what, *arguments]).encode())
        if answer.startswith(REFUSED):
            raise CacheError(answer[1:].decode())
        return answer[1:]

    def offers(self, kind: str, name: str) -> list[Offer]:
        return [Offer(*each) for each in json.loads(self.ask(kind, name))]

    def obtain(self, offers: list[Offer]) -> None:
        """Hold these in the cache, after fetching those that it lacks. Raises `CacheError`."""
        cache, missing = self.cache, offers
        try:
            cache.open()
            if missing := [offer for offer in offers if not cache.hold(offer.id)]:
                self.ask("expect", [offer.id for offer in missing], EXTENSION_SUFFIXES[0], _glibc())
                for offer in missing:
                    self._obtain(offer)
                self.ask("finish")
        except ConnectionError:
            raise
        except OSError as error:
            raise CacheError(cannot_store(cache.folder, missing or offers, error.strerror or str(error))) from None

    def _obtain(self, offer: Offer) -> None:
        cache = self.cache
        while not cache.claim(offer.id):
            time.sleep(0.1)
            self.ask("wait")
        arriving = f"{cache.own}/{offer.id}"
        try:
            if not cache.hold(offer.id):
                if not cache.make_room(offer.size):
                    raise OSError("No space left on device")
                _unpack(_Download(lambda: self.ask("read", offer.id)), arriving)
                cache.add(offer.id, arriving)
        finally:
            shutil.rmtree(arriving, ignore_errors=True)
            cache.release_claim(offer.id)


def cannot_store(folder: str, offers: list[Offer], reason: str) -> str:
    what = offers[0].label + (" and what it needs" if offers[1:] else "")
    full = "space" in reason or "quota" in reason
    cure = "Make room there, as with `fastmr hosts FILE --clear-cache`, or name" if full else "Name"
    return (
        f"It cannot store {what} ({max(round(sum(offer.size for offer in offers) / (1 << 20)), 1):,} MB) in {folder}: "
        f"{reason.rstrip('.')}. {cure} another folder with cache= in the hosts file."
    )


class _Download(io.BufferedIOBase):
    def __init__(self, next_piece: Callable[[], bytes]) -> None:
        self._next_piece, self._piece = next_piece, io.BytesIO()

    def read(self, size: int | None = -1) -> bytes:
        if not (data := self._piece.read(size)) and (piece := self._next_piece()):
            self._piece = io.BytesIO(zlib.decompress(piece, wbits=31))
            return self._piece.read(size)
        return data


def _unpack(download: _Download, folder: str) -> None:
    with tarfile.open(fileobj=download, mode="r|", bufsize=1 << 16) as archive:
        for member in archive:
            os.makedirs(os.path.dirname(path := f"{folder}/{member.name}"), exist_ok=True)
            if member.issym():
                os.symlink(member.linkname, path)
            elif content := archive.extractfile(member):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT, member.mode), "wb") as file:
                    shutil.copyfileobj(content, file)


def _glibc() -> str:
    with suppress(OSError, ValueError):
        return os.confstr("CS_GNU_LIBC_VERSION") or ""
    return ""
