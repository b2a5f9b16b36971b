"""The coordinator's records. A task is committed, running, waiting or deferred: never two at once."""

from collections import OrderedDict, deque
from collections.abc import Iterable

from msgspec import Struct

from fastmr.spec import Kind


class AttemptState(Struct, eq=False):
    """One attempt at a task. Only the coordinator changes it."""

    serial: int
    kind: Kind
    index: int
    number: int
    host: int
    backup: bool
    local: bool
    """Most of its input is on its host."""
    sources: dict[bytes, int]
    """The input files that it streams, each with its holder."""
    moved: float
    """When it was sent, or last made progress."""
    began: float | None = None
    steps: int = -1
    fraction: float = 0.0


class TaskState(Struct, eq=False):
    committed: bool = False
    running: tuple[AttemptState, ...] = ()
    attempts: int = 0
    failed_on: tuple[int, ...] = ()
    """The host of each attempt that failed."""
    unreadable_on: tuple[int, ...] = ()
    """The holders whose copy of the input an attempt could not read."""
    losses: int = 0
    """Ends that were probably not the task's fault. They are limited too, so that no job runs for ever."""
    crashed: dict[int, str] | None = None
    host: int = -1
    serial: int = -1
    digest: int | None = None
    skipped: int = 0
    shuffled: int = 0
    """These five describe the last commit, and outlast the loss of a map's output."""


class Phase:
    """The tasks of one kind. Those that wait are in `fresh` or, if they have failed somewhere, in `retries`."""

    def __init__(self, kind: Kind, indexes: Iterable[int]) -> None:
        self.kind = kind
        self.tasks = {index: TaskState() for index in indexes}
        self.fresh = OrderedDict.fromkeys(self.tasks)
        self.retries: OrderedDict[int, None] = OrderedDict()
        self.deferred: dict[int, float] = {}
        """Those that are set back, each with the time at which it waits again at the latest."""
        self.open = len(self.tasks)
        """How many are not committed."""
        self.durations: deque[float] = deque(maxlen=101)
        self.proven: set[int] = set()
        """The hosts on which one of these tasks has succeeded."""

    @property
    def waiting(self) -> bool:
        return bool(self.fresh or self.retries)

    def enqueue(self, index: int) -> None:
        self.deferred.pop(index, None)
        (self.retries if self.tasks[index].failed_on else self.fresh)[index] = None

    def dequeue(self, index: int) -> None:
        self.fresh.pop(index, None)
        self.retries.pop(index, None)
        self.deferred.pop(index, None)

    def defer(self, index: int, until: float) -> None:
        if not self.tasks[index].running:
            self.dequeue(index)
            self.deferred[index] = until


class HostState(Struct, eq=False):
    """A host, for as long as its link lasts."""

    id: int
    name: str
    slots: int
    label: str
    local: bool
    address: str | None
    active: float
    """When its agent last did something."""
    opened: bool = False
    moved: float = 0.0
    """When its tasks or transfers last made progress."""
    kept: Iterable[int] = ()
    """Serials of the map output that an earlier agent left on it."""
    slow: bool = False
    """Its network link is so slow that the run is faster without it."""


class HostWork:
    """A host's share of one round."""

    def __init__(self, state: HostState, holds: Iterable[int] | None) -> None:
        self.id, self.name, self.slots, self.state = state.id, state.name, state.slots, state
        self.holds = None if holds is None else frozenset(holds)
        """The maps whose input is mostly on this host. None: all of them."""
        self.nearby: list[int] = sorted(self.holds or (), reverse=True)
        """The maps in `holds` that may still be waiting, last first."""
        self.attempts: dict[int, AttemptState] = {}
        self.reducing = 0
        self.outputs: set[int] = set()
        """The maps whose committed output is here."""
        self.output_bytes = 0
        self.map_seconds = 0.0
        self.reserved: list[int] = []
        """The waiting reduces whose input it is fetching."""
        self.blamed_failures = 0
        """Tasks that failed here and then succeeded elsewhere, since the last success here."""
        self.disputes = 0
        """Failed fetches in which it was either side."""

    def has_input(self, index: int) -> bool:
        return self.holds is None or index in self.holds
