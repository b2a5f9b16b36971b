"""Progress for whoever started the job: bars in a terminal or a notebook, occasional lines anywhere else.

Drawing happens on a thread of its own, and first after a delay, so a short job imports no library for it. A stream
that fails is no reason for the job to.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from threading import Event, RLock, Thread
from typing import Any, TextIO

from fastmr.status import log
from fastmr.status.report import Report
from fastmr.status.summary import bars, summary
from fastmr.status.wording import duration, one_line


class Lines:
    """For a pipe or a log. Unless `always`, a job that ends before the first line says nothing."""

    delay, interval = 10.0, 30.0

    def __init__(self, stream: TextIO, *, always: bool) -> None:
        self._stream, self._always, self._drawn = stream, always, False

    def say(self, line: str) -> None:
        print(one_line(line), file=self._stream, flush=True)

    def draw(self, report: Report) -> None:
        self._drawn = True
        phases = "; ".join(f"{label} {fraction:.0%} ({remark})" for label, fraction, remark in bars(report))
        self.say(f"{report.name} at {duration(report.seconds)}: {phases}")

    def clear(self) -> None:
        """Make room for other text."""

    def finish(self, report: Callable[[], Report]) -> None:
        self.clear()
        if (self._always or self._drawn) and (ended := report()).state == "succeeded":
            for line in summary(ended):
                self.say(line)
        self._drawn = False


class Bars(Lines):
    """For a terminal. The bars give way to the summary."""

    delay, interval = 0.3, 0.2

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream, always=True)
        self._bars: list[Any] = []

    def draw(self, report: Report) -> None:
        rows = bars(report)
        columns = min(os.get_terminal_size(self._stream.fileno()).columns or 80, 110) - 1
        label_width = max(len(label) for label, _, _ in rows)
        bar_width = max(5, columns - label_width - 60)
        if len(rows) < len(self._bars):
            self.clear()
        self._bars += [self._new_bar() for _ in rows[len(self._bars) :]]
        for bar, (label, fraction, remark) in zip(self._bars, rows, strict=False):
            bar.n, bar.ncols = fraction, columns
            bar.bar_format = f"{label:<{label_width}} {{percentage:3.0f}}% |{{bar:{bar_width}}}| {remark}"
            bar.refresh()

    def _new_bar(self) -> Any:
        from tqdm import tqdm

        class Bar(tqdm):  # type: ignore[misc]
            """Without the watching thread and the semaphore, which would outlive the job."""

            monitor_interval = 0
            _lock = RLock()

        return Bar(total=1.0, file=self._stream, leave=False, bar_format=" ", nrows=20)

    def clear(self) -> None:
        while self._bars:
            self._bars.pop().close()


class NotebookBars(Lines):
    """For a notebook: one output, which every round redraws."""

    delay, interval = 0.3, 0.5

    def __init__(self) -> None:
        super().__init__(sys.stdout, always=True)
        display = sys.modules["IPython.display"].display
        self._output = display({"text/plain": "", "text/html": ""}, raw=True, display_id=True)

    def draw(self, report: Report) -> None:
        self._show(report, [report.name])

    def finish(self, report: Callable[[], Report]) -> None:
        self._show(ended := report(), summary(ended))

    def _show(self, report: Report, lines: list[str]) -> None:
        from fastmr.status.notebook import progress_html

        bundle = {"text/plain": "\n".join(map(one_line, lines)), "text/html": progress_html(lines, bars(report))}
        self._output.update(bundle, raw=True)


def _choose(always: bool, inline: bool) -> Lines:
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    if hasattr(shell, "kernel"):
        return NotebookBars()
    terminal = sys.stderr.isatty()
    if terminal and not inline and os.environ.get("TERM") != "dumb":
        return Bars(sys.stderr)
    view = Lines(sys.stderr, always=always or terminal)
    if inline and terminal:
        view.delay = 86_400  # The terminal may be a debugger's.
    return view


class Display:
    """Keeps one view up to date, until it is closed."""

    def __init__(self, report: Callable[[], Report], *, always: bool, inline: bool) -> None:
        self._report, self._view = report, _choose(always, inline)
        self._lock, self._closed = RLock(), Event()
        self._painter = Thread(target=self._paint, name="fastmr-progress", daemon=True)
        self._painter.start()
        log.before_writing.append(self._clear)

    def _clear(self) -> None:
        with self._lock, suppress(OSError):
            self._view.clear()

    def finish(self, report: Callable[[], Report]) -> None:
        """A round has ended, or the run has failed."""
        with self._lock, suppress(OSError):
            self._view.finish(report)

    def close(self) -> None:
        log.before_writing.remove(self._clear)
        self._closed.set()
        self._painter.join()
        self._clear()

    def _paint(self) -> None:
        pause = self._view.delay
        while not self._closed.wait(pause):
            with self._lock, suppress(OSError):
                if (report := self._report()).rounds[-1].state == "running":
                    self._view.draw(report)
            pause = self._view.interval
