"""The first Python to run on a host that lacks fastmr. It arrives as source, with `cache` and `receiving`.

It carries out one order, talking to the driver in frames on its standard streams. To start an agent it makes a virtual
environment of the entries, so that the processes which tasks start have them too, and holds them until the agent ends.
"""

import json
import os
import subprocess
import sys
from contextlib import closing, suppress
from typing import Any

from fastmr.provision.cache import PYTHON, SPARE_BYTES, Cache, CacheError
from fastmr.provision.receiving import Offer, Receiver, cannot_store

_AT_START = (
    "import os, site, sys; disk = os.statvfs({cache!a}); "
    "sys.dont_write_bytecode |= disk.f_bavail * disk.f_frsize < {spare}; "
    "list(map(site.addsitedir, {sites!a})); "
    "import fastmr.provision.importing as importing; importing.install()\n"
)


def main(order: dict[str, Any]) -> int:
    with closing(Cache(order["cache"], order["limit"])) as cache, suppress(ConnectionError):
        receiver, offers = Receiver(cache, _exchange), [Offer(*each) for each in order["offers"]]
        try:
            if order["action"] == "start":
                python = _prepare(cache, receiver, offers, order["interpreter"], order["unpacked"])
                receiver.ask("result", None)
                command = [python, "-c", order["code"], cache.folder]
                status = subprocess.call(command, env=_variables(cache, order["interpreter"]))
                return status if status >= 0 else 128 - status
            if order["action"] == "clear":
                cache.clear()
            whole = [offer.id for offer in offers if cache.has(offer.id)]
            receiver.ask("result", whole if order["action"] == "compare" else cache.entries())
        except CacheError as error:
            receiver.ask("fail", str(error))
    return 0


def _prepare(cache: Cache, receiver: Receiver, offers: list[Offer], interpreter: str, unpacked: str) -> str:
    """Return the environment's interpreter. Once `unpacked` has moved, this process can import nothing more."""
    try:
        cache.open()
        if unpacked:
            cache.add(interpreter, unpacked)
            with suppress(OSError):
                os.rmdir(os.path.dirname(unpacked))
        receiver.obtain(offers)
        program = f"{cache.files(interpreter)}/{PYTHON}" if interpreter else os.path.realpath(sys.executable)
        sites = [f"{cache.files(offer.id)}/{offer.site}" for offer in offers if offer.id != interpreter]
        os.makedirs(site := f"{cache.own}/{offers[0].site}")
        os.mkdir(f"{cache.own}/bin")
        for name in (PYTHON, f"{PYTHON}3"):
            os.symlink(program, f"{cache.own}/{name}")
        _write(f"{cache.own}/pyvenv.cfg", f"home = {os.path.dirname(program)}\ninclude-system-site-packages = false\n")
        _write(f"{site}/fastmr.pth", _AT_START.format(cache=cache.folder, spare=SPARE_BYTES // 2, sites=sites))
    except ConnectionError:
        raise
    except OSError as error:
        raise CacheError(cannot_store(cache.folder, offers, error.strerror or str(error))) from None
    return f"{cache.own}/{PYTHON}"


def _variables(cache: Cache, interpreter: str) -> dict[str, str]:
    """Conda's libraries look for their data where they were installed, unless they are told otherwise."""
    found = {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "PYTHONPATH")}
    for name, path in (("SSL_CERT_FILE", "ssl/cacert.pem"), ("PYTHONTZPATH", "share/zoneinfo")):
        if interpreter and os.path.exists(path := f"{cache.files(interpreter)}/{path}"):
            found.setdefault(name, path)
    return found | {"PATH": f"{cache.own}/bin:{os.environ.get('PATH', os.defpath)}"}


def _write(path: str, text: str) -> None:
    with open(path, "wb") as file:
        file.write(os.fsencode(text))


def _exchange(request: bytes) -> bytes:
    sys.stdout.buffer.write(len(request).to_bytes(4, "little") + request)
    sys.stdout.buffer.flush()
    return _read(int.from_bytes(_read(4), "little"))


def _read(size: int) -> bytes:
    """Not a byte more, as what follows may be for the agent."""
    pieces = []
    while size:
        pieces.append(piece := os.read(0, size))
        if not piece:
            raise ConnectionError("the driver has gone")
        size -= len(piece)
    return b"".join(pieces)


def run() -> None:
    sys.exit(main(json.loads(_exchange(b'["order"]')[1:])))
