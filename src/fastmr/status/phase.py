"""The figures of one phase: which tasks run, which are done, and what they have counted.

A task counts once. While it runs, its attempt that has come furthest speaks for it; when its output is lost, its
counters are taken back. No method's cost grows with the number of finished tasks.
"""

import marshal
from collections import Counter

from msgspec import Struct

from fastmr.spec import Done
from fastmr.status.report import AttemptEntry, HostEntry, Phase, Spread

MOST_VALUES = 1000


class SpreadTally:
    """One figure of every task, at a bounded resolution."""

    def __init__(self, tasks: int) -> None:
        self._tasks = max(tasks, 1)
        self._largest = [(0.0, 0)] * min(tasks, MOST_VALUES)
        self._values: dict[int, float] = {}
        self._sum = 0.0

    def set(self, task: int, value: float) -> None:
        self._sum += value - self._values.get(task, 0)
        self._values[task] = value
        place = task * len(self._largest) // self._tasks
        largest, holder = self._largest[place]
        if value > largest or holder == task:
            self._largest[place] = value, task

    def mean(self) -> float:
        return self._sum / max(len(self._values), 1)

    def spread(self) -> Spread:
        largest, task = max(self._largest, default=(0.0, 0))
        return Spread(
            values=[value for value, _ in self._largest],
            sum=round(self._sum, 4),
            mean=round(self.mean(), 4),
            largest=largest,
            largest_task=task,
        )


class Running(Struct, gc=False):
    """An attempt in flight."""

    attempt: AttemptEntry
    host: HostEntry
    counters: dict[str, int] = {}
    reported: float = 0.0
    """When the attempt last moved on."""


class Finished(Struct, gc=False):
    """What must be undone if a task's output is lost. A resumed task has no host."""

    figures: bytes
    """Its counters and its time by activity, marshalled: there may be hundreds of thousands."""
    host: HostEntry | None
    slot: int = 0
    start: float = 0.0


class PhaseStats:
    def __init__(self, total: int, indexes: int) -> None:
        self.total = total
        self.running: dict[int, dict[int, Running]] = {}
        self.finished: dict[int, Finished] = {}
        self.tried: set[int] = set()
        self.counters: Counter[str] = Counter()
        self.time: dict[str, float] = {}
        self.task_seconds = SpreadTally(indexes)
        self.start: float | None = None
        self.last_commit: float | None = None
        self.failed = self.resumed = self.redone = self.backups = 0

    def spend(self, time: dict[str, float]) -> None:
        for activity, seconds in time.items():
            self.time[activity] = self.time.get(activity, 0) + seconds

    def commit(self, run: Running, done: Done) -> None:
        attempt = run.attempt
        time = {**done.seconds, "other": max(0.0, attempt.seconds - sum(done.seconds.values()))}
        self.spend(time)
        self.counters.update(done.counters)
        figures = marshal.dumps((done.counters, time))
        self.finished[attempt.task] = Finished(figures, run.host, attempt.slot, attempt.start)
        self.task_seconds.set(attempt.task, attempt.seconds)
        self.last_commit = round(attempt.start + attempt.seconds, 4)

    def resume(self, task: int, done: Done) -> None:
        self.resumed += 1
        self.counters.update(done.counters)
        self.finished[task] = Finished(marshal.dumps((done.counters, {})), None)

    def retract(self, task: int) -> dict[str, int]:
        """Make a finished task wait again, and return the counters that it had."""
        finished = self.finished.pop(task)
        figures: tuple[dict[str, int], dict[str, float]] = marshal.loads(finished.figures)
        counters, time = figures
        self.counters.subtract(counters)
        self.spend({activity: -seconds for activity, seconds in time.items()} | {"wasted": sum(time.values())})
        self.task_seconds.set(task, 0.0)
        self.redone += 1
        self.resumed -= finished.host is None
        return counters

    def leader(self, task: int) -> Running | None:
        """The attempt that speaks for a task that is not done."""
        if task in self.finished or task not in self.running:
            return None
        return max(self.running[task].values(), key=lambda run: run.attempt.fraction)

    def leaders(self) -> list[Running]:
        return [run for task in self.running if (run := self.leader(task))]

    def live_counters(self) -> Counter[str]:
        counters = self.counters.copy()
        for run in self.leaders():
            counters.update(run.counters)
        return counters

    def phase(self, now: float) -> Phase:
        leaders, done = self.leaders(), len(self.finished)
        total = max(self.total, done + len(leaders))
        work = done + sum(run.attempt.fraction for run in leaders)
        return Phase(
            total=total,
            waiting=total - done - len(leaders),
            running=len(leaders),
            done=done,
            failed=self.failed,
            fraction=1.0 if done == total else min(round(work / total, 4), 0.99),
            start=self.start,
            end=self.last_commit if done == total else None,
            seconds_left=self._seconds_left(work, total, leaders, now),
            resumed=self.resumed,
            redone=self.redone,
            backups=self.backups,
            task_seconds=self.task_seconds.spread(),
            time={activity: round(max(0.0, seconds), 4) for activity, seconds in self.time.items()},
        )

    def _seconds_left(self, work: float, total: int, leaders: list[Running], now: float) -> float | None:
        """At the pace so far, but no less than a task that is overdue needs at its own."""
        if len(self.finished) == total:
            return 0.0
        worked = work - self.resumed + self.redone
        if self.start is None or worked <= 0:
            return None
        overdue = now - 2 * self.task_seconds.mean()
        moving = (run.attempt for run in leaders if run.attempt.fraction > 0.05 and run.attempt.start < overdue)
        stragglers = ((now - attempt.start) * (1 / attempt.fraction - 1) for attempt in moving)
        return round(max([(now - self.start) * (total - work) / worked, *stragglers]), 2)
