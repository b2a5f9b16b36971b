"""What running attempts have printed so far, so that it can be shown, and outlasts one that is stopped or lost."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from fastmr.coordinator.state import AttemptState
from fastmr.status import log
from fastmr.status.monitor import Monitor
from fastmr.status.wording import printable
from fastmr.worker.printed import PrintedText


class LiveLogs:
    """With `echo` the text also goes to stderr, for a run that leaves no folder in which to read it."""

    def __init__(self, monitor: Monitor, keep: Callable[[str, str, str], None], *, echo: bool) -> None:
        """`keep(heading, stdout, stderr)` is called once for each attempt."""
        self._monitor, self._keep, self._echoes = monitor, keep, echo
        self._running: dict[int, tuple[str, PrintedText, PrintedText]] = {}

    def add(self, attempt: AttemptState, host: str, texts: Sequence[str]) -> None:
        fresh = _heading(attempt, host), PrintedText(), PrintedText()
        _, stdout, stderr = self._running.setdefault(attempt.serial, fresh)
        stdout.add(texts[0].encode())
        stderr.add(texts[1].encode())
        self._monitor.attempt_printed(attempt.kind, attempt.index, attempt.number, stdout.text(), stderr.text())
        self._echo(attempt, texts)

    def ended(self, attempt: AttemptState, host: str, stdout: str, stderr: str, unseen: Sequence[str]) -> None:
        """The attempt has sent all that it printed."""
        self._running.pop(attempt.serial, None)
        self._keep(_heading(attempt, host), stdout, stderr)
        self._echo(attempt, unseen)

    def stopped(self, serial: int | None = None) -> None:
        """No more will come from this attempt or, with None, from any."""
        for each in list(self._running) if serial is None else self._running.keys() & {serial}:
            heading, stdout, stderr = self._running.pop(each)
            self._keep(heading, stdout.text(), stderr.text())

    def _echo(self, attempt: AttemptState, texts: Sequence[str]) -> None:
        """A sample's records are mapped again, and would be seen twice."""
        if self._echoes and any(texts) and attempt.kind != "sample" and sys.stderr:
            log.make_room()
            with suppress(OSError, UnicodeError):
                print(printable("".join(texts)), end="", file=sys.stderr, flush=True)


def _heading(attempt: AttemptState, host: str) -> str:
    return f"{attempt.kind} {attempt.index}, attempt {attempt.number} on {host}"
