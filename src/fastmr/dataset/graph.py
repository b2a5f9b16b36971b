"""What a dataset is made of, and the rounds that it compiles to. Nothing here runs a job or reads a file.

A dataset is a tuple of branches, one after another: each is a source with the steps that follow it. A source is an
input, a shuffle, or a `Deferred`, which is made before the round that reads it. All of it is immutable.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastmr.dataset.steps import (
    KEPT,
    EqualRanges,
    Folding,
    Fused,
    GroupReducer,
    ItemMapper,
    Label,
    Layout,
    Step,
    TaskStepMapper,
)
from fastmr.job import Job, Mapped

KEEP = Step("keep", Label("keep"), shown=False)


class Read(NamedTuple):
    input: Any
    layout: Layout


class Deferred:
    """A source that has to be made first. A subclass defines `make`, and gives the `rounds` that this takes."""

    def make(self, execution: Any) -> list[Read]:
        """The inputs that hold the items, in order. With the layout `KEPT`, they are pairs that `KEEP` wrote."""
        raise NotImplementedError

    def rounds(self) -> list["Round"]:
        raise NotImplementedError

    def describe(self, numbers: dict["Round", int]) -> str:
        """For `explain`, which gives it the number of each of its rounds."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Shuffle:
    """`branches` end with endings, and `grouping` makes items of each key's values."""

    branches: tuple["Branch", ...]
    grouping: Step
    combines: bool = False
    """Whether the grouping's function may be applied on the map side too."""
    ordered: bool = True
    """False if what follows does not depend on the order of the keys."""
    uniform: bool = False
    """Whether the keys are random numbers of 63 bits, whose ranges need no sample."""


class Branch(NamedTuple):
    source: Read | Deferred | Shuffle
    steps: tuple[Step, ...] = ()

    def mapper(self, layout: Layout, placed: bool) -> Fused:
        """It runs the steps, which must end with an ending, on an input with this layout."""
        kind = TaskStepMapper if self.has_task_step() else ItemMapper
        return kind(self.steps, layout if placed else layout._replace(root=""), placed)

    def mapped(self, read: Read, placed: bool) -> Mapped:
        role = "task_mapper" if self.has_task_step() else "mapper"
        return Mapped(read.input, **{role: self.mapper(read.layout, placed)})

    def has_task_step(self) -> bool:
        return any(step.kind == "task" for step in self.steps)


def extended(branches: tuple[Branch, ...], *steps: Step) -> tuple[Branch, ...]:
    return tuple(Branch(branch.source, branch.steps + steps) for branch in branches)


class Round:
    """One job: it gives the items of `branches`, which end with endings, in order.

    With `merged`, whoever reads its parts merges them by key, so they need not be ranges of keys.
    """

    def __init__(self, branches: tuple[Branch, ...], *, merged: bool = False) -> None:
        self.shuffle: Shuffle | None = None
        self.tail: tuple[Step, ...] = ()
        """The steps that the reducer runs."""
        source = branches[0].source
        if len(branches) == 1 and isinstance(source, Shuffle) and not branches[0].has_task_step():
            self.shuffle, self.tail, branches = source, branches[0].steps, source.branches
        self.branches = tuple(map(_readable, branches))
        self.merged = merged and self.shuffle is not None

    def job(self, placed: bool) -> Job:
        if self.shuffle is None:
            return Job(name=self.name())
        grouping = self.shuffle.grouping
        combiner: Any = None
        if self.shuffle.combines:
            native = any(grouping.function is fold for fold in (operator.add, min, max))
            combiner = grouping.function if native else Folding(grouping)
        reducer = GroupReducer(grouping, self.tail, placed)
        ranges = EqualRanges() if self.shuffle.uniform else None
        return Job(
            None, reducer, combiner=combiner, partitioner=ranges, total_order=self.is_sampled(), name=self.name()
        )

    def is_sampled(self) -> bool:
        """Whether each reducer gets a range of keys that a sample must find."""
        return self.shuffle is not None and self.shuffle.ordered and not (self.merged or self.shuffle.uniform)

    def steps(self) -> Iterator[Step]:
        for branch in self.branches:
            yield from branch.steps
        if self.shuffle:
            yield self.shuffle.grouping
        yield from self.tail

    def name(self) -> str:
        methods = list(dict.fromkeys(step.label.method for step in self.steps() if step.shown)) or ["read"]
        return ", ".join(methods if len(methods) <= 5 else [*methods[:2], "...", *methods[-2:]])

    def has_deferred_source(self) -> bool:
        return any(isinstance(branch.source, Deferred) for branch in self.branches)

    def earlier(self) -> list["Round"]:
        """The rounds whose output this one reads."""
        return [round for each in self.branches if isinstance(each.source, Deferred) for round in each.source.rounds()]


def _readable(branch: Branch) -> Branch:
    """A shuffle gets a round of its own, with as many of the steps as a reducer can run."""
    if not isinstance(branch.source, Shuffle):
        return branch
    steps = branch.steps
    cut = next((at for at, step in enumerate(steps) if step.kind == "task"), len(steps) - 1)
    return Branch(Kept((Branch(branch.source, steps[:cut]),)), steps[cut:])


class Kept(Deferred):
    """The items of a round that runs first, and stay on the hosts."""

    def __init__(self, branches: tuple[Branch, ...]) -> None:
        self.round = Round(extended(branches, KEEP))

    def make(self, execution: Any) -> list[Read]:
        return [Read(execution.step(self.round), KEPT)]

    def rounds(self) -> list[Round]:
        return [self.round]

    def describe(self, numbers: dict[Round, int]) -> str:
        return f"round {numbers[self.round]}"


class Cached(Kept):
    """Kept for as long as the session and a dataset that reads it both last. A later step may need its places."""

    def make(self, execution: Any) -> list[Read]:
        if self not in execution.cached:
            execution.cached[self] = execution.step(self.round, placed=True)
        return [Read(execution.cached[self], KEPT)]

    def describe(self, numbers: dict[Round, int]) -> str:
        return f"{super().describe(numbers)}, cached"


def in_order(last: Round) -> list[Round]:
    """`last`, after all the rounds that it needs."""
    rounds: dict[Round, None] = {}
    waiting = [last]
    while waiting:
        if needed := [round for round in waiting[-1].earlier() if round not in rounds]:
            waiting += reversed(needed)
        else:
            rounds[waiting.pop()] = None
    return list(rounds)


def explanation(last: Round) -> str:
    numbers = {round: number for number, round in enumerate(in_order(last), 1)}
    lines = []
    for round, number in numbers.items():
        lines.append(f"Round {number}")
        for source, steps in round.branches:
            start = source.describe(numbers) if isinstance(source, Deferred) else _described(source)
            lines.append(f"  map     {_joined(start, steps)}")
        if round.shuffle:
            lines.append(f"  reduce  {_joined(round.shuffle.grouping.label.call, round.tail)}")
    return "\n".join(lines)


def _described(source: Any) -> str:
    kind: Any = type(source.input)
    return kind.__name__ if kind.__repr__ is object.__repr__ else f"{source.input!r:.200}"


def _joined(start: str, steps: tuple[Step, ...]) -> str:
    return " -> ".join([start, *(step.label.call for step in steps if step.shown)])
