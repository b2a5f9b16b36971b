"""A dataset's steps as plain data, and the mappers and reducers that run neighbouring ones in one native loop.

Item steps      map, filter, flat_map, map_values, sample, take; `union`, which only changes the items' places
A task step     `task`: its function takes an iterator of items, and returns an iterable
Endings         what the sink is given for an item:
  keep          (its place, or None if no step needs that; the item), for a later round
  value, line   (None, the item); a pair as it is and anything else as (the item, None)
  pair, tag     a pair as it is; a pair as (key, (argument, value))
  fold          pairs, after `function` has combined neighbouring values of a key
  aggregate     the same, with `argument()` as the start of each total
  first         (the item, its position) or, with a function, (its key, (its position, the item))
  sort, shuffle, restore   the item under its sort key, a random key, or the position that it came paired with
  count, top, reduce       nothing, until the task ends with (None, a partial result)
"""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import reduce
from types import FrameType
from typing import Any, NamedTuple

from fastmr._native.chain import Chain, blame
from fastmr._native.guard import Guard
from fastmr._native.keys import encode_key
from fastmr._native.streams import Sink, Source
from fastmr.formats import hooks
from fastmr.task.context import context

_PACKAGE = os.path.dirname(__file__)
_MOST_HELD_BYTES = 2 << 20


class Label:
    """What the user called, and where. It is no part of a fingerprint, so that moving a line changes nothing."""

    def __init__(self, method: str, *arguments: Any) -> None:
        self.method = method
        self.call = f"{method}({', '.join(_name(each) for each in arguments if each is not None)})"
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        self.line = f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else ""

    def __str__(self) -> str:
        return f"{self.call} ({self.line})"

    def _content_digest(self, walk: object) -> bytes:
        return b""


def _name(argument: Any) -> str:
    if callable(argument):
        return str(getattr(argument, "__name__", type(argument).__name__)).strip("<>")
    return f"{argument!r:.60}"


class Step(NamedTuple):
    kind: str
    label: Label
    function: Any = None
    argument: Any = None
    salt: int = 0
    shown: bool = True
    """False for one that only serves another step."""


def following(branches: int) -> Step:
    """Keeps the places of a branch's items apart from those of the branches before it."""
    return Step("union", Label("union"), salt=branches, shown=False)


class Layout(NamedTuple):
    """How an input's records are items, and what gives an item its place."""

    keyed: bool = False
    """The item is (key, value), and not the value."""
    kept: bool = False
    """The key is the place: the ending `keep` wrote it."""
    numbered: bool = False
    """The key is a position in the file. If it is neither, items are counted, so tasks need a fixed size."""
    root: str = ""
    """The start of a file's path that does not count towards a place."""


KEPT = Layout(kept=True)


class Fused:
    """Steps that end with an ending. `placed` says whether any step, here or in a later round, needs places."""

    _chain: Chain

    def __init__(self, steps: tuple[Step, ...], layout: Layout, placed: bool) -> None:
        self.steps, self.layout, self.placed = steps, layout, placed

    def _attach(self, sink: Sink) -> None:
        self._chain = self._chain_of(self.steps, sink)

    def _chain_of(self, steps: Iterable[Step], sink: Sink) -> Chain:
        budget = min(hooks.memory.get() // 32, _MOST_HELD_BYTES)
        return Chain(list(steps), self.layout, sink, context(), self.placed, budget)

    def teardown(self) -> None:
        if not context().failed:
            self._chain.finish()


class ItemMapper(Fused):
    """A mapper of item steps. The engine calls `_map_records` in its place."""

    def __call__(self, key: Any, value: Any) -> None:
        self._chain.draw([(key, value)]).drain()

    def _map_records(self, records: Source, guard: Guard) -> None:
        self._chain.map_records(records, guard)

    def _readers(self) -> list[Any] | None:
        """The functions that see a record's value, if nothing else does."""
        functions = []
        for step in () if self.layout.keyed else self.steps:
            if step.kind in ("filter", "map", "flat_map"):
                functions.append(step.function)
            if step.kind in ("map", "flat_map", "count"):
                return functions
            if step.kind not in ("filter", "sample", "union", "take"):
                break
        return None


class TaskStepMapper(Fused):
    """A task mapper. Each task step draws its items from the steps before it."""

    def _attach(self, sink: Sink) -> None:
        self._tasks = [step for step in self.steps if step.kind == "task"]
        self._earlier: list[Chain] = []
        steps: list[Step] = []
        for step in self.steps:
            if step.kind == "task":
                self._earlier.append(self._chain_of([*steps, Step("pull", step.label)], sink))
                steps = []
            else:
                steps.append(step)
        self._chain = self._chain_of(steps, sink)

    def __call__(self, records: Iterator[Any]) -> None:
        made: list[Any] = []
        items, before = records, None
        try:
            for chain, step in zip(self._earlier, self._tasks, strict=True):
                try:
                    items, before = iter(step.function(chain.draw(items, before))), step
                except Exception as error:
                    blame(error, step.label)
                    raise
                made.append(items)
            self._chain.draw(items, before).drain()
        finally:
            for items in reversed(made):
                if hasattr(items, "close"):
                    items.close()


class GroupReducer(Fused):
    """A reducer. The `Chain` method named by `grouping.kind` makes items of each group, for the steps."""

    def __init__(self, grouping: Step, steps: tuple[Step, ...], placed: bool) -> None:
        super().__init__(steps, Layout(), placed)
        self.grouping = grouping

    def _attach(self, sink: Sink) -> None:
        super()._attach(sink)
        self._take = getattr(self._chain, self.grouping.kind)

    def __call__(self, key: Any, values: Iterator[Any]) -> tuple[()]:
        self._take(key, values, self.grouping)
        return ()


class EqualRanges:
    """A partitioner for keys from 0 to 2**63. Its parts are in key order, and do not depend on the splits."""

    def __call__(self, key: int, reducers: int) -> int:
        return key * reducers >> 63

    def _boundaries(self, reducers: int) -> list[bytes]:
        return [encode_key(-(-(part << 63) // reducers)) for part in range(1, reducers)]


class Folding(NamedTuple):
    """A combiner."""

    step: Step

    def __call__(self, key: Any, values: Iterator[Any]) -> list[tuple[Any, Any]]:
        try:
            return [(key, reduce(self.step.function, values))]
        except Exception as error:
            blame(error, self.step.label)
            raise
