"""Which host has which input file.

The input is the union of what the driver and the named hosts find under the given paths. A path means one file:
where two machines hold different content under it, the job is refused. A host that merely joins adds no files.
"""

import os
import pickle
from collections.abc import Mapping, Sequence

from fastmr.errors import InputError
from fastmr.formats.base import Split
from fastmr.formats.files import FileInfo, FileInput, list_files
from fastmr.formats.stores import is_url
from fastmr.runner.failure import HostsLost
from fastmr.runner.fleet import Fleet
from fastmr.runner.host import Host
from fastmr.status import log
from fastmr.wire import messages as wire
from fastmr.worker.survey import probe, stamp


class MoreInput(Exception):
    """A named host has input that the round was planned without."""


class Whereabouts:
    def __init__(self, inputs: Mapping[int, FileInput], fleet: Fleet) -> None:
        """Lists the input on the driver."""
        self._inputs = inputs
        self._fleet = fleet
        self._listings: list[list[FileInfo]] = []
        self._missing: InputError | None = None
        for input in inputs.values():
            try:
                self._listings.append(input._list())
            except InputError as error:
                if not self._others():
                    raise
                self._missing = error
                self._listings.append(list_files(input._patterns, missing_ok=True))
        self.on_driver = {os.fsencode(file.path) for files in self._listings for file in files if not is_url(file.path)}
        self._all = set(self.on_driver)
        self._probes: dict[bytes, tuple[int, str]] = {}
        self._held: dict[int, set[bytes]] = {}
        self._question = b""
        self._answered: set[str] = set()
        self._shared = False
        """Another machine sees the driver's very files, so they are on a shared disk and not one host's part."""
        # Files that were named one by one, and are all here, cannot have more beside them.
        patterns = [pattern for input in inputs.values() for pattern in input._patterns]
        self._settled = not self._others() or all(is_url(path) or os.path.isfile(path) for path in patterns)

    def _others(self) -> set[str]:
        return self._fleet.named - self._fleet.local_names

    @property
    def incomplete(self) -> bool:
        """Whether the driver knows that it lacks some of the input."""
        return self._missing is not None

    @property
    def awaited(self) -> bool:
        """Whether a named host may still tell of more input."""
        return bool(self._silent() - self._fleet.failures.keys())

    def _silent(self) -> set[str]:
        return set() if self._settled or self._shared else self._others() - self._answered

    def question(self) -> bytes:
        if not self._question and self._inputs:
            patterns = (
                [os.path.abspath(os.path.expanduser(path)) for path in input._patterns if not is_url(path)]
                for input in self._inputs.values()
            )
            self._question = pickle.dumps(list(zip(patterns, self._listings, strict=True)))
        return self._question

    def gather(self) -> None:
        """Ask every named host, and give the inputs the union. Never go on without a host that may hold a part."""
        if self._settled:
            return
        fleet, found = self._fleet, [{file.path: file for file in files} for files in self._listings]
        begin = wire.Begin(fleet.new_round(), os.urandom(8).hex(), survey=self.question())
        waiting, problems = self._others(), {}
        for host in fleet.hosts.values():
            host.send(begin)
        while waiting - fleet.failures.keys():
            match fleet.hear(0.1):
                case (Host() as host, wire.Joined()):
                    host.send(begin)
                case (Host() as host, wire.Ready() as ready) if ready.round == begin.round and host.name in waiting:
                    waiting.remove(host.name)
                    if ready.survey_error:
                        problems[host.name] = ready.survey_error
                    for files, others in zip(found, ready.other, strict=False):
                        for file in others:
                            self._recognise(host, file, files)
        for host in fleet.hosts.values():
            host.send(wire.End())
        problems.update((name, fleet.failures[name]) for name in waiting)
        self._conclude(found, problems)

    def _recognise(self, host: Host, file: wire.HeldFile, known: dict[str, FileInfo]) -> None:
        """Add the file to `known`, or make sure that it is a copy of the one there."""
        path = os.fsdecode(file.path)
        if file.path not in self._probes and file.path in self.on_driver:
            self._probes[file.path] = probe(file.path, known[path].size), "the driver"
        first_probe, first_holder = self._probes.setdefault(file.path, (file.probe, host.name))
        first = known.setdefault(path, FileInfo(path, file.size, file.modified))
        if (first.size, first_probe) != (file.size, file.probe):
            raise InputError(
                f"{path} on {host.name} differs from {path} on {first_holder}. "
                "If both are input, give them different names; if one is out of date, update or remove it."
            )
        if file.path not in self.on_driver:  # Whichever copy answers first, a resumed run must see the same listing.
            known[path] = first._replace(modified=min(first.modified, file.modified))

    def _conclude(self, found: list[dict[str, FileInfo]], problems: dict[str, str]) -> None:
        spread = any(len(files) > len(listing) for files, listing in zip(found, self._listings, strict=True))
        if problems and (spread or self._missing):
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in sorted(problems.items()))
            lacking = "The input is spread over the hosts" if spread else f"{self._missing} It may be on the hosts"
            raise HostsLost(f"{lacking}, and these could not be asked for their part:{reasons}")
        for number, (input, files) in enumerate(zip(self._inputs.values(), found, strict=True)):
            for pattern in input._patterns if self._missing else ():
                if not any(_may_name(pattern, path) for path in files):
                    list_files([pattern])  # Raises, unless it is the output of a job that wrote no parts.
            input._use(files.values())
            self._listings[number] = input._list()
            self._all.update(os.fsencode(path) for path in files if not is_url(path))
        self._question, self._settled, self._missing = b"", not problems, None
        self._answered = self._others() - problems.keys()

    def admit(self, host: Host, ready: wire.Ready) -> None:
        """Note what the host holds of the round's input."""
        if host.link.local:
            self._held[host.id] = self.on_driver
            return
        if ready.survey_error:
            log.warning("%s cannot list the input, and will read it from others: %s", host.name, ready.survey_error)
        held = self._held[host.id] = set()
        for listing, same, others in zip(self._listings, ready.same, ready.other, strict=False):
            held.update(os.fsencode(listing[position].path) for position in same)
            known = {file.path: file for file in listing} if others else {}
            for file in others:
                if file.path in self._all and os.fsdecode(file.path) in known:
                    self._recognise(host, file, known)
                    held.add(file.path)
                elif host.name in self._fleet.named and not self._settled:
                    raise MoreInput
        self._answered.add(host.name)
        elsewhere = host.joined and host.joined.address not in (None, host.link.driver_address)
        if elsewhere and self._inputs and ready.stamps == self._stamps():
            self._shared = True

    def _stamps(self) -> list[int]:
        return [stamp(listing) or -1 for listing in self._listings]

    def forget(self, host: Host) -> None:
        self._held.pop(host.id, None)

    def warn_of_silent_hosts(self) -> None:
        if silent := self._silent():
            log.warning(
                "The input is what the driver sees. If %s holds further files there, they were not read.",
                " or ".join(sorted(silent)),
            )

    def local_maps(self, host: Host, maps: Sequence[Sequence[tuple[int, Split]]]) -> list[int] | None:
        """The maps of which the host holds most bytes. None: it holds all."""
        if len(self._held[host.id]) == len(self._all):
            return None
        lacking = {os.fsdecode(path) for path in self._all - self._held[host.id]}
        return [
            index
            for index, splits in enumerate(maps)
            if sum(-split.size if split.path in lacking else split.size for _, split in splits) >= 0
        ]

    def holders(self, host: Host, splits: Sequence[tuple[int, Split]], turn: int) -> dict[bytes, int | None]:
        """For each of these files that the host lacks: None for the driver, another host, or -1 if none is left."""
        held, holders = self._held[host.id], dict[bytes, int | None]()
        for source, split in splits if len(held) < len(self._all) else ():
            path = os.fsencode(split.path)
            if source in self._inputs and path in self._all and path not in held:
                others = [] if path in self.on_driver else [id for id, paths in self._held.items() if path in paths]
                holders[path] = None if path in self.on_driver else others[turn % len(others)] if others else -1
        return holders


def _may_name(pattern: str, path: str) -> bool:
    from fnmatch import fnmatchcase

    start = os.path.abspath(os.path.expanduser(pattern))
    glob = start.replace("**/", "*")
    return (path + "/").startswith(start + "/") or fnmatchcase(path, glob) or fnmatchcase(path, glob + "/*")
