"""Leaves out the records, or in reduce the keys, that fail (the paper's section 4.6).

A pass over the task notes each record that raises and goes on. If there were any, the task is done again without
them. So nothing of a bad record stays: not its pairs, its counts, its side output or its mark on a mapper's state.
"""

from fastmr._native.heavy import describe
from fastmr.errors import CorruptError, Error, InputError
from fastmr.task.failures import is_the_hosts
from fastmr.task.spec import Skipped

_MAX_CONTENT = 64 << 10


class TooManySkipped(InputError):
    pass


def is_the_records(error: BaseException) -> bool:
    """Whether a record may be the cause."""
    others = CorruptError, TooManySkipped
    return isinstance(error, Exception) and not isinstance(error, others) and not is_the_hosts(error)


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

    def start_pass(self) -> None:
        self.skipped, self.tainted = [], False

    def may_skip(self, error: BaseException) -> bool:
        return self.limit > 0 and is_the_records(error)

    def skip(self, ordinal: int, file: str | None, offset: int | None, content: object, error: object) -> None:
        """`error` is what the record raised just now, or None for one in `known`."""
        if error is not None:
            self.known[ordinal] = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
            self.tainted = True
        self.unreadable(file, offset, content, self.known[ordinal])

    def unreadable(self, file: str | None, offset: int | None, content: object, reason: str) -> None:
        """Note a record that no user code has seen."""
        if isinstance(content, bytes):
            content = content[:_MAX_CONTENT].decode("utf-8", "backslashreplace")
        text = content[:_MAX_CONTENT] if isinstance(content, str) else describe(content, _MAX_CONTENT)
        self.skipped.append(Skipped(self._phase, file and _clean(file), offset, _clean(text), _clean(reason)))
        if len(self.skipped) > self.limit:
            place = f"{file}, offset {offset}" if file else describe(content)
            raise TooManySkipped(
                f"More records are bad than the {self.limit} that skip_bad_records (--skip-bad-records) allows. "
                f"The latest is {place}: {reason}"
            )


def _clean(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()
