"""Python objects as input. The items stay in the driver, and each task is sent only its own."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from fastmr.errors import UsageError
from fastmr.formats.base import Input, Pair, Split
from fastmr.formats.files import whole_number

_LEAST_TASKS = 32
"""A few small items may each stand for hours of work, so size alone cannot decide."""
_SAMPLE = 64


class Items(Input):
    """The items of an iterable as (index, item). `per_task` fixes how many each map task gets."""

    def __init__(self, iterable: Iterable[Any], *, per_task: int | None = None) -> None:
        if not isinstance(iterable, Iterable) and not hasattr(iterable, "__getitem__"):
            raise UsageError(f"Items takes an iterable, not {type(iterable).__name__}.")
        self._items = iterable if isinstance(iterable, range) else list(iterable)
        self._per_task = None if per_task is None else whole_number("per_task", per_task)

    def __reduce__(self) -> tuple[Any, ...]:
        return Items, ((),)

    def splits(self, split_size: int) -> Iterator[Split]:
        count = len(self._items)
        step = self._per_task or max(min(-(-count // _LEAST_TASKS), split_size // self._item_size), 1)
        for start in range(0, count, step):
            items = self._items[start : start + step]
            yield Split("", start, len(items) * self._item_size, items)

    def read(self, split: Split) -> Iterable[Pair]:
        return enumerate(split.detail, split.start)

    def _divides(self, split: Split, share: float) -> bool:
        return self._per_task is None and len(split.detail) > 1

    def _share_before(self, split: Split, key: Any, count: int) -> float:
        return count / len(split.detail)

    def _size(self) -> int:
        return len(self._items) * self._item_size

    @cached_property
    def _item_size(self) -> int:
        from cloudpickle import dumps

        sample = list(self._items[:: len(self._items) // _SAMPLE + 1])
        try:
            return len(dumps(sample)) // max(len(sample), 1) + 1
        except Exception as error:
            raise UsageError(f"An item cannot be sent to the workers: {error}. Items must be picklable.") from None
