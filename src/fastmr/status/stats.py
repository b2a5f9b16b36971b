"""The figures of a whole run: events go in, and a `Report` comes out at any time.

It has no clock, lock or I/O; the time is an argument. News of an attempt that is not running is ignored.
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import chain, islice

from msgspec.structs import replace

from fastmr import __version__
from fastmr.spec import Done, Failed, Kind, Progress, Skipped, Task
from fastmr.status.advice import advise, warn
from fastmr.status.attempts import ERROR_TEXT, AttemptLogs
from fastmr.status.phase import PhaseStats, Running
from fastmr.status.rates import RateMeter
from fastmr.status.report import AttemptEntry, HostEntry, Outcome, Report, Role, Round, State
from fastmr.status.round import RoundStats, seconds_left
from fastmr.status.timeline import Timeline
from fastmr.status.wording import ACTIVITIES, clip

MOST_ROUNDS = 1000
"""In the live report, which has the latest."""
MOST_SKIPPED = 100
MOST_RUNNING = 50
NAME_TEXT = 200


class RunStats:
    def __init__(self, started: float) -> None:
        self.logs = AttemptLogs()
        self._started = started
        self._meter = RateMeter()
        self._timeline = Timeline()
        self._hosts: list[HostEntry] = []
        self._present: dict[str, HostEntry] = {}
        self._attempts = 0
        self._skipped: dict[tuple[int, Kind, int], list[Skipped]] = {}
        self._rounds: list[Round] = []
        """Those that have finished."""
        self._brief_rounds: deque[Round] = deque(maxlen=MOST_ROUNDS)
        self._past_time: Counter[str] = Counter()
        self._skew_warnings: dict[str, tuple[int, list[str]]] = {}
        self._end: float | None = None
        self._error: BaseException | str | None = None
        self.warnings: dict[str, None] = {}
        self.sending: dict[str, tuple[int, int]] = {}
        self.round = RoundStats(0, "", 0.0, self._meter)
        """The latest that this run has worked on."""

    @property
    def has_rounds(self) -> bool:
        return bool(self.round.number or self._rounds)

    def round_started(
        self, number: int, name: str, samples: int, maps: int, reducers: int, size: int, now: float
    ) -> None:
        """It takes the place of any round that has not finished."""
        self._stop_attempts(now)
        self._error = None
        self.round = RoundStats(number, clip(name, NAME_TEXT), now, self._meter)
        self.round.plan(samples, maps, reducers, size)

    def round_ended(self, counters: dict[str, int], now: float) -> Round:
        self._stop_attempts(now)
        self.round.end, self.round.final_counters, self.round.state = now, dict(counters), "succeeded"
        entry = self.round.entry(now)
        assert entry.detail
        for phase in entry.detail.phases.values():
            self._past_time.update(phase.time)
        self._skew_warnings[entry.name] = entry.number, warn(entry.detail.skew)
        self.add_round(entry)
        return entry

    def add_round(self, entry: Round) -> None:
        """It has finished, in this run or an earlier one."""
        self._rounds[entry.number - 1 :] = [entry]
        if self._brief_rounds and self._brief_rounds[-1].number == entry.number:
            self._brief_rounds.pop()
        self._brief_rounds.append(replace(entry, detail=None, parts={}))

    def round_failed(self, error: BaseException | str, now: float) -> None:
        self._stop_attempts(now)
        if self.round.end is None:
            self.round.end, self.round.state = now, _state_after(error)

    def run_ended(self, error: BaseException | str | None, now: float) -> None:
        self._end, self._error = now, error

    def _stop_attempts(self, now: float) -> None:
        for attempt in [run.attempt for run in self._running()]:
            self.attempt_ended(attempt.kind, attempt.task, attempt.attempt, "killed", None, "", "", now)

    def host_joined(self, name: str, slots: int, memory: int, now: float) -> HostEntry:
        host = self._present[name] = HostEntry(name=name, slots=slots, memory=memory, joined=now)
        self._hosts.append(host)
        return host

    def host_lost(self, name: str, reason: str, now: float) -> None:
        host = self._present.get(name) or self.host_joined(name, 0, 0, now)
        host.lost, host.reason = now, clip(reason, ERROR_TEXT)

    def attempt_started(self, task: Task, host_name: str, slot: int, backup: bool, now: float) -> None:
        stats, host = self.round.tasks[task.kind], self._present[host_name]
        role: Role = "backup" if backup else "retry" if task.index in stats.tried else "first"
        self._attempts += 1
        attempt = AttemptEntry(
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
        stats.running.setdefault(task.index, {})[task.attempt] = Running(attempt, host, reported=now)
        stats.tried.add(task.index)
        stats.backups += backup
        if stats.start is None:
            stats.start = now
        host.running += 1
        if task.kind == "reduce" and role == "first":
            self.round.waited(max(host.joined, self._timeline.free_since(host_name, slot)), now)

    def attempt_progress(self, kind: Kind, index: int, number: int, progress: Progress, now: float) -> None:
        stats = self.round.tasks[kind]
        if run := stats.running.get(index, {}).get(number):
            before, run.attempt.status = _counted(stats, index), progress.status
            run.attempt.fraction, run.counters = round(min(progress.fraction, 1.0), 4), progress.counters
            if (after := _counted(stats, index)) != before:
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
    ) -> AttemptEntry | None:
        stats = self.round.tasks[kind]
        before = _counted(stats, index)
        run = stats.running.get(index, {}).pop(number, None)
        if run is None:
            return None
        if not stats.running[index]:
            del stats.running[index]
        attempt, host = run.attempt, run.host
        attempt.outcome, attempt.seconds = outcome, round(now - attempt.start, 4)
        host.running -= 1
        if outcome == "committed" and isinstance(result, Done):
            attempt.fraction = 1.0
            host.done += 1
            stats.commit(run, result)
            self.round.recount(kind, index, before, result.counters, run.reported, now)
            self._take_findings(kind, index, result)
        else:
            stats.spend({"wasted": attempt.seconds})
            if index not in stats.finished:
                self.round.recount(kind, index, before, _counted(stats, index), now, now)
            if outcome != "killed":
                stats.failed += 1
                host.failed += 1
            if outcome == "lost":
                host.interrupted = [*host.interrupted, attempt.label][-max(host.slots, 1) :]
        self._timeline.add(attempt)
        self.logs.add(
            attempt,
            result.message if isinstance(result, Failed) else "",
            stdout or attempt.stdout,
            stderr or attempt.stderr,
        )
        return attempt

    def task_lost(self, kind: Kind, index: int, now: float) -> None:
        stats = self.round.tasks[kind]
        if finished := stats.finished.get(index):
            counters = stats.retract(index)
            if finished.host:
                finished.host.redone += 1
                self._timeline.mark_redone(finished.host.name, finished.slot, kind, finished.start)
                self.round.recount(kind, index, counters, _counted(stats, index), now, now)

    def task_resumed(self, kind: Kind, index: int, done: Done) -> None:
        self.round.tasks[kind].resume(index, done)
        self._take_findings(kind, index, done)

    def _take_findings(self, kind: Kind, index: int, done: Done) -> None:
        self.round.weigh(kind, index, done)
        if done.skipped and kind != "sample" and len(self._skipped) < MOST_SKIPPED:
            self._skipped[self.round.number, kind, index] = done.skipped[:MOST_SKIPPED]

    def _running(self) -> Iterator[Running]:
        return (run for stats in self.round.tasks.values() for task in stats.running.values() for run in task.values())

    def report(self, now: float, *, abridged: bool = False, as_of: Round | None = None) -> Report:
        """The run so far, or up to a finished round. It shares objects, so encode it before the next event."""
        now, error = now if self._end is None else self._end, self._error
        rounds, time = list(self._brief_rounds if abridged else self._rounds), self._past_time.copy()
        if as_of:
            rounds, error = [each for each in rounds if each.number <= as_of.number], None
        elif self.round.state != "succeeded" and self.round.number > len(self._rounds):
            rounds.append(self.round.entry(now))
        latest = as_of or (rounds[-1] if rounds and rounds[-1].detail else self._rounds[-1] if self._rounds else None)
        latest = latest or self.round.entry(now)
        detail = latest.detail
        assert detail
        for phase in () if latest.state == "succeeded" else detail.phases.values():
            time.update(phase.time)
        running = sorted((run.attempt for run in self._running()), key=lambda attempt: attempt.id)
        for attempt in running:
            attempt.seconds = round(now - attempt.start, 4)
        skew_warnings = [
            text if number == latest.number else f"Round {number}: {text}"
            for number, texts in self._skew_warnings.values()
            for text in texts
        ]
        report = Report(
            fastmr=__version__,
            started=self._started,
            seconds=now,
            state=_state_after(error) if error else "succeeded" if as_of or self._end is not None else "running",
            error=clip("\n".join([str(error or ""), *getattr(error, "__notes__", ())]).strip(), ERROR_TEXT) or None,
            name=latest.name,
            seconds_left=seconds_left(detail.phases, latest.counters, now) if latest.state == "running" else None,
            input_size=detail.input_size,
            counters=latest.counters,
            phases=detail.phases,
            skew=detail.skew,
            c3=detail.c3,
            rounds=rounds or [latest],
            time={activity: round(time[activity], 4) for activity in ACTIVITIES},
            rates=self._meter.rates(now),
            hosts=self._hosts,
            timeline=self._timeline.lanes(running),
            running=running[:MOST_RUNNING],
            attempts=self.logs.attempts(abridged=abridged),
            attempts_omitted=self.logs.omitted,
            skipped=list(islice(chain(*self._skipped.values()), MOST_SKIPPED)),
            warnings=[*skew_warnings, *self.warnings],
            advice=[],
            sending={host: sizes for host, sizes in self.sending.items() if sizes[0] < sizes[1]},
        )
        report.advice = advise(report)
        return report


def _state_after(error: BaseException | str) -> State:
    return "interrupted" if isinstance(error, KeyboardInterrupt) else "failed"


def _counted(stats: PhaseStats, task: int) -> dict[str, int]:
    """What a task that is not done has counted so far."""
    leader = stats.leader(task)
    return leader.counters if leader else {}
