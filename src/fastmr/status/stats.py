"""The figures of a whole run: events go in, and a `Report` comes out at any time.

An event costs a few microseconds, under a lock that is never held during I/O. News of an attempt that is not running
is ignored.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import chain, count, islice
from operator import attrgetter
from threading import RLock
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from fastmr import __version__
from fastmr.spec import Done, Failed, Kind, Progress, Skipped, Task
from fastmr.status.attempts import ERROR_TEXT, AttemptLogs, abridge
from fastmr.status.phase import Running
from fastmr.status.rates import RateMeter
from fastmr.status.report import AttemptEntry, HostEntry, Outcome, Outline, Report, Role, Round, State
from fastmr.status.round import RoundStats
from fastmr.status.summary import time_spent
from fastmr.status.timeline import Timeline
from fastmr.status.wording import ACTIVITIES, clip

MOST_ROUNDS = 1000
"""In the live report, which has the latest."""
MOST_SKIPPED, MOST_RUNNING, NAME_TEXT = 100, 50, 200

Ending = Done | Failed | None
_Method = TypeVar("_Method", bound=Callable[..., Any])
_id = attrgetter("id")


def event(method: _Method) -> _Method:
    """The method runs under the lock, with `_now` up to date."""

    @wraps(method)
    def locked(self: "RunStats", *arguments: Any, **named: Any) -> Any:
        with self._lock:
            self._now = round(self._clock() - self._origin, 4)
            return method(self, *arguments, **named)

    return cast(_Method, locked)


class RunStats:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock, self._origin, self._now, self._started = clock, clock(), 0.0, round(time.time(), 3)
        self._lock, self._logs, self._meter, self._timeline = RLock(), AttemptLogs(), RateMeter(), Timeline()
        self._hosts: list[HostEntry] = []
        self._present: dict[str, HostEntry] = {}
        self._ids = count(1)
        self._skipped: dict[tuple[int, Kind, int], list[Skipped]] = {}
        self._rounds: list[Round] = []
        """Those that have finished."""
        self._past_time: Counter[str] = Counter()
        self._end: float | None = None
        self._error: BaseException | str | None = None
        self._warnings: list[str] = []
        self._sending: dict[str, tuple[int, int]] = {}
        self._round = RoundStats(0, "", 0.0, self._meter, Outline())
        """The latest that this run has worked on."""

    @event
    def _start_round(self, number: int, name: str, outline: Outline) -> None:
        """It replaces any round that has not finished."""
        self._stop_attempts()
        self._round = RoundStats(number, clip(name, NAME_TEXT), self._now, self._meter, outline)

    @event
    def _end_round(self, state: State, counters: dict[str, int], **facts: Any) -> Round:
        self._stop_attempts()
        if self._round.end is None:
            self._round.end, self._round.state, self._round.final_counters = self._now, state, dict(counters)
        entry = replace(self._entry(), **facts)
        if state == "succeeded" and entry.detail:
            self._past_time.update(time_spent(entry.detail))
            self._rounds[entry.number - 1 :] = [entry]
        return entry

    @event
    def _entry(self) -> Round:
        return self._round.entry(self._hosts, self._now)

    @event
    def round_resumed(self, entry: Round) -> None:
        self._rounds[entry.number - 1 :] = [replace(entry, resumed=True)]

    def _stop_attempts(self) -> None:
        for attempt in list(self._running()):
            self._end_attempt(attempt.kind, attempt.task, attempt.attempt, "killed", None)

    @event
    def _add_host(self, name: str, slots: int, memory: int) -> HostEntry:
        host = self._present[name] = HostEntry(name, slots, memory, self._now)
        self._hosts.append(host)
        return host

    @event
    def _lose_host(self, name: str, reason: str) -> None:
        host = self._present.get(name) or self._add_host(name, 0, 0)
        host.lost, host.reason = self._now, clip(reason, ERROR_TEXT)

    @event
    def attempt_started(self, task: Task, name: str, slot: int, backup: bool, age: float = 0.0) -> None:
        """It did so `age` seconds ago."""
        kind, index = task.kind, task.index
        now = max(round(self._now - age, 4), self._round.start, self._timeline.free_since(name, slot))
        stats, host = self._round.tasks[kind], self._present[name]
        role: Role = "backup" if backup else "retry" if index in stats.tried else "first"
        attempt = AttemptEntry(next(self._ids), self._round.number, kind, index, task.attempt, role, name, slot, now)
        stats.running.setdefault(index, {})[task.attempt] = Running(attempt, host, reported=now)
        stats.tried.add(index)
        stats.backups += backup
        stats.start = now if stats.start is None else stats.start
        host.running += 1
        if kind == "reduce" and role == "first":
            self._round.waited(max(host.joined, self._timeline.free_since(name, slot)), now)

    @event
    def _advance(self, kind: Kind, index: int, number: int, progress: Progress) -> None:
        stats = self._round.tasks[kind]
        if run := stats.running.get(index, {}).get(number):
            before, run.attempt.status = stats.counted(index), progress.status
            run.attempt.fraction, run.counters = round(min(progress.fraction, 1.0), 4), progress.counters
            self._round.keys.reduced(index, progress.slow_keys)
            if (after := stats.counted(index)) != before:
                self._round.recount(kind, index, before, after, run.reported, self._now)
                run.reported = self._now

    @event
    def attempt_printed(self, kind: Kind, index: int, number: int, stdout: str, stderr: str) -> None:
        """All that a running attempt has printed so far."""
        if run := self._round.tasks[kind].running.get(index, {}).get(number):
            run.attempt.stdout, run.attempt.stderr = stdout, stderr

    @event
    def _end_attempt(
        self, kind: Kind, index: int, number: int, outcome: Outcome, result: Ending, *printed: str, age: float = 0.0
    ) -> AttemptEntry | None:
        stats = self._round.tasks[kind]
        before = stats.counted(index)
        run = stats.running.get(index, {}).pop(number, None)
        if run is None:
            return None
        if not stats.running[index]:
            del stats.running[index]
        attempt, host, now = run.attempt, run.host, max(round(self._now - age, 4), run.reported)
        attempt.outcome, attempt.seconds = outcome, round(now - attempt.start, 4)
        host.running -= 1
        if outcome == "committed" and isinstance(result, Done):
            attempt.fraction = 1.0
            host.done += 1
            stats.commit(run, result)
            self._round.recount(kind, index, before, result.counters, run.reported, now)
            self._take_findings(kind, index, result)
        else:
            stats.spend({"wasted": attempt.seconds})
            if index not in stats.finished:
                self._round.recount(kind, index, before, stats.counted(index), now, now)
                if isinstance(result, Failed):
                    self._take_findings(kind, index, result)
            stats.failed += outcome != "killed"
            host.failed += outcome != "killed"
            if outcome == "lost":
                host.interrupted = [*host.interrupted, f"{kind} {index}"][-max(host.slots, 1) :]
        self._timeline.add(attempt)
        error = result.message if isinstance(result, Failed) else ""
        self._logs.add(attempt, error, *(printed if any(printed) else (attempt.stdout, attempt.stderr)))
        return attempt

    @event
    def task_lost(self, kind: Kind, index: int) -> None:
        """A finished task must be done again."""
        stats = self._round.tasks[kind]
        if finished := stats.finished.get(index):
            counters = stats.retract(index)
            if finished.host:
                finished.host.redone += 1
                self._timeline.mark_redone(finished.host.name, finished.slot, kind, finished.start)
                self._round.recount(kind, index, counters, stats.counted(index), self._now, self._now)

    @event
    def task_resumed(self, kind: Kind, index: int, done: Done) -> None:
        self._round.tasks[kind].resume(index, done)
        self._take_findings(kind, index, done)

    @event
    def shuffled(self, nbytes: int) -> None:
        """So many more bytes have been fetched for reducers."""
        self._round.fetched(nbytes, self._now)

    def _take_findings(self, kind: Kind, index: int, result: Done | Failed) -> None:
        if isinstance(result, Done):
            self._round.weigh(kind, index, result)
        self._skipped.pop(task := (self._round.number, kind, index), None)
        if result.skipped and kind != "sample" and len(self._skipped) < MOST_SKIPPED:
            self._skipped[task] = result.skipped[:MOST_SKIPPED]

    def _running(self) -> Iterator[AttemptEntry]:
        tasks = (task for stats in self._round.tasks.values() for task in stats.running.values())
        return (run.attempt for task in tasks for run in task.values())

    @event
    def _report(self, *, abridged: bool = True, as_of: Round | None = None) -> Report:
        """The run so far, or up to a finished round. It shares objects, which the next event may change."""
        now, error = self._now if self._end is None else self._end, None if as_of else self._error
        rounds = self._rounds[: as_of.number] or [as_of] if as_of else self._rounds[:]
        if not as_of and (not rounds or (self._round.state != "succeeded" and self._round.number > len(rounds))):
            rounds.append(self._entry())
        rounds, latest, time = rounds[-MOST_ROUNDS:] if abridged else rounds, rounds[-1], self._past_time.copy()
        detail = latest.detail
        assert detail
        time.update({} if latest.state == "succeeded" else time_spent(detail))
        running = sorted(self._running(), key=_id)
        for attempt in running:
            attempt.seconds = round(now - attempt.start, 4)
        skewed = {each.name: each for each in rounds if each.warnings}.values()
        warnings = [f"Round {each.number}: " * (latest.number > 1) + text for each in skewed for text in each.warnings]
        left = [phase.seconds_left for phase in detail.phases.values()]
        return Report(
            fastmr=__version__,
            started=self._started,
            seconds=now,
            state=state_after(error) if error else "succeeded" if as_of or self._end is not None else "running",
            error=clip("\n".join([str(error or ""), *getattr(error, "__notes__", ())]).strip(), ERROR_TEXT) or None,
            name=latest.name,
            seconds_left=round(sum(filter(None, left)), 2) if latest.state == "running" and None not in left else None,
            input_size=detail.input_size,
            counters=latest.counters,
            phases=detail.phases,
            skew=detail.skew,
            c3=detail.c3,
            rounds=rounds,
            time={activity: round(time[activity], 4) for activity in ACTIVITIES},
            rates=self._meter.rates(now),
            hosts=self._hosts,
            timeline=self._timeline.lanes(running),
            running=[abridge(attempt) for attempt in running[:MOST_RUNNING]],
            attempts=sorted((self._logs.abridged if abridged else self._logs.whole).values(), key=_id),
            attempts_omitted=self._logs.omitted,
            skipped=list(islice(chain(*self._skipped.values()), MOST_SKIPPED)),
            warnings=warnings + self._warnings,
            advice=max(rounds, key=attrgetter("seconds")).advice,
            sending={host: sizes for host, sizes in self._sending.items() if sizes[0] < sizes[1]},
        )


def state_after(error: BaseException | str) -> State:
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"
