"""What the coordinator is told, and what it orders. Hosts are numbers, and a restarted agent is a new host."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fastmr.task.spec import Kind

Cause = Literal["user", "host", "input", "corrupt", "input-host", "skip"]
"""Those of `Failed`, and two more. input-host: the input's holder did not answer. skip: rerun without a record."""


class HostJoined(Struct):
    host: int
    name: str
    slots: int
    holds: Sequence[int] | None = None
    """The maps whose input is on this host. None: all of them."""
    kept: Sequence[tuple[int, int]] = ()
    """(map, serial) of the output that an interrupted run left on it."""


class HostLost(Struct):
    host: int


class Progressed(Struct):
    """The attempt is in a slot. Until it first says so it is waiting, for a slot or for its input, and is not timed."""

    serial: int
    steps: int = -1
    fraction: float = 0.0


class Succeeded(Struct):
    serial: int
    digest: int = 0


class Faulted(Struct):
    serial: int
    cause: Cause
    message: str
    source: int = -1


class OutputMissing(Struct):
    map: int
    serial: int
    message: str


class Partitioned(Struct):
    """`host` cannot fetch from `source`."""

    host: int
    source: int
    message: str


class Tick(Struct):
    """Time has passed."""


Event = HostJoined | HostLost | Progressed | Succeeded | Faulted | OutputMissing | Partitioned | Tick


class Attempt(Struct, eq=False):
    """One attempt at a task. Only the coordinator changes it."""

    serial: int
    kind: Kind
    index: int
    number: int
    host: int
    backup: bool
    local: bool
    began: float | None = None
    moved: float = 0.0
    steps: int = -1
    fraction: float = 0.0


class Start(Struct):
    attempt: Attempt


class Finish(Struct):
    """The attempt is over, and whatever it still reports is ignored. One that is `killed` has to be stopped."""

    attempt: Attempt
    outcome: Literal["committed", "failed", "killed", "lost"]
    message: str = ""


class Publish(Struct):
    """The map's output is now on this host."""

    map: int
    serial: int
    host: int


class Undo(Struct):
    """A committed task has to be done again."""

    kind: Kind
    index: int


class Prefetch(Struct):
    """The host should now be fetching these partitions, and no others but those that it is reducing."""

    host: int
    partitions: list[int]


class Exclude(Struct):
    host: int
    reason: str


class Abort(Struct):
    """The job has failed. `index` is the task to blame."""

    kind: Kind
    index: int
    cause: Cause
    message: str


Command = Start | Finish | Publish | Undo | Prefetch | Exclude | Abort
