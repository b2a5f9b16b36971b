"""All that the coordinator is told. The same events, at the same times, give the same commands.

Hosts are numbers, and a restarted agent is a new host. A file is known by its path on the driver, whether or not the
driver has it.
"""

from collections.abc import Sequence

from msgspec import Struct

from fastmr.spec import Done, Failed, Kind
from fastmr.wire.messages import HeldFile

DRIVER = -1
"""Stands for the driver's own disk among the holders of a file."""


class Settings(Struct, frozen=True, kw_only=True):
    """What holds for the whole run."""

    expected: Sequence[str] = ()
    """The hosts that are being started, by label."""
    named: Sequence[str] = ()
    """Those of them that are other machines, and so may hold input that the driver lacks."""
    require_hosts: bool = False
    retries: bool = True
    backups: bool = True
    task_timeout: float = 600.0
    host_timeout: float = 10.0
    first_serial: int = 0
    leftovers: bool = False
    """An earlier run may have left files on the hosts, so each expected host has to be heard."""


# About hosts.


class HostJoined(Struct):
    host: int
    name: str
    slots: int
    label: str = ""
    """Its name in `Settings.expected`, if it is there."""
    local: bool = False
    """It works on the driver's own disk."""
    address: str | None = None


class HostOpened(Struct):
    """The host has its scratch. It tells what an earlier agent of this run left there."""

    host: int
    maps: Sequence[int] = ()
    """Serials of map output."""
    parts: Sequence[tuple[bytes, int]] = ()
    """Paths and sizes."""


class HostLost(Struct):
    """The link has ended, or with no `host`, none could be made."""

    host: int | None
    label: str
    reason: str


class NoMoreHosts(Struct):
    """No link is left, and no launcher will make another."""


class Partitioned(Struct):
    """`host` cannot fetch from `source`."""

    host: int
    source: int
    message: str


class Transferred(Struct):
    """`host` has waited so long on `source`, which may be the driver or itself, and got so many more bytes."""

    host: int
    source: int
    size: int
    seconds: float


class Tick(Struct):
    """Time has passed. The agents in `active` have done something since the last tick."""

    active: Sequence[int] = ()


# About a round.


class RoundOpened(Struct, kw_only=True):
    """The program asks for a round."""

    listings: Sequence[Sequence[HeldFile]] = ()
    """What the driver finds of each input that hosts may also hold."""
    open_ended: bool = False
    """The input names folders or wildcards, so a host may find more."""
    missing: str = ""
    """The driver's complaint, if it finds nothing under one of the paths."""
    patient: bool = False
    """Plan only once every expected host has been heard."""


class Surveyed(Struct):
    """Which input files a host has: positions in the driver's listings, and others."""

    host: int
    same: Sequence[Sequence[int]] = ()
    other: Sequence[Sequence[HeldFile]] = ()
    error: str = ""
    driver_probes: dict[bytes, int] = {}
    """The driver's probe of each of the `other` files that it has too."""


class Restored(Struct):
    """An interrupted run committed this task."""

    kind: Kind
    index: int
    serial: int
    done: Done
    on_driver: bool = True
    """Whether the driver has its part, if it wrote one."""


class Planned(Struct, kw_only=True):
    maps: Sequence[int]
    reducers: int
    samples: Sequence[int] = ()
    """The maps whose input is sampled first."""
    inputs: Sequence[Sequence[tuple[bytes, int]]] = ()
    """For each map, the files that not every host may have, with the bytes to read of each."""
    keep: bytes = b""
    """The folder of the parts, if they stay on the hosts for later rounds."""
    skip_limit: int = 0
    restored: Sequence[Restored] = ()


class Progressed(Struct):
    """The attempt is in a slot."""

    serial: int
    steps: int = -1
    fraction: float = 0.0
    age: float = 0.0
    """Seconds since it happened."""


class Ended(Struct):
    serial: int
    result: Done | Failed
    stdout: str = ""
    stderr: str = ""
    sizes: list[int] = []
    """Of its files in the output folder."""
    problem: str = ""
    """Why those could not be measured."""
    age: float = 0.0


class UploadFailed(Struct):
    serial: int
    message: str


class OutputMissing(Struct):
    map: int
    serial: int
    message: str


class Published(Struct):
    """The answer to `Publish`."""

    error: str = ""


class RoundClosed(Struct):
    """The driver gives the round up, or finds that an earlier run has finished it."""

    keep: bool = False
    """Leave the map output for a resumed run."""


# About the parts that finished rounds keep.


class PartsRestored(Struct):
    """An earlier run kept these: path, size, and whether the driver has it."""

    parts: Sequence[tuple[bytes, int, bool]]


class PartsWanted(Struct):
    """The program is about to read these on the driver."""

    paths: Sequence[bytes]


class PartsDropped(Struct):
    folder: bytes


class Copied(Struct):
    """The answer to `Copy`."""

    path: bytes
    target: int
    error: str = ""


Event = (
    HostJoined
    | HostOpened
    | HostLost
    | NoMoreHosts
    | Partitioned
    | Transferred
    | Tick
    | RoundOpened
    | Surveyed
    | Planned
    | Progressed
    | Ended
    | UploadFailed
    | OutputMissing
    | Published
    | RoundClosed
    | PartsRestored
    | PartsWanted
    | PartsDropped
    | Copied
)
