"""Sends a host what it lacks, once its shell is waiting. Every method raises ConnectionError with cause and cure."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

from fastmr.code.modules import read
from fastmr.errors import Error
from fastmr.launch.openssh import CONNECT_SECONDS, DONE, DONE_MARK, Connection, python_argument
from fastmr.provision import bootstrap, cache, elf, receiving, refusals
from fastmr.provision.cache import FILES, MANIFEST, PYTHON, VERSION
from fastmr.provision.catalog import Catalog
from fastmr.provision.interpreter import is_essential
from fastmr.provision.parcel import Parcel
from fastmr.provision.supplier import Supplier, check_platform
from fastmr.status import log

_WORK_SECONDS = 10 * CONNECT_SECONDS
"""For one step of a host's work in its cache, such as removing a large entry from a network file system."""
_MAX_REQUEST = 1 << 24

_FACTS = f"""
base=$cache/{VERSION}; [ ! -e "$base" ] || [ -O "$base" ] || echo foreign;
while [ -n "$base" ] && [ ! -d "$base" ]; do base=${{base%/*}}; done;
printf 'cache %s\\nbase %s\\n' "$cache" "$base";
for tool in tar gzip; do command -v $tool >/dev/null && echo $tool; done
""".replace("\n", " ")
_CAN_RUN = "import fcntl, json, subprocess, sys, tarfile, zlib; sys.exit(sys.version_info < (3, 11))"
_CAN_WORK = (
    f"import importlib.machinery as m, sys; m.EXTENSION_SUFFIXES[0] == {EXTENSION_SUFFIXES[0]!a} or sys.exit(1); "
    "import _hashlib, _ssl, decimal, fcntl, json, subprocess, tarfile, zlib"
)
_LOAD = f"""
import json, os, sys
os.write(1, b"\\n%b\\n" % {DONE_MARK!r})
for name, source in json.loads(sys.stdin.buffer.readline()):
    sys.modules[name] = module = type(sys)(name)
    exec(compile(source, name, "exec"), vars(module))
module.run()
"""


class Sending:
    def __init__(self, connection: Connection, catalog: Catalog, progress: Callable[[int, int], None]) -> None:
        self._connection, self._catalog = connection, catalog
        self.supplier = Supplier(catalog, progress, lambda why: log.warning("%s: %s", connection.host.label, why))

    def start(self, code: str) -> None:
        """Run `code` in an environment that has fastmr."""
        python, parcels = self._plan
        unpacked = ""
        if not python:
            unpacked = self._unpack_interpreter(parcels[0])
            python = f"{unpacked}/{FILES}/{PYTHON}"
        interpreter = parcels[0].id if PYTHON in parcels[0].binaries else ""
        self._order(python, "start", parcels, code=code, interpreter=interpreter, unpacked=unpacked)

    def missing(self, modules: Iterable[str]) -> tuple[list[Parcel], list[Parcel]]:
        """What the agent's start would send, and what importing these modules would. This ends the connection."""
        python, parcels = self._plan
        further = [each for name in modules for each in self._catalog.for_module(name) if each not in parcels]
        further = list(dict.fromkeys(further))
        self._check_platform(further)
        there = self._order(python, "compare", parcels + further) if python else []
        return [each for each in parcels if each.id not in there], [each for each in further if each.id not in there]

    def entries(self, *, clear: bool) -> tuple[str, list[cache.Entry]]:
        """The cache's folder and what it holds, after removing what is unused if `clear`. This ends the connection."""
        if self._facts["base"] != f"{self._facts['cache']}/{VERSION}":
            return self._facts["cache"], []
        cached = f'"$cache"/{VERSION}/entries/python-*/{FILES}/{PYTHON}'
        if not (python := self._first_python(f"{shlex.join(self._connection.host.pythons())} {cached}", _CAN_RUN)):
            if self._connection.run(f'for each in "$cache"/{VERSION}/*/*; do [ -e "$each" ] && echo x; done') != [""]:
                raise ConnectionError(f"It has no Python that can read {self._facts['cache']}. Remove that by hand.")
            return self._facts["cache"], []
        found = self._order(python, "clear" if clear else "list", [])
        return self._facts["cache"], [cache.Entry(*each) for each in found]

    def serve(self, order: dict[str, Any] | None = None) -> Any:
        """Answer the host's requests until it gives a result."""
        channel = self._connection.channel
        channel.timeout = _WORK_SECONDS
        while True:
            try:
                what, *arguments = json.loads(request := bytes(channel.receive_frame(_MAX_REQUEST)))
                if what in ("order", "result", "fail"):
                    channel.send_frame(receiving.FINE + json.dumps(order).encode(), _WORK_SECONDS)
                else:
                    channel.send_frame(self.supplier.answer(request), _WORK_SECONDS)
            except (OSError, ValueError) as error:
                raise self._connection.broken(error) from None
            if what == "fail":
                raise ConnectionError(arguments[0])
            if what == "result":
                return arguments[0]

    # Through the shell.

    @cached_property
    def _facts(self) -> dict[str, str]:
        facts = self._ask(_FACTS)
        if "foreign" in facts:
            raise ConnectionError(cache.foreign(facts["cache"]))
        return facts

    def _ask(self, command: str) -> dict[str, str]:
        """Each line that it prints is a name, and perhaps a value."""
        return dict(line.partition(" ")[::2] for line in self._connection.run(command))

    @cached_property
    def _plan(self) -> tuple[str, list[Parcel]]:
        """The Python that can run there now, if any, and what the agent needs. An interpreter comes first."""
        assert self._facts
        catalog = self._catalog
        own = "" if catalog.needs_own_interpreter else shlex.join(self._connection.host.pythons())
        python = own and self._first_python(own, _CAN_WORK)
        parcels = catalog.for_agent() if python else [catalog.interpreter(), *catalog.for_agent()]
        self._check_system(parcels)
        cached = f'"$cache"/{VERSION}/entries/{parcels[0].id}/{FILES}/{PYTHON}'
        return python or self._first_python(cached, _CAN_WORK), parcels

    def _first_python(self, words: str, test: str) -> str:
        run = f'"$python" -I -S -c {python_argument(test)} >/dev/null 2>&1'
        found = self._ask(
            f"for python in {words}; do if {run}; then printf 'python %s\\n' \"$python\"; break; fi; done"
        )
        return found.get("python", "")

    @cached_property
    def _system(self) -> dict[str, str]:
        loader = shlex.quote(_own_loader())
        return self._ask(
            "{ machine=$(uname -m) || read -r machine </proc/sys/kernel/arch; printf 'machine %s\\n' \"$machine\"; "
            f"[ -e {loader} ] && echo loader; glibc=$(getconf GNU_LIBC_VERSION || {loader} --version); "
            "printf 'glibc %s\\n' \"${glibc##*version }\"; } 2>/dev/null"
        )

    def _check_platform(self, parcels: list[Parcel]) -> None:
        try:
            check_platform(parcels, EXTENSION_SUFFIXES[0], self._system.get("glibc", ""))
        except Error as error:
            raise ConnectionError(str(error)) from None

    def _check_system(self, parcels: list[Parcel]) -> None:
        """Refuse before anything is sent. What this cannot find out, the loader will say later."""
        machine, label = os.uname().machine, parcels[0].label
        if self._system.get("machine") not in (machine, "", None):
            raise ConnectionError(refusals.other_platform(label, self._system["machine"], machine))
        if PYTHON in parcels[0].binaries and "loader" not in self._system:
            has = f"a system without {_own_loader()}, such as one with another C library"
            raise ConnectionError(refusals.other_platform(label, has, "one with it"))
        self._check_platform(parcels)
        users = {library: parcel.label for parcel in parcels for library in _system_libraries(parcel)}
        # Asked to trace, the loader runs nothing. It names each library that it was told to preload and could not.
        trace = f"LC_ALL=C LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD={shlex.quote(' '.join(users))} sh -c : 2>&1"
        said = "\n".join(self._connection.run(trace))
        if lacking := [name for name in sorted(users) if f"'{name}' from LD_PRELOAD cannot be preloaded" in said]:
            raise ConnectionError(refusals.missing_libraries(users[lacking[0]], lacking))

    def _unpack_interpreter(self, parcel: Parcel) -> str:
        """Return its folder. It goes through a further connection, as some tars read to the end of their input."""
        facts, first = self._facts, self._connection
        if "tar" not in facts:
            raise ConnectionError(f"It has neither {parcel.label} nor tar to unpack it with. Install one of them.")
        run = f"{facts['cache']}/{VERSION}/runs/{os.urandom(8).hex()}"
        folder, discard = f"{run}/{parcel.id}", f"rm -rf {shlex.quote(run)} 2>/dev/null"
        first.run(f"trap {shlex.quote(discard)} EXIT")
        # Only tar can make the folders, and it may refuse to follow a link. So it starts in the last one that exists.
        unpack = f"umask 077; cd {shlex.quote(facts['base'] + '/')} && {'gzip -dc | ' * ('gzip' in facts)}tar xof -"
        whole = f"[ -s {shlex.quote(f'{folder}/{MANIFEST}')} ]"
        command = f"{DONE}; said=$({{ {unpack}; }} 2>&1) && {whole} && echo whole || {discard}; "
        with closing(Connection(first.host, f"{command}printf '%.2000s' \"$said\"; {DONE}; exit")) as second:
            first.beside = second
            if first.channel.interrupted:
                second.abort()
            second.first_mark()
            self.supplier.begin([parcel])
            try:
                with suppress(BrokenPipeError):  # tar has given up, and will say why.
                    for piece in self.supplier.pieces(parcel, folder[len(facts["base"]) + 1 :], gzip="gzip" in facts):
                        second.channel.write(piece, _WORK_SECONDS)
            except (OSError, Error) as error:
                raise second.broken(error) from None
            second.end_input(_WORK_SECONDS)
            second.next_mark()
        if "whole" not in second.printed:
            reasons = [line.rpartition(": ")[2] for line in second.printed if line and "Wrote only" not in line]
            offers = self.supplier.offer([parcel])
            raise ConnectionError(
                receiving.cannot_store(facts["cache"], offers, reasons[0] if reasons else "tar failed")
            )
        self._check_interpreter(parcel, f"{folder}/{FILES}/{PYTHON}")
        return folder

    def _check_interpreter(self, parcel: Parcel, python: str) -> None:
        said = self._connection.run(f"{shlex.quote(python)} -I -S -c {python_argument(_CAN_WORK)} 2>&1 && echo works")
        if "works" not in said:
            last = "".join([line for line in said if line][-1:]).replace(python, "python")
            raise ConnectionError(
                refusals.from_loader(parcel.label, "\n".join(said))
                or f"The driver's {parcel.label} does not run there: {last}. If programs may not run from "
                f"{self._facts['cache']}, name another folder with cache=. Otherwise name a Python with python=."
            )

    def _order(self, python: str, action: str, parcels: list[Parcel], **details: str) -> Any:
        connection = self._connection
        connection.send(f"{shlex.quote(python)} -I -S -c {python_argument(_LOAD)}; exit")
        connection.next_mark()
        sources = [(each.__name__, read(each.__file__ or "").decode()) for each in (cache, receiving, bootstrap)]
        connection.send(json.dumps(sources))
        place = {"cache": self._facts["cache"], "limit": connection.host.cache_limit}
        return self.serve({"action": action, "offers": self.supplier.offer(parcels), **place, **details})


def _own_loader() -> str:
    needs = elf.needs_of(sys.executable)
    return needs.loader if needs else "/"


def _system_libraries(parcel: Parcel) -> set[str]:
    is_interpreter = PYTHON in parcel.binaries
    binaries = [needs for name, needs in parcel.binaries.items() if not is_interpreter or is_essential(name)]
    libraries = {library for needs in binaries for library in needs.libraries} - parcel.file_names
    return {library for library in libraries if not re.search("libpython|^ld[-6]|/", library)}
