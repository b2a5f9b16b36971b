"""The one object that the driver tells about a run. To the figures it adds the log, the bars and the page.

No thread starts before the first round does, so the driver may fork until then.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from threading import Lock
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec.structs import replace

from fastmr.spec import Done, Failed, Kind, Progress
from fastmr.status import log
from fastmr.status.report import Outcome, Outline, Round
from fastmr.status.stats import Ending, RunStats, event, state_after
from fastmr.status.wording import count, duration, size

if TYPE_CHECKING:
    from fastmr.options import Options
    from fastmr.status.profile import MergedProfile
    from fastmr.status.progress import Display
    from fastmr.status.server import StatusServer

WARN_SECONDS = 1.0
"""Skew in a shorter round is in the report, but is not worth interrupting anyone for."""
MOST_WARNINGS = 100


class Monitor(RunStats):
    _profile: "MergedProfile | None" = None
    _server: "StatusServer | None" = None
    _display: "Display | None" = None

    def __init__(self, options: "Options", clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(clock)
        self._options, self._outlets, self._unopened = options, ExitStack(), Lock()
        self._warned: set[str] = set()
        self._skew_checked = 0.0

    def __enter__(self) -> Self:
        if self._options.profile:
            from fastmr.status.profile import MergedProfile

            self._profile = MergedProfile(self._options.profile)
        if self._options.status is not None:
            from fastmr.status.server import StatusServer

            self._server = StatusServer(self._options.status, self.content)
            self._outlets.callback(self._server.close)
        return self

    def __exit__(self, *_: object) -> None:
        self._unopened.acquire(blocking=False)
        self._outlets.close()
        if self._profile and self._round.number and not self._profile.write():
            log.warning("No task finished with a profile, so %s was not written.", self._profile.path)

    def content(self, name: str, number: int = 0) -> bytes | None:
        """What the status server hands out. The last view has everything, since nothing can be asked for after it."""
        from fastmr.status.view import round_view, view

        with self._lock:
            found: object = None
            if name == "attempts":
                found = self._logs.whole.get(number) or next((one for one in self._running() if one.id == number), None)
            elif name == "status":
                found = report = self._report()
                report.rounds = [
                    replace(one, detail=None, parts={}) if one.state == "succeeded" else one for one in report.rounds
                ]
            elif name == "view":
                report = self._report(abridged=self._end is None)
                found = view(report, report.rounds[-1:] if self._end is None else report.rounds)
            elif number <= len(self._rounds):
                found = round_view(self._report(), self._rounds[number - 1])
            return None if found is None else msgspec.json.encode(found)

    @event
    def report(self, as_of: Round | None) -> dict[str, Any]:
        """The content of `_report.json`: as of this finished round, or with None, as things stand."""
        return msgspec.json.decode(msgspec.json.encode(self._report(abridged=False, as_of=as_of)), type=dict[str, Any])

    def _open_outlets(self) -> None:
        if not self._unopened.acquire(blocking=False):
            return
        if self._server:
            self._server.start()
            log.info("Status page: %s", self._server.url)
            with suppress(OSError, AttributeError):
                sys.stderr.write(f"Status page: {self._server.url}\n")
        if self._options.progress is not False and sys.stderr is not None:
            from fastmr.status.progress import Display

            self._display = Display(self._report, always=bool(self._options.progress), inline=self._options.inline)
            self._outlets.callback(self._display.close)

    def round_started(self, number: int, name: str, outline: Outline) -> None:
        self._start_round(number, name, outline)
        self._open_outlets()
        tasks = count(outline.maps, "map"), count(outline.reducers, "reduce")
        log.info("%s: %s in %s, %s", name, size(outline.input_size), *tasks)

    def warn(self, text: str, *, aloud: bool = True) -> None:
        """Say it once, and keep it for the report."""
        if text not in self._warnings and len(self._warnings) < MOST_WARNINGS:
            self._warnings.append(text)
            (log.warning if aloud else log.info)("%s", text)

    def sending(self, host: str, sent: int, total: int) -> None:
        """The environment is on its way to this host. Any thread may say so."""
        with self._lock:
            self._sending[host] = sent, total
        if sent < total:
            self._open_outlets()

    def host_joined(self, name: str, slots: int, memory: int) -> None:
        self._add_host(name, slots, memory)
        log.info("Host %s joined with %s and %s", name, count(slots, "slot"), size(memory))

    def host_lost(self, name: str, reason: str) -> None:
        self._lose_host(name, reason)
        log.warning("Lost host %s: %s", name, reason)

    def attempt_progress(self, kind: Kind, index: int, attempt: int, progress: Progress) -> None:
        self._advance(kind, index, attempt, progress)
        if kind == "reduce" and self._now >= max(self._skew_checked, self._round.start) + WARN_SECONDS:
            self._skew_checked = self._now
            self._warn_of_skew(self._entry())

    def _warn_of_skew(self, entry: Round) -> None:
        """Once for each job, however many rounds it has."""
        if entry.warnings and entry.name not in self._warned:
            self._warned.add(entry.name)
            (log.warning if entry.seconds >= WARN_SECONDS else log.info)("%s", entry.warnings[0])

    def attempt_ended(
        self, kind: Kind, index: int, attempt: int, outcome: Outcome, result: Ending, *printed: str, age: float = 0.0
    ) -> None:
        """`printed` is stdout and stderr, if they have come. It ended `age` seconds ago."""
        if (ended := self._end_attempt(kind, index, attempt, outcome, result, *printed, age=age)) is None:
            return
        if isinstance(result, Failed):
            log.info("%s", result.message)
        else:
            log.debug("%s %d %s on %s after %.3f s", kind, index, outcome, ended.host, ended.seconds)
        if self._profile and outcome == "committed" and isinstance(result, Done) and result.profile:
            self._profile.add(result.profile)

    def round_ended(self, counters: dict[str, int], **facts: Any) -> Round:
        """Close the round, with more fields for its entry. Without counters, those seen so far stand."""
        entry = self._end_round("succeeded", counters, **facts)
        if self._display:
            self._display.finish(lambda: self._report(as_of=entry))
        log.info("%s: succeeded after %s", entry.name, duration(entry.seconds))
        if entry.skipped:
            log.warning("Skipped %s; see _skipped.jsonl.", count(entry.skipped, "bad record"))
        self._warn_of_skew(entry)
        return entry

    def round_failed(self, number: int, name: str, error: BaseException | str) -> None:
        if self._round.number != number:  # It had not been planned.
            self.round_started(number, name, Outline())
        log.info("%s: %s", name, self._end_round(state_after(error), {}).state)

    def run_ended(self, error: BaseException | str | None) -> bool:
        """Return whether the run got far enough to have a report."""
        with self._lock:
            self._end, self._error = round(self._clock() - self._origin, 4), error
        if self._display and error:
            self._display.finish(self._report)
        return bool(self._round.number or self._rounds)
