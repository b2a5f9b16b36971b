"""The attempts worth reading about: those that went wrong, and those that printed something.

Memory is bounded, and chatter never pushes out a failure. The first failures are kept, as they show how the trouble
began, and the latest, as they show how it ended.
"""

from collections import deque

from msgspec.structs import replace

from fastmr.status.report import AttemptEntry
from fastmr.status.wording import clip

MOST_PRINTERS = 2000
MOST_FAILURES = 100
"""Of the first, and again of the latest."""
FULL_TEXT = 4 << 20
"""Characters of stdout and stderr. Each text may take half of what is left, and always `LATE_TEXT`."""
LATE_TEXT = 2000
ERROR_TEXT = 20_000
ABRIDGED_TEXT = 400


def abridge(attempt: AttemptEntry) -> AttemptEntry:
    texts = {"error": attempt.error, "stdout": attempt.stdout, "stderr": attempt.stderr}
    short = {name: clip(text, ABRIDGED_TEXT) for name, text in texts.items()}
    return replace(attempt, **short, abridged=short != texts)


class AttemptLogs:
    def __init__(self) -> None:
        self.omitted = self._printers = self._failures = 0
        self._room = FULL_TEXT
        self._latest_failures: deque[int] = deque()
        self.whole: dict[int, AttemptEntry] = {}
        self.abridged: dict[int, AttemptEntry] = {}

    def add(self, attempt: AttemptEntry, error: str, stdout: str, stderr: str) -> None:
        if attempt.outcome in ("failed", "lost"):
            self._admit_failure(attempt.id)
        elif not (stdout or stderr):
            return
        elif self._printers < MOST_PRINTERS:
            self._printers += 1
        else:
            self.omitted += 1
            return
        texts = {"error": clip(error, ERROR_TEXT), "stdout": self._keep(stdout), "stderr": self._keep(stderr)}
        self.whole[attempt.id] = replace(attempt, **texts)
        self.abridged[attempt.id] = abridge(self.whole[attempt.id])

    def _admit_failure(self, number: int) -> None:
        self._failures += 1
        if self._failures > MOST_FAILURES:
            self._latest_failures.append(number)
        if len(self._latest_failures) > MOST_FAILURES:
            oldest = self._latest_failures.popleft()
            del self.whole[oldest], self.abridged[oldest]
            self.omitted += 1

    def _keep(self, text: str) -> str:
        text = clip(text, max(self._room // 2, LATE_TEXT))
        self._room -= len(text)
        return text
