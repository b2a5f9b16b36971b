"""The figures of one phase: which tasks run, which are done, and what they have counted.

A task counts once. While it runs, its attempt that has come furthest speaks for it; when its output is lost, its
counters are taken back. No method's cost grows with the number of finished tasks.
"""

import marshal
from collections import Counter
from heapq import heapreplace

from msgspec import Struct

from fastmr.spec import Done
from fastmr.status.report import AttemptEntry, HostEntry, Phase, Spread

MOST_VALUES = 1000
MEASURED_SECONDS = 1.0
"""Of a phase or an attempt, before its pace is believed."""


class SpreadTally:
    """One figure of every task, at a bounded resolution."""

    def __init__(self, tasks: int) -> None:
        self._tasks = max(tasks, 1)
        self._largest = [(0.0, 0)] * min(tasks, MOST_VALUES)
        self._values: dict[int, float] = {}
        self.sum = 0.0

    def set(self, task: int, value: float) -> None:
        self.sum += value - self._values.get(task, 0)
        self._values[task] = value
        place = task * len(self._largest) // self._tasks
        largest, holder = self._largest[place]
        if value > largest or holder == task:
            self._largest[place] = value, task

    def spread(self) -> Spread:
        largest, task = max(self._largest, default=(0.0, 0))
        values, mean = [value for value, _ in self._largest], self.sum / max(len(self._values), 1)
        return Spread(values, round(self.sum, 4), round(mean, 4), largest, task)


class Running(Struct, gc=False):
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
    def __init__(self, total: int, indexes: int, sizes: dict[int, int] | None) -> None:
        """A task's work is its entry in `sizes`, or 1. With None it is records, and `size` is set from outside."""
        self.total, self._sizes = total, sizes
        self.size = total if sizes == {} else sum(max(size, 1) for size in (sizes or {}).values())
        self._handled = self._measured = 0.0
        """The work of finished tasks; and that of all which this run has finished, even if they were lost."""
        self.running: dict[int, dict[int, Running]] = {}
        self.finished: dict[int, Finished] = {}
        self.tried: set[int] = set()
        self.counters: Counter[str] = Counter()
        self.time: dict[str, float] = {}
        self.task_seconds = SpreadTally(indexes)
        self.start: float | None = None
        self.last_commit: float | None = None
        self.failed = self.resumed = self.redone = self.backups = 0

    def _work(self, task: int, counters: dict[str, int], fraction: float = 1.0) -> float:
        if self._sizes is None:
            return counters.get("reduce.input_records", 0)
        return (self._sizes.get(task) or 1) * fraction

    def spend(self, time: dict[str, float]) -> None:
        for activity, seconds in time.items():
            self.time[activity] = self.time.get(activity, 0) + seconds

    def commit(self, run: Running, done: Done) -> None:
        attempt = run.attempt
        time = {**done.seconds, "other": max(0.0, attempt.seconds - sum(done.seconds.values()))}
        self.spend(time)
        self.counters.update(done.counters)
        self._handled += (work := self._work(attempt.task, done.counters))
        self._measured += work
        figures = marshal.dumps((done.counters, time))
        self.finished[attempt.task] = Finished(figures, run.host, attempt.slot, attempt.start)
        self.task_seconds.set(attempt.task, attempt.seconds)
        self.last_commit = round(attempt.start + attempt.seconds, 4)

    def resume(self, task: int, done: Done) -> None:
        self.resumed += 1
        self._handled += self._work(task, done.counters)
        self.counters.update(done.counters)
        self.finished[task] = Finished(marshal.dumps((done.counters, {})), None)

    def retract(self, task: int) -> dict[str, int]:
        """Make a finished task wait again, and return the counters that it had."""
        finished = self.finished.pop(task)
        figures: tuple[dict[str, int], dict[str, float]] = marshal.loads(finished.figures)
        counters, time = figures
        self._handled -= self._work(task, counters)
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

    def counted(self, task: int) -> dict[str, int]:
        return leader.counters if (leader := self.leader(task)) else {}

    def leaders(self) -> list[Running]:
        return [*filter(None, map(self.leader, self.running))]

    def phase(self, hosts: list[HostEntry], now: float) -> Phase:
        leaders = [(run, self._work(run.attempt.task, run.counters, run.attempt.fraction)) for run in self.leaders()]
        done, handled = len(self.finished), self._handled + sum(work for _, work in leaders)
        total = max(self.total, done + len(leaders))
        return Phase(
            total=total,
            waiting=total - done - len(leaders),
            running=len(leaders),
            done=done,
            failed=self.failed,
            fraction=1.0 if done == total else min(round(handled / self.size if self.size else done / total, 4), 0.99),
            start=self.start,
            end=self.last_commit if done == total else None,
            seconds_left=0.0 if done == total else self._seconds_left(leaders, hosts, now),
            resumed=self.resumed,
            redone=self.redone,
            backups=self.backups,
            task_seconds=self.task_seconds.spread(),
            time={activity: round(max(0.0, seconds), 4) for activity, seconds in self.time.items()},
        )

    def _seconds_left(self, leaders: list[tuple[Running, float]], hosts: list[HostEntry], now: float) -> float | None:
        """Running tasks end at their own pace, and those that wait take the slots in turn, at the phase's."""
        under_way, slots = sum(work for _, work in leaders), sum(host.slots for host in hosts if host.lost is None)
        measured, start = self._measured + under_way, self.start
        if start is None or now - start < MEASURED_SECONDS or not (measured and slots):
            return None
        rest, waiting = max(self.size - self._handled - under_way, 0), self.total - len(self.finished) - len(leaders)
        usual = (self.task_seconds.sum + sum(run.reported - run.attempt.start for run, _ in leaders)) / measured
        tasks = []
        for run, work in leaders:
            age, fraction = run.reported - run.attempt.start, run.attempt.fraction
            size = work / fraction if work and fraction else self._work(run.attempt.task, {}) or self.size / self.total
            pace = age / work if work and fraction > 0.05 and age >= MEASURED_SECONDS else usual
            tasks.append((max(size - work, 0), pace, now - run.reported))
        begun = sum(left for left, _, _ in tasks)
        scale = rest / begun if begun and (waiting <= 0 or begun > rest) else 1
        ends = sorted([max(left * scale * pace - still, 0) for left, pace, still in tasks] + [0] * (slots - len(tasks)))
        # The phase's pace counts the slots' idle time too, but not work that is yet to be reported.
        offered = sum(host.slots * max((host.lost or now) - max(host.joined, start), 0) for host in hosts)
        offered -= sum(still for _, _, still in tasks)
        for _ in range(turns := min(waiting, 20 * slots)):
            heapreplace(ends, ends[0] + (rest - begun * scale) * offered / measured / turns)
        stuck = any(still > max(*ends, 2 * MEASURED_SECONDS) for _, _, still in tasks)
        return None if stuck else round(max(0.01, *ends), 2)
