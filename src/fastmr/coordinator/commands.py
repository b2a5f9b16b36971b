"""All that the coordinator orders, to be carried out in the order given."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fastmr.coordinator.events import Ended
from fastmr.coordinator.state import AttemptState
from fastmr.spec import Failed, Kind
from fastmr.wire.messages import HeldFile

Outcome = Literal["committed", "failed", "killed", "lost"]

# To hosts.


class Open(Struct):
    """Tell the host which run this is. `HostOpened` answers."""

    host: int


class Dismiss(Struct):
    """End the host's link for good."""

    host: int
    reason: str


class Exclude(Struct):
    """The host gets no more tasks, until it is the last."""

    host: int
    reason: str


# In a round.


class Survey(Struct):
    """Ask the host which input files it has. `Surveyed` answers."""

    host: int


class Plan(Struct):
    """Split the driver's listings, with these files added to each, into tasks. `Planned` or `RoundClosed` answers.

    It comes a second time if a host turns out to have more input. All earlier work of the round is then void.
    """

    more: Sequence[Sequence[HeldFile]] = ()


class Begin(Struct):
    """Give the host the round's program."""

    host: int


class Start(Struct):
    attempt: AttemptState
    crashed: dict[int, str] = {}
    """The records to leave out, as in `Task.crashed`."""
    share_above: int = 0
    pieces: int = 1
    """A reduce with more bytes than `share_above` is shared among its host's slots, in so many pieces."""


class Finish(Struct):
    """The attempt is over, and whatever it still reports is ignored. Unless it has `ended`, it has to be stopped."""

    attempt: AttemptState
    outcome: Outcome
    failure: Failed | None = None
    ended: Ended | None = None


class Reuse(Struct):
    """An interrupted run's commit of this task counts."""

    kind: Kind
    index: int


class Locate(Struct):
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


class Publish(Struct):
    """Every task has committed: record the round as finished, and move its files into place. `Published` answers."""

    unasked: dict[str, str] = {}
    """The named hosts that may hold further input but could not be asked, each with the reason."""
    late: list[str] = []
    """Those that have neither joined nor failed."""


class End(Struct):
    """All attempts are over. The hosts stop them and, unless `keep`, remove the round's map output."""

    keep: bool = False


class Abort(Struct):
    """The round has failed. `RoundClosed` must follow. `task` is the one to blame."""

    failure: Failed
    task: tuple[Kind, int] | None = None


# For kept parts.


class Copy(Struct):
    """Copy a part from one holder to another, either of which may be the driver. `Copied` answers."""

    path: bytes
    size: int
    source: int
    target: int


class Drop(Struct):
    """Remove this folder of parts, everywhere."""

    folder: bytes


Command = (
    Open
    | Dismiss
    | Exclude
    | Survey
    | Plan
    | Begin
    | Start
    | Finish
    | Reuse
    | Locate
    | Undo
    | Prefetch
    | Publish
    | End
    | Abort
    | Copy
    | Drop
)
