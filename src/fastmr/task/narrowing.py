"""Calls a batch function around the rows that are known to be bad, and finds the one row that makes a call fail."""

from fastmr.task.skipping import is_the_records
from fastmr.task.work import Work

# After a crash the cell holds a row's ordinal, or this plus the first row's if the function had more rows than one.
WHOLE_BATCH = 1 << 48


class Batch:
    """`count` rows, whose ordinals follow the guard's. A subclass defines `call` and `record`."""

    def __init__(self, work: Work, count: int) -> None:
        self._work = work
        self._count = count
        self.first = work.guard.ordinal + 1
        self._cell = work.env.cell.cast("B").cast("q")

    def call(self, start: int, end: int) -> None:
        """Give these rows to the function, and emit its result."""
        raise NotImplementedError

    def record(self, index: int) -> tuple[object, object]:
        """The row as a plain function would get it."""
        raise NotImplementedError

    def run(self) -> None:
        start, count = 0, self._count
        known = (ordinal - self.first for ordinal in self._work.skipper.known)
        for end in [*sorted(row for row in known if 0 <= row < count), count]:
            if end > start:
                self._feed(start, end)
            if end < count:
                self._work.bad_record(self.first + end, *self.record(end), None)
            start = end + 1
        self._work.guard.ordinal = self.first + count - 1

    def _feed(self, start: int, end: int) -> bool:
        """Returns whether a bad row was found."""
        work, ordinal, alone = self._work, self.first + start, end - start == 1
        if not alone and WHOLE_BATCH + ordinal in work.skipper.known:
            return sum(self._feed(row, row + 1) for row in range(start, end)) > 0
        self._cell[0] = ordinal if alone else WHOLE_BATCH + ordinal
        try:
            self.call(start, end)
            return False
        except BaseException as raised:
            error = raised
        finally:
            self._cell[0] = -1
        if work.place or work.sink.broken:
            raise error
        if alone:
            work.bad_record(ordinal, *self.record(start), error)
            return True
        middle = (start + end) // 2
        if is_the_records(error) and self._feed(start, middle) | self._feed(middle, end):
            return True
        work.place = f"the batch from {work.locate(*self.record(start))[0]}"
        raise error
