"""Runs a dataset's rounds on one open `Run`."""

import os
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, MutableMapping
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from fastmr._native.pairs import merge_pairs, read_pairs
from fastmr.dataset import sizing
from fastmr.dataset.graph import KEEP, Branch, Deferred, Read, Round, in_order
from fastmr.dataset.steps import KEPT, Layout, Step
from fastmr.engine import Options, Run, temporary_folder
from fastmr.errors import UsageError
from fastmr.job import Job, Mapped
from fastmr.result import Result
from fastmr.task.context import BUILT_IN_COUNTERS


class Execution:
    """One result of one dataset. `given` are the user's options, and `cached` the session's cached rounds."""

    def __init__(self, run: Run, given: Mapping[str, Any], cached: MutableMapping[Any, Result], last: Round) -> None:
        self.run, self.cached, self._given = run, cached, given
        self.options: Options = run.options.updated(given)
        kinds = {step.kind for round in in_order(last) for step in round.steps()}
        self.placed = self._is_random = not kinds.isdisjoint(("sample", "shuffle"))
        """Whether a step, or one that may later follow a cache, needs the items' places."""
        self.counters: Counter[str] = Counter()
        """The user's, and the number of skipped records, over all rounds so far."""

    def step(self, round: Round, *, placed: bool = False) -> Result:
        """Run a round, after those that it needs, and keep its pairs on the hosts."""
        before, self.placed = self.placed, self.placed or placed
        try:
            job, input, options = self._prepared(round)
        finally:
            self.placed = before
        return self._counted(self.run.step(job, input, **options))

    def write(self, round: Round, output: Any, output_format: Any) -> Result:
        """With no `output`, it is the run's own."""
        job, input, options = self._prepared(round, self.options.part_size)
        options = {**self._given, **options, "output_format": output_format}
        if output is None:
            result = self.run.finish(job, input, **options)
        else:
            result = self.run.write(job, input, output, **options)
        self._counted(result).counters.update(self.counters)
        return result

    def items(self, round: Round) -> Generator[Any, None, None]:
        return self._values(self.step(round), round.merged)

    def first_items(self, round: Round, count: int) -> list[Any]:
        """Without a shuffle, the tasks run in ever larger groups, until there are enough items."""
        if round.shuffle:
            with closing(self.items(round)) as items:
                return list(islice(items, count))
        job, input, options = self._prepared(round)
        found: list[Any] = []
        tasks = slice(0, 1)
        while True:
            result = self._counted(self.run.step(job, input, **self._allowance(options), _only_maps=tasks))
            with closing(self._values(result, merged=False)) as items:
                found += islice(items, count - len(found))
            if len(found) == count or result._part_count() < tasks.stop - tasks.start:
                return found
            tasks = slice(tasks.stop, 4 * tasks.stop + 1)

    def _prepared(self, round: Round, part_size: int | None = None) -> tuple[Job, list[Mapped], dict[str, Any]]:
        branches = [
            (read, Branch(read, steps))
            for source, steps in round.branches
            for read in (source.make(self) if isinstance(source, Deferred) else [source])
            if isinstance(read, Read)
        ]
        reads = [read for read, _ in branches]
        reducers = self._reducers(round, reads, part_size)
        if round.is_sampled() and reducers != 1 and not all(_can_be_sampled(*each) for each in branches):
            return self._prepared(self._with_kept_input(round, branches))
        split_size = self.options.split_size or sizing.split_size(reads)
        for read, branch in branches if self.placed else ():
            if not (read.layout.numbered or read.layout.kept) or (self._is_random and branch.has_task_step()):
                split_size = sizing.FIXED_SPLIT_SIZE
        input = [branch.mapped(read, self.placed) for read, branch in branches]
        return round.job(self.placed), input, self._allowance({"reducers": reducers, "split_size": split_size})

    def _reducers(self, round: Round, reads: list[Read], part_size: int | None) -> int | None:
        if round.shuffle is None:
            return 0
        chosen = self.options.reducers or (round.shuffle.uniform and sizing.equal_parts(reads, part_size))
        return chosen or sizing.reducers(reads, self.options.distributed)

    def _with_kept_input(self, round: Round, branches: list[tuple[Read, Branch]]) -> Round:
        """The same round on input that can be sampled, where a sample would otherwise do most of the work twice."""
        shuffle, kept = round.shuffle, []
        assert shuffle
        if shuffle.combines:
            pair = (Step("pair", shuffle.grouping.label, shown=False),)
            hashed = replace(shuffle, branches=tuple(branch for _, branch in branches), ordered=False)
            kept.append(Branch(Read(self.step(Round((Branch(hashed, pair),))), Layout(keyed=True)), pair))
        for read, branch in () if shuffle.combines else branches:
            if not _can_be_sampled(read, branch):
                items = self.step(Round((Branch(read, (*branch.steps[:-1], KEEP)),)))
                branch = Branch(Read(items, KEPT), branch.steps[-1:])
            kept.append(branch)
        return Round((Branch(replace(shuffle, branches=tuple(kept)), round.tail),))

    def _allowance(self, options: dict[str, Any]) -> dict[str, Any]:
        return options | {"skip_bad_records": max(self.options.skip_bad_records - self.counters["skipped.records"], 0)}

    def _counted(self, result: Result) -> Result:
        for name, count in result.counters.items():
            if name == "skipped.records" or not (name in BUILT_IN_COUNTERS or name.startswith("dataset.")):
                self.counters[name] += count
        return result

    def _values(self, result: Result, merged: bool) -> Generator[Any, None, None]:
        paths = self.run.fetch(result, hold=False)  # They last as long as `result`.
        if not merged:
            for path in paths:
                if not os.path.exists(path):
                    raise UsageError("The items are gone with their session. Iterate over them inside the `with`.")
                yield from _values_of(read_pairs(open(path, "rb"), path))  # noqa: SIM115
            return
        with temporary_folder(self.options) as folder:
            yield from _values_of(merge_pairs(paths, folder))


def _values_of(records: Any) -> Iterator[Any]:
    with closing(records):
        for _, value in records:
            yield value


def _can_be_sampled(read: Read, branch: Branch) -> bool:
    """Whether a total order's sample can read a small part of each split."""
    starts_anywhere = isinstance(read.input, Result) or getattr(read.input, "_starts_anywhere", False)
    return starts_anywhere and not branch.has_task_step()
