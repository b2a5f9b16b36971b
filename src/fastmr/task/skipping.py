"""Leaves out the records, or in reduce the keys, that fail (the paper's section 4.6).

A pass over the task notes each record that raises and goes on. If there were any, the task is done again without
them. So nothing of a bad record stays: not its pairs, its counts, its side output or its mark on a mapper's state.

A task mapper cannot go on after it has raised, and may have read ahead of the record at fault. So trial passes look for
the shortest start of the records that makes it fail in the same way. The last record of that start is the bad one.
"""

from typing import NamedTuple

from fastmr._native.heavy import describe
from fastmr.errors import CorruptError, Error, InputError
from fastmr.spec import Skipped
from fastmr.task.failures import is_the_hosts

_MAX_CONTENT = 64 << 10


class Location(NamedTuple):
    """Where a record is, and what it holds."""

    place: str
    """In words."""
    file: str | None
    offset: int | None
    content: object
    key: str | None = None


class TooManySkipped(InputError):
    pass


def is_the_records(error: BaseException) -> bool:
    """Whether a record may be the cause."""
    others = CorruptError, TooManySkipped
    return isinstance(error, Exception) and not isinstance(error, others) and not is_the_hosts(error)


class _Trial(Exception):
    """Ends a pass that was only a trial."""


class _Search:
    """Among the records from ordinal `first`: those before `good` pass, and those before `bad` fail with `error`."""

    def __init__(self, first: int, bad: int, error: BaseException) -> None:
        self.first, self.good, self.bad = first, first - 1, bad
        self.symptom, self.reason = _symptom(error), _reason(error)
        self.end = bad - 1  # The latest record is the likeliest.


def _symptom(error: BaseException) -> object:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return type(error).__qualname__, trace and (trace.tb_frame.f_code.co_filename, trace.tb_lineno)


def _reason(error: object) -> str:
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"


class Skipper:
    def __init__(self, phase: str, limit: int, crashed: dict[int, str]) -> None:
        self.limit = limit
        self.known = dict(crashed)
        """Ordinal -> error, of the records to leave out."""
        self.skipped: list[Skipped] = []
        """In this pass."""
        self.tainted = False
        """Whether this pass has run a bad record, so that its output must go."""
        self._phase = phase
        self._search: _Search | None = None

    def start_pass(self) -> None:
        self.skipped, self.tainted = [], False

    def may_skip(self, error: BaseException) -> bool:
        return self.limit > 0 and is_the_records(error)

    def trial_end(self, first: int) -> int:
        """The ordinal at which this pass ends the records of the task mapper that starts at `first`, or -1."""
        return self._search.end if self._search and self._search.first == first else -1

    def narrow(self, first: int, end: int, error: BaseException | None) -> None:
        """Take in how a task mapper did on these ordinals. If this returns, that outcome stands."""
        search = self._search if self.trial_end(first) >= 0 else None
        if error is not None and not self.may_skip(error):
            return
        if search is None:
            if error is None:
                return
            search = self._search = _Search(first, end, error)
        else:
            if error is not None and _symptom(error) == search.symptom:
                search.bad = end
            else:
                search.good = search.end
            search.end = (search.good + search.bad) // 2
        if search.bad == first:
            return  # It fails without any record.
        if search.good >= search.bad - 1:
            if search.bad - 1 in self.known:
                raise InputError(f"the task_mapper does not fail on the same records each time: {search.reason}")
            self.known[search.bad - 1], self._search = search.reason, None
        self.tainted = True
        raise _Trial

    def skip(self, ordinal: int, found: Location, error: object) -> None:
        """`error` is what the record raised just now, or None for one in `known`."""
        if error is not None:
            self.known[ordinal] = _reason(error)
            self.tainted = True
        self.unreadable(found.file, found.offset, found.content, self.known[ordinal], found.key)

    def unreadable(
        self, file: str | None, offset: int | None, content: object, reason: str, key: str | None = None
    ) -> None:
        """Note a record that no user code has seen."""
        if isinstance(content, bytes):
            content = content[:_MAX_CONTENT].decode("utf-8", "backslashreplace")
        text = content[:_MAX_CONTENT] if isinstance(content, str) else describe(content, _MAX_CONTENT)
        record = Skipped(self._phase, file and _clean(file), offset, _clean(text), _clean(reason), key and _clean(key))
        self.skipped.append(record)
        if len(self.skipped) > self.limit:
            place = record.place if file or key else describe(content)
            raise TooManySkipped(
                f"More records are bad than the {self.limit} that skip_bad_records (--skip-bad-records) allows. "
                f"The latest is {place}: {reason}"
            )


def _clean(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()
