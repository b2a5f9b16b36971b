"""What one round's input is, and who holds each file of it.

The input is the union of what the driver and the named hosts find under the given paths. A path means one file:
where two machines hold different content under it, the round fails. A host that merely joins adds no files.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from fastmr.coordinator import events as ev
from fastmr.coordinator.parts import KeptParts
from fastmr.coordinator.roster import Roster, listed
from fastmr.coordinator.state import HostState
from fastmr.spec import Failed
from fastmr.wire.messages import HeldFile


class InputLocations:
    def __init__(self, opened: ev.RoundOpened, roster: Roster, parts: KeptParts) -> None:
        self.opened = opened
        self.more: list[dict[bytes, HeldFile]] = [{} for _ in opened.listings]
        """For each input, the files that the driver lacks."""
        self._roster = roster
        self._parts = parts
        self._on_driver = {file.path: file for listing in opened.listings for file in listing}
        self._held: dict[int, Collection[bytes]] = {ev.DRIVER: self._on_driver}
        self._first_holders: dict[bytes, str] = {}
        self._answered: set[str] = set()
        self._errors: dict[str, str] = {}
        self._maps: Sequence[Sequence[tuple[bytes, int]]] = ()
        self._readers: dict[bytes, list[tuple[int, int]]] = {}
        self._sizes: list[int] = []

    # The survey.

    @property
    def count(self) -> int:
        """Of the files that the driver lacks."""
        return sum(map(len, self.more))

    @property
    def awaited(self) -> bool:
        """Whether a named host may still tell of more input."""
        return self.opened.open_ended and bool(self._roster.named - self._answered - self._roster.absent.keys())

    def unasked(self) -> dict[str, str]:
        """The named hosts whose part of the input, if they have one, is unknown."""
        silent = self._roster.named - self._answered if self.opened.open_ended else ()
        return {label: self._roster.absent.get(label, "") for label in silent} | self._errors

    def knows(self, host: HostState) -> bool:
        return host.local or not self.opened.listings or host.id in self._held

    def surveyed(self, host: HostState, answer: ev.Surveyed) -> Failed | None:
        """Take in a host's answer. It fails the round if a file there differs from its namesake elsewhere."""
        held = self._held[host.id] = set()
        adds = host.label in self._roster.named and self.opened.open_ended
        self._answered.add(host.label)
        if answer.error and adds:
            self._errors[host.label] = answer.error
        for listing, more, same, others in zip(
            self.opened.listings, self.more, answer.same, answer.other, strict=False
        ):
            held.update(listing[position].path for position in same)
            for file in others:
                if first := self._on_driver.get(file.path):
                    first = first._replace(probe=answer.driver_probes.get(file.path, -1))
                elif file.path in more or adds:
                    first = more.setdefault(file.path, file)
                    self._first_holders.setdefault(file.path, host.name)
                    # Whichever copy answers first, a resumed run must see the same listing.
                    more[file.path] = first._replace(modified=min(first.modified, file.modified))
                else:
                    continue
                if (first.size, first.probe) != (file.size, file.probe):
                    path, other = os.fsdecode(file.path), self._first_holders.get(file.path, "the driver")
                    cure = "If both are input, give them different names; if one is out of date, update or remove it."
                    return Failed(
                        cause="input", message=f"{path} on {host.name} differs from {path} on {other}. {cure}"
                    )
                held.add(file.path)
        return None

    def incomplete(self, required: bool) -> Failed | None:
        """Once nobody is awaited: never go on without a host that is likely to hold a part."""
        if not (unasked := self.unasked()) or not (self.count or self.opened.missing or required):
            return None
        lacking = f"{self.opened.missing} It" if self.opened.missing else "Part of the input"
        lacking = "The input is spread over the hosts" if self.count else f"{lacking} may be on the hosts"
        return Failed(cause="lost", message=f"{lacking}, and these could not be asked for their part:{listed(unasked)}")

    def forget(self, host: int) -> None:
        self._held.pop(host, None)

    # The maps.

    def planned(self, maps: Sequence[Sequence[tuple[bytes, int]]]) -> None:
        self._maps, self._readers = maps, defaultdict(list)
        self._sizes = [sum(size for _, size in files) for files in maps]
        for index, files in enumerate(maps):
            for path, size in files:
                self._readers[path].append((index, size))

    def files(self, index: int) -> list[bytes]:
        return [path for path, _ in self._maps[index]] if self._maps else []

    def local_maps(self, host: int) -> list[int] | None:
        """The maps of which the host holds at least half the bytes. None: it holds all."""
        holder = self._roster.holder(host)
        held = [path for path in (*self._held.get(holder, ()), *self._parts.held(holder)) if path in self._readers]
        if len(held) == len(self._readers):
            return None
        here: Counter[int] = Counter()
        for path in held:
            for index, size in self._readers[path]:
                here[index] += size
        anywhere = [index for index, files in enumerate(self._maps) if not files] if 0 in self._sizes else []
        return [index for index, size in here.items() if 2 * size >= self._sizes[index]] + anywhere

    def holders(self, path: bytes) -> list[int]:
        return self._parts.holders(path) or [holder for holder, paths in self._held.items() if path in paths]

    def only_holder(self, host: int) -> bool:
        return any(self.holders(path) == [host] for path in self._held.get(host, ()))

    def sources(self, host: int, index: int, suspects: Collection[int], turn: int) -> dict[bytes, int] | bytes:
        """A holder for each file that this map would have to stream there, or else a file that nobody holds.

        The `suspects` come last, and `turn` shares the load among the others.
        """
        own, sources = self._roster.holder(host), {}
        for path in self.files(index):
            if own not in suspects and (path in self._held.get(own, ()) or own in self._parts.holders(path)):
                continue
            if not (holders := self.holders(path)):
                return path
            holders = [each for each in holders if each not in suspects] or holders
            holders = [each for each in holders if each == ev.DRIVER or not self._roster.hosts[each].slow] or holders
            if own not in holders:
                sources[path] = holders[turn % len(holders)]
        return sources
