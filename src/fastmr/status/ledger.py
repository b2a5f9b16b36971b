"""The books of a whole run: events go in, and a `Report` comes out at any time.

It has no clock, lock or I/O; the time is an argument. News of an attempt that is not running is ignored.
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice

from fastmr import __version__
from fastmr.status.advice import advise, warn
from fastmr.status.attempts import ERROR_TEXT, AttemptLogs
from fastmr.status.phase import PhaseBooks, Running
from fastmr.status.rates import RateMeter
from fastmr.status.report import Attempt, Host, Outcome, Report, Role, Round
from fastmr.status.round import RoundBooks, critical_path, seconds_left
from fastmr.status.timeline import Timeline
from fastmr.status.wording import ACTIVITIES, clip
from fastmr.task.spec import Done, Failed, Kind, Progress, Skipped, Task

MOST_ROUNDS = 1000
MOST_SKIPPED = 100
MOST_RUNNING = 50
NAME_TEXT = 200


class Ledger:
    def __init__(self, started: float) -> None:
        self.logs = AttemptLogs()
        self._started = started
        self._meter = RateMeter()
        self._timeline = Timeline()
        self._hosts: list[Host] = []
        self._present: dict[str, Host] = {}
        self._attempts = 0
        self._skipped: dict[tuple[int, Kind, int], list[Skipped]] = {}
        self._past_rounds: deque[Round] = deque(maxlen=MOST_ROUNDS - 1)
        self._past_time: Counter[str] = Counter()
        self._past_warnings: dict[str, list[str]] = {}
        self.round = RoundBooks(0, "", 0.0, self._meter)

    def round_started(self, name: str, samples: int, maps: int, reducers: int, input_size: int, now: float) -> None:
        if (last := self.round).number:
            phases = last.phases(now)
            self._past_rounds.append(last.brief(phases, last.counters(), now))
            for phase in phases.values():
                self._past_time.update(phase.time)
            self._past_warnings[last.name] = [f"Round {last.number}: {text}" for text in warn(last.skew())]
        self.round = RoundBooks(last.number + 1, clip(name, NAME_TEXT), now, self._meter)
        self.round.plan(samples, maps, reducers, input_size)

    def round_ended(self, counters: dict[str, int], error: BaseException | str | None, now: float) -> None:
        for attempt in [run.attempt for run in self._running()]:
            self.attempt_ended(attempt.kind, attempt.task, attempt.attempt, "killed", None, "", "", now)
        self.round.end, self.round.final_counters = now, dict(counters)
        if error is None:
            self.round.state = "succeeded"
        elif isinstance(error, KeyboardInterrupt):
            self.round.state = "interrupted"
        else:
            self.round.state = "failed"
            self.round.error = clip("\n".join([str(error), *getattr(error, "__notes__", ())]), ERROR_TEXT)

    def host_joined(self, name: str, slots: int, memory: int, now: float) -> Host:
        host = self._present[name] = Host(name=name, slots=slots, memory=memory, joined=now)
        self._hosts.append(host)
        return host

    def host_lost(self, name: str, reason: str, now: float) -> None:
        host = self._present.get(name) or self.host_joined(name, 0, 0, now)
        host.lost, host.reason = now, clip(reason, ERROR_TEXT)

    def attempt_started(self, task: Task, host_name: str, slot: int, backup: bool, now: float) -> None:
        books, host = self.round.books[task.kind], self._present[host_name]
        role: Role = "backup" if backup else "retry" if task.index in books.tried else "first"
        self._attempts += 1
        attempt = Attempt(
            id=self._attempts,
            round=self.round.number,
            kind=task.kind,
            task=task.index,
            attempt=task.attempt,
            role=role,
            host=host_name,
            slot=slot,
            start=now,
        )
        books.running.setdefault(task.index, {})[task.attempt] = Running(attempt, host, reported=now)
        books.tried.add(task.index)
        books.backups += backup
        if books.start is None:
            books.start = now
        host.running += 1
        if task.kind == "reduce" and role == "first":
            self.round.waited(max(host.joined, self._timeline.free_since(host_name, slot)), now)

    def attempt_progress(self, kind: Kind, index: int, number: int, progress: Progress, now: float) -> None:
        books = self.round.books[kind]
        if run := books.running.get(index, {}).get(number):
            before = _counted(books, index)
            run.attempt.fraction, run.counters = round(min(progress.fraction, 1.0), 4), progress.counters
            if (after := _counted(books, index)) != before:
                self.round.recount(kind, index, before, after, run.reported, now)
                run.reported = now

    def attempt_ended(
        self,
        kind: Kind,
        index: int,
        number: int,
        outcome: Outcome,
        result: Done | Failed | None,
        stdout: str,
        stderr: str,
        now: float,
    ) -> Attempt | None:
        books = self.round.books[kind]
        before = _counted(books, index)
        run = books.running.get(index, {}).pop(number, None)
        if run is None:
            return None
        if not books.running[index]:
            del books.running[index]
        attempt, host = run.attempt, run.host
        attempt.outcome, attempt.seconds = outcome, round(now - attempt.start, 4)
        host.running -= 1
        if outcome == "committed" and isinstance(result, Done):
            attempt.fraction = 1.0
            host.done += 1
            books.commit(run, result)
            self.round.recount(kind, index, before, result.counters, run.reported, now)
            self._take_findings(kind, index, result)
        else:
            books.spend({"wasted": attempt.seconds})
            if index not in books.finished:
                self.round.recount(kind, index, before, _counted(books, index), now, now)
            if outcome != "killed":
                books.failed += 1
                host.failed += 1
            if outcome == "lost":
                host.interrupted = [*host.interrupted, attempt.label][-max(host.slots, 1) :]
        self._timeline.add(attempt)
        self.logs.add(attempt, result.message if isinstance(result, Failed) else "", stdout, stderr)
        return attempt

    def task_lost(self, kind: Kind, index: int, now: float) -> None:
        books = self.round.books[kind]
        if finished := books.finished.get(index):
            counters = books.retract(index)
            if finished.host:
                finished.host.redone += 1
                self._timeline.mark_redone(finished.host.name, finished.slot, kind, finished.start)
                self.round.recount(kind, index, counters, _counted(books, index), now, now)

    def task_resumed(self, kind: Kind, index: int, done: Done) -> None:
        self.round.books[kind].resume(index, done)
        self._take_findings(kind, index, done)

    def _take_findings(self, kind: Kind, index: int, done: Done) -> None:
        self.round.weigh(kind, index, done)
        if done.skipped and kind != "sample" and len(self._skipped) < MOST_SKIPPED:
            self._skipped[self.round.number, kind, index] = done.skipped[:MOST_SKIPPED]

    def _running(self) -> Iterator[Running]:
        return (run for books in self.round.books.values() for task in books.running.values() for run in task.values())

    def report(self, now: float, *, abridged: bool = False) -> Report:
        """The run so far. It shares objects with the ledger, so encode it before the next event."""
        current = self.round
        now = now if current.end is None else current.end
        phases, counters, skew = current.phases(now), current.counters(), current.skew()
        running = sorted((run.attempt for run in self._running()), key=lambda attempt: attempt.id)
        for attempt in running:
            attempt.seconds = round(now - attempt.start, 4)
        time = self._past_time.copy()
        for phase in phases.values():
            time.update(phase.time)
        earlier = (texts for name, texts in self._past_warnings.items() if name != current.name)
        report = Report(
            fastmr=__version__,
            started=self._started,
            seconds=now,
            name=current.name,
            state=current.state,
            error=current.error,
            seconds_left=seconds_left(phases, counters, now) if current.state == "running" else None,
            input_size=current.input_size,
            counters=counters,
            phases=phases,
            skew=skew,
            c3=critical_path(phases),
            rounds=[*self._past_rounds, current.brief(phases, counters, now)],
            time={activity: round(time[activity], 4) for activity in ACTIVITIES},
            rates=self._meter.rates(now),
            hosts=self._hosts,
            timeline=self._timeline.lanes(running),
            running=running[:MOST_RUNNING],
            attempts=self.logs.attempts(abridged=abridged),
            attempts_omitted=self.logs.omitted,
            skipped=list(islice(chain(*self._skipped.values()), MOST_SKIPPED)),
            warnings=[*chain(*earlier), *(warn(skew) if current.state == "succeeded" else ())],
            advice=[],
        )
        report.advice = advise(report)
        return report


def _counted(books: PhaseBooks, task: int) -> dict[str, int]:
    """What a task that is not done has counted so far."""
    leader = books.leader(task)
    return leader.counters if leader else {}
