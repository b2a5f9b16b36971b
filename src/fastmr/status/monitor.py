"""The one object that the driver tells about a run. It keeps the figures, logs, and owns the bars and the page.

Events come from one thread, and cost a few microseconds. Bars and page read from threads of their own, under a lock
that is never held during I/O. No thread starts before the first round does, so the driver may fork until then.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from threading import Lock
from typing import TYPE_CHECKING, Any, Literal, Self

import msgspec

from fastmr.spec import Done, Failed, Kind, Progress, Task
from fastmr.status import log
from fastmr.status.advice import warn
from fastmr.status.report import Outline, Report, Round
from fastmr.status.stats import RunStats
from fastmr.status.wording import count, duration, size

if TYPE_CHECKING:
    from fastmr.options import Options
    from fastmr.status.profile import MergedProfile
    from fastmr.status.progress import Display
    from fastmr.status.server import StatusServer

WARN_SECONDS = 1.0
"""Skew in a shorter round is in the report, but is not worth interrupting anyone for."""
MOST_WARNINGS = 100


class Monitor:
    def __init__(self, options: "Options", clock: Callable[[], float] = time.monotonic) -> None:
        self._options = options
        self._clock, self._origin = clock, clock()
        self._stats = RunStats(round(time.time(), 3))
        self._lock = Lock()
        self._outlets = ExitStack()
        self._profile: MergedProfile | None = None
        self._server: StatusServer | None = None
        self._display: Display | None = None
        self._warned: set[str] = set()
        self._unopened = Lock()

    def __enter__(self) -> Self:
        if self._options.profile:
            from fastmr.status.profile import MergedProfile

            self._profile = MergedProfile(self._options.profile)
        if self._options.status is not None:
            from fastmr.status.server import StatusServer

            self._server = StatusServer(self._options.status, self.snapshot, self._attempt)
            self._outlets.callback(self._server.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._unopened.acquire(blocking=False)
        self._outlets.close()
        if self._profile and self._stats.round.number and not self._profile.write():
            log.warning("No task finished with a profile, so %s was not written.", self._profile.path)

    def _now(self) -> float:
        return round(self._clock() - self._origin, 4)

    def _report(self) -> Report:
        with self._lock:
            return self._stats.report(self._now(), abridged=True)

    def snapshot(self) -> bytes:
        """The content of `/status.json`."""
        with self._lock:
            return msgspec.json.encode(self._stats.report(self._now(), abridged=True))

    def _attempt(self, number: int) -> bytes | None:
        with self._lock:
            attempt = self._stats.logs.find(number)
        return None if attempt is None else msgspec.json.encode(attempt)

    def _open_outlets(self) -> None:
        if not self._unopened.acquire(blocking=False):
            return
        if self._options.progress is not False and sys.stderr is not None:
            from fastmr.status.progress import Display

            self._display = Display(self._report, always=bool(self._options.progress), inline=self._options.inline)
            self._outlets.callback(self._display.close)
        if self._server:
            self._server.start()
            log.info("Status page: %s", self._server.url)
            if self._display:
                self._display.say(f"Status page: {self._server.url}")

    def round_started(
        self,
        number: int,
        name: str,
        maps: int,
        reducers: int,
        input_bytes: int,
        samples: int = 0,
        outline: Outline | None = None,
    ) -> None:
        with self._lock:
            self._stats.round_started(number, name, samples, maps, reducers, input_bytes, self._now())
        self._open_outlets()
        log.info("%s: %s in %s, %s", name, size(input_bytes), count(maps, "map"), count(reducers, "reduce"))

    def warn(self, text: str, *, aloud: bool = True) -> None:
        """Say it once, and keep it for the report."""
        if text not in self._stats.warnings and len(self._stats.warnings) < MOST_WARNINGS:
            with self._lock:
                self._stats.warnings[text] = None
            (log.warning if aloud else log.info)("%s", text)

    def sending(self, host: str, sent: int, total: int) -> None:
        """The environment is on its way to this host. Any thread may say so."""
        with self._lock:
            self._stats.sending[host] = sent, total
        if sent < total:
            self._open_outlets()

    def host_joined(self, name: str, slots: int, memory: int) -> None:
        with self._lock:
            self._stats.host_joined(name, slots, memory, self._now())
        log.info("Host %s joined with %s and %s", name, count(slots, "slot"), size(memory))

    def host_lost(self, name: str, reason: str) -> None:
        with self._lock:
            self._stats.host_lost(name, reason, self._now())
        log.warning("Lost host %s: %s", name, reason)

    def attempt_started(self, task: Task, host: str, slot: int, backup: bool) -> None:
        with self._lock:
            self._stats.attempt_started(task, host, slot, backup, self._now())

    def attempt_progress(self, kind: Kind, index: int, attempt: int, progress: Progress) -> None:
        with self._lock:
            self._stats.attempt_progress(kind, index, attempt, progress, self._now())

    def attempt_printed(self, kind: Kind, index: int, attempt: int, stdout: str, stderr: str) -> None:
        """All that a running attempt has printed so far."""
        with self._lock:
            if run := self._stats.round.tasks[kind].running.get(index, {}).get(attempt):
                run.attempt.stdout, run.attempt.stderr = stdout, stderr

    def attempt_ended(
        self,
        kind: Kind,
        index: int,
        attempt: int,
        outcome: Literal["committed", "failed", "killed", "lost"],
        result: Done | Failed | None = None,
        stdout: str = "",
        stderr: str = "",
    ) -> None:
        with self._lock:
            ended = self._stats.attempt_ended(kind, index, attempt, outcome, result, stdout, stderr, self._now())
        if ended is None:
            return
        if isinstance(result, Failed):
            log.info("%s", result.message)
        else:
            log.debug("%s %d %s on %s after %.3f s", kind, index, outcome, ended.host, ended.seconds)
        if self._profile and outcome == "committed" and isinstance(result, Done) and result.profile:
            self._profile.add(result.profile)

    def task_lost(self, kind: Kind, index: int) -> None:
        """A finished task must be done again."""
        with self._lock:
            self._stats.task_lost(kind, index, self._now())

    def task_resumed(self, kind: Kind, index: int, done: Done) -> None:
        """An earlier run finished this task."""
        with self._lock:
            self._stats.task_resumed(kind, index, done)

    def shuffled(self, nbytes: int) -> None:
        """So many more bytes of map output have been fetched for reducers."""
        with self._lock:
            self._stats.round.fetched(nbytes, self._now())

    def round_ended(self, counters: dict[str, int], **facts: Any) -> Round:
        """Close the round, with more fields for its entry. Without counters, those seen so far stand."""
        with self._lock:
            entry = self._stats.round_ended(counters, self._now())
            self._stats.add_round(entry := msgspec.structs.replace(entry, **facts))
        if self._display:
            self._display.finish(lambda: self._stats.report(self._now(), abridged=True, as_of=entry))
        log.info("%s: succeeded after %s", entry.name, duration(entry.seconds))
        if entry.skipped:
            log.warning("Skipped %s; see _skipped.jsonl.", count(entry.skipped, "bad record"))
        if entry.name not in self._warned:
            for warning in warn(entry.detail.skew if entry.detail else None):
                self._warned.add(entry.name)
                (log.warning if entry.seconds >= WARN_SECONDS else log.info)("%s", warning)
        return entry

    def round_resumed(self, entry: Round) -> None:
        """An earlier run finished this round."""
        with self._lock:
            self._stats.add_round(msgspec.structs.replace(entry, resumed=True))

    def round_failed(self, number: int, name: str, error: BaseException | str) -> None:
        if self._stats.round.number != number:  # It had not been planned.
            self.round_started(number, name, 0, 0, 0)
        with self._lock:
            self._stats.round_failed(error, self._now())
        log.info("%s: %s", name, self._stats.round.state)

    def report(self, as_of: Round | None) -> dict[str, Any]:
        """The content of `_report.json`: as of this finished round, or with None, as things stand."""
        with self._lock:
            content = msgspec.json.encode(self._stats.report(self._now(), as_of=as_of))
        return msgspec.json.decode(content, type=dict[str, Any])

    def run_ended(self, error: BaseException | str | None) -> bool:
        """Return whether the run got far enough to have a report."""
        with self._lock:
            self._stats.run_ended(error, self._now())
        if self._display and error:
            self._display.finish(self._report)
        return self._stats.has_rounds
