"""The coordinator's records of tasks and hosts. A task is committed, or running, or waiting: never two at once."""

from collections import OrderedDict, deque
from collections.abc import Iterable

from msgspec import Struct

from fastmr.coordinator.events import Attempt
from fastmr.task.spec import Kind


class TaskState(Struct, eq=False):
    committed: bool = False
    running: tuple[Attempt, ...] = ()
    attempts: int = 0
    failed_on: tuple[int, ...] = ()
    """The host of each attempt that failed."""
    mishaps: int = 0
    """Losses that were probably not the task's fault. They are limited too, so that no job runs for ever."""
    host: int = -1
    serial: int = -1
    digest: int | None = None
    """These three describe the last commit. `serial` and `digest` outlast the loss of a map's output."""


class Phase:
    """The tasks of one kind. Those that wait are in `fresh` or, if they have failed somewhere, in `retries`."""

    def __init__(self, kind: Kind, indexes: Iterable[int]) -> None:
        self.kind = kind
        self.tasks = {index: TaskState() for index in indexes}
        self.fresh = OrderedDict.fromkeys(self.tasks)
        self.retries: OrderedDict[int, None] = OrderedDict()
        self.open = len(self.tasks)
        """How many are not committed."""
        self.durations: deque[float] = deque(maxlen=101)
        self.proven: set[int] = set()
        """The hosts on which one of these tasks has succeeded."""

    @property
    def waiting(self) -> bool:
        return bool(self.fresh or self.retries)

    def enqueue(self, index: int) -> None:
        (self.retries if self.tasks[index].failed_on else self.fresh)[index] = None

    def dequeue(self, index: int) -> None:
        self.fresh.pop(index, None)
        self.retries.pop(index, None)


class Host:
    def __init__(self, id: int, name: str, slots: int, holds: Iterable[int] | None) -> None:
        self.id = id
        self.name = name
        self.slots = slots
        self.holds = None if holds is None else frozenset(holds)
        self.nearby: list[int] = sorted(self.holds or (), reverse=True)
        """The maps in `holds` that may still be waiting, last first."""
        self.attempts: dict[int, Attempt] = {}
        self.reducing = 0
        self.outputs: set[int] = set()
        """The maps whose committed output is here."""
        self.reserved: list[int] = []
        """The waiting reduces whose input it is fetching."""
        self.strikes = 0
        """Tasks that failed here and then succeeded elsewhere, since the last success here."""
        self.disputes = 0
        """Failed fetches in which it was either side."""

    def has_input(self, index: int) -> bool:
        return self.holds is None or index in self.holds
