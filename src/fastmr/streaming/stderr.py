"""What a program writes to stderr: counters, a status, and text, which is passed on as the task's own."""

import re
import sys
from collections import Counter

from fastmr.task.context import BUILT_IN_COUNTERS, context, counter

_TAIL = 2000
_LONGEST_LINE = 64 << 10
_NUMBER = re.compile(r"[+-]?[0-9]{1,19}")


class Stderr:
    """`prefix` starts the lines `counter:GROUP,NAME,N` and `status:TEXT`."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._reports = re.compile(rf"^{re.escape(prefix)}(counter|status):(.*)\n", re.MULTILINE)
        self._begun = b""
        self._tail = ""

    @property
    def tail(self) -> str:
        return self._tail.strip()

    def take(self, data: bytes) -> None:
        whole, newline, self._begun = (self._begun + data).rpartition(b"\n")
        self._take_lines((whole + newline).decode(errors="replace"))
        if len(self._begun) > _LONGEST_LINE:
            self.close()

    def close(self) -> None:
        if self._begun:
            self.take(b"\n")

    def _take_lines(self, text: str) -> None:
        """A program may count every record, so equal lines are taken together."""
        if self._prefix in text and (reports := self._reports.findall(text)):
            text = self._reports.sub("", text)
            for (kind, rest), times in Counter(reports).items():
                if kind == "counter" and not _count(rest, times):
                    text += f"fastmr: not GROUP,NAME,N, and so not counted: {self._prefix}counter:{rest}\n"
            if latest := next((report for report in reversed(reports) if report[0] == "status"), None):
                context()._set_status(latest[1].strip())
        if text:
            sys.stderr.write(text)
            self._tail = (self._tail + text[-_TAIL:])[-_TAIL:]


def _count(report: str, times: int) -> bool:
    *names, amount = report.strip().split(",")
    if len(names) != 2 or not _NUMBER.fullmatch(amount):
        return False
    name = ".".join(names)
    counter(f"program.{name}" if name in BUILT_IN_COUNTERS else name).add(times * int(amount))
    return True
