"""`Dataset`: the methods that users chain. Each gives a new dataset, or runs this one's rounds for a result."""

import functools
import heapq
import operator
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from numbers import Real
from typing import Any, ParamSpec, TypeVar

from xxhash import xxh3_64_intdigest

from fastmr.dataset import groups
from fastmr.dataset.graph import KEEP, Branch, Cached, Deferred, Kept, Round, Shuffle, explanation, extended
from fastmr.dataset.steps import Label, Step, following
from fastmr.dataset.workers import Workers, executing
from fastmr.errors import Error, UsageError
from fastmr.formats.files import whole_number
from fastmr.result import Result

P = ParamSpec("P")
T = TypeVar("T")
Function = Callable[[Any], Any]
Fold = Callable[[Any, Any], Any]

_JOINS = {"inner": (False, False), "left": (True, False), "right": (False, True), "outer": (True, True)}
_SHOWN_ITEMS = 10


def _briefly(method: Callable[P, T]) -> Callable[P, T]:
    """Leave the driver's frames out of an error's traceback, unless an inline run's leads to the user's function."""

    @functools.wraps(method)
    def brief(*arguments: P.args, **options: P.kwargs) -> T:
        try:
            return method(*arguments, **options)
        except Error as error:
            if error.__cause__:
                raise
            raise error.with_traceback(None) from None

    return brief


class Dataset:
    """Items, and the steps that make them. It is lazy and immutable, and equals the same steps on a list.

    `fastmr.read` and `Session.read` give the first one.
    """

    def __init__(self, branches: tuple[Branch, ...], options: Mapping[str, Any], workers: Workers | None) -> None:
        self._branches, self._options, self._workers = branches, options, workers

    # Item by item.

    def map(self, f: Function) -> "Dataset":
        """`f(item)` for each item."""
        return self._then(Step("map", Label("map", f), _function("map", f)))

    def filter(self, f: Function) -> "Dataset":
        """The items for which `f(item)` is true."""
        return self._then(Step("filter", Label("filter", f), _function("filter", f)))

    def flat_map(self, f: Callable[[Any], Iterable[Any]]) -> "Dataset":
        """All the items of each `f(item)`."""
        return self._then(Step("flat_map", Label("flat_map", f), _function("flat_map", f)))

    def map_values(self, f: Function) -> "Dataset":
        """`(key, f(value))` for each pair."""
        return self._then(Step("map_values", Label("map_values", f), _function("map_values", f)))

    def sample(self, fraction: float, seed: int = 0) -> "Dataset":
        """Each item with the probability `fraction`. The seed and the item's place in the input decide."""
        if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 <= fraction <= 1:
            raise UsageError(f"sample takes a fraction from 0 to 1, and then a seed, not {fraction!r}.")
        return self._then(Step("sample", Label("sample", fraction), argument=float(fraction), salt=_salt(seed)))

    def union(self, other: "Dataset") -> "Dataset":
        """These items, and then the other's."""
        step = following(len(self._branches))
        return self._with(other, self._branches + extended(_dataset("union", other)._branches, step))

    # A task at a time.

    def map_partitions(self, f: Callable[[Iterator[Any]], Iterable[Any]]) -> "Dataset":
        """All the items of `f(items)`, which is called with an iterator of neighbouring items in each task."""
        return self._then(Step("task", Label("map_partitions", f), _function("map_partitions", f)))

    def pipe(self, command: str | Sequence[str]) -> "Dataset":
        """The lines that a program writes when it is given a task's items as lines. A str is run by the shell."""
        from fastmr.streaming.command import Pipe

        return self._then(Step("task", Label("pipe", command), Pipe(command)))

    # On (key, value) items.

    def reduce_by_key(self, f: Fold) -> "Dataset":
        """`(key, its values folded by f)`, in key order. `f` must be associative.

        >>> words.map(lambda word: (word, 1)).reduce_by_key(operator.add)
        """
        if f is sum:
            raise UsageError("reduce_by_key takes a function of two values. In place of sum, give operator.add.")
        step = Step("fold", Label("reduce_by_key", f), _function("reduce_by_key", f))
        return self._shuffled(step, step._replace(kind="fold_group"), combines=True)

    def aggregate_by_key(self, start: Callable[[], Any], add: Fold, merge: Fold) -> "Dataset":
        """`(key, total)`, in key order. Totals begin as `start()`, take values by `add`, and join by `merge`.

        >>> visits.aggregate_by_key(set, lambda pages, page: pages | {page}, operator.or_)
        """
        if not callable(start):
            raise UsageError(f"aggregate_by_key takes a function that makes a new total, as in lambda: {start!r:.60}.")
        label = Label("aggregate_by_key", start, _function("aggregate_by_key", add), merge)
        merging = Step("fold_group", label, _function("aggregate_by_key", merge))
        return self._shuffled(Step("aggregate", label, add, start), merging, combines=True)

    def group_by_key(self, reducer: Function = list, *, sort_by: Function | None = None) -> "Dataset":
        """`(key, reducer(values))`, in key order. `values` is an iterator, in input order or sorted by `sort_by`."""
        label = Label("group_by_key", _function("group_by_key", reducer))
        plain = sort_by is None and reducer is not len
        function = reducer if plain else groups.Grouping(reducer, _optional("sort_by", sort_by))
        return self._shuffled(Step("pair", label, shown=False), Step("map_group", label, function))

    def join(self, other: "Dataset", how: str = "inner") -> "Dataset":
        """`(key, (left, right))` for each two values of a key. `how` may keep keys of one side, with None opposite."""
        if not isinstance(how, str) or how not in _JOINS:
            raise UsageError(f"how must be one of {', '.join(_JOINS)}, not {how!r}.")
        label = Label("join", how)
        sides = (_dataset("join", other), groups.RIGHT), (self, groups.LEFT)
        right, left = (extended(each._branches, Step("tag", label, argument=side, shown=False)) for each, side in sides)
        blocks = Shuffle(right + left, Step("flat_map_group", label, groups.Matching(*_JOINS[how])))
        return self._with(other, (Branch(Kept((Branch(blocks),)), (Step("flat_map", label, groups.joined),)),))

    # On any items.

    def distinct(self, key: Function | None = None) -> "Dataset":
        """The first of the items that are equal, or that have the same `key(item)`, in input order."""
        label = Label("distinct", _optional("distinct", key))
        earliest, placed = (min, operator.itemgetter(1, 0)) if key is None else (_former, operator.itemgetter(1))
        first = Step("first", label, key, shown=False)
        firsts = self._shuffled(first, Step("fold_group", label, earliest), combines=True, ordered=False)
        return firsts._then(Step("map", label, placed, shown=False))._reordered(Step("restore", label))

    def sort(self, key: Function | None = None, reverse: bool = False) -> "Dataset":
        """As `sorted`. It is stable."""
        return self._reordered(Step("sort", Label("sort", key), _optional("sort", key), bool(reverse)))

    def shuffle(self, seed: int = 0) -> "Dataset":
        """The items in a random order. The seed and each item's place in the input decide."""
        ending = Step("shuffle", Label("shuffle"), salt=~_salt(seed) % (1 << 64), shown=False)
        return self._shuffled(ending, Step("shuffled_group", ending.label), uniform=True)

    # Reuse.

    def cache(self, folder: str | os.PathLike[str] | None = None) -> "Dataset":
        """The same items, computed when first needed and then kept on the hosts.

        Outside a `Session`, workers and items stay for as long as the program holds this dataset or one made from it.
        With a `folder`, what the item steps make of each input file is kept there, for later runs too.
        """
        if folder is not None:
            from fastmr.dataset.stored_cache import cached_in

            return Dataset(cached_in(folder, self._branches), self._options, self._workers)
        return self._from(Cached(self._branches), self._workers or Workers(self._options))

    # Results.

    @_briefly
    def __iter__(self) -> Iterator[Any]:
        return self._items(KEEP)

    @_briefly
    def collect(self) -> list[Any]:
        """All the items, as a list."""
        return list(self._items(KEEP))

    @_briefly
    def take(self, n: int) -> list[Any]:
        """The first `n` items. After item steps, only as much is read as that needs."""
        if whole_number("n", n, least=0) == 0:
            return []
        limit = Step("take", Label("take", n), argument=min(n, 1 << 62))
        round = Round(extended(self._branches, limit, KEEP), merged=True)
        with executing(round, self._workers, self._options) as (execution, _):
            return execution.first_items(round, n)

    @_briefly
    def count(self) -> int:
        """The number of items."""
        return sum(self._items(Step("count", Label("count"))))

    @_briefly
    def reduce(self, f: Fold) -> Any:
        """The items folded by `f`, which must be associative."""
        with closing(self._items(Step("reduce", Label("reduce", f), _function("reduce", f)), merged=False)) as totals:
            for first in totals:
                return functools.reduce(f, totals, first)
        raise UsageError("reduce needs at least one item, and the dataset is empty.")

    @_briefly
    def top(self, n: int, key: Function | None = None) -> list[Any]:
        """The `n` largest items, largest first, as `heapq.nlargest` gives them."""
        if whole_number("n", n, least=0) == 0:
            return []
        step = Step("top", Label("top", n), _optional("top", key), min(n, 1 << 60))
        with closing(self._items(step, merged=False)) as candidates:
            return heapq.nlargest(n, candidates, key)

    @_briefly
    def write(self, output: Any, format: Any = "text", **options: Any) -> Result:
        """Write the items, in order, to the folder `output`. `format` and `options` are those of `Job.run`.

        An item is a row: a dict, dataclass or named tuple gives columns, and in `jsonl` a line is the item itself.
        """
        from fastmr.dataset.writing import Writing

        if output is None:
            raise UsageError("The output must be a folder, a URL or a pair (filesystem, path), not None.")
        given = {**self._options, **options}
        named = given.pop("output_format", None)
        writing = Writing(self._branches, named if named and format == "text" else format, Label("write"))
        with executing(writing.round, self._workers, given, output) as (execution, further):
            return writing.run(execution, further)

    def explain(self) -> None:
        """Print the rounds that this dataset takes, and the steps in each."""
        print(self._explanation())

    def __repr__(self) -> str:
        return f"<fastmr.Dataset\n{self._explanation()}>"

    def _repr_html_(self) -> str:
        from fastmr.dataset.notebook import as_html

        round = Round(extended(self._branches, KEEP))
        is_quick = round.shuffle is None and all(
            self._workers is not None and source in self._workers.cached
            for source, _ in round.branches
            if isinstance(source, Deferred)
        )
        return as_html(self._explanation(), (lambda: self.take(_SHOWN_ITEMS)) if is_quick else None)

    def _explanation(self) -> str:
        return explanation(Round(extended(self._branches, KEEP)))

    def _items(self, ending: Step, *, merged: bool = True) -> Generator[Any, None, None]:
        """Run the rounds now. What they leave is removed when the iterator ends or is dropped."""

        def items() -> Generator[Any, None, None]:
            round = Round(extended(self._branches, ending), merged=merged)
            with (
                executing(round, self._workers, self._options) as (execution, _),
                closing(execution.items(round)) as found,
                suppress(GeneratorExit),  # The run has not failed.
            ):
                yield None
                yield from found

        next(started := items())
        return started

    def _then(self, step: Step) -> "Dataset":
        return Dataset(extended(self._branches, step), self._options, self._workers)

    def _from(self, source: Deferred | Shuffle, workers: Workers | None = None) -> "Dataset":
        """A dataset that goes on from `source`, with this one's options."""
        return Dataset((Branch(source),), self._options, workers or self._workers)

    def _with(self, other: "Dataset", branches: tuple[Branch, ...]) -> "Dataset":
        return Dataset(branches, {**other._options, **self._options}, self._workers or other._workers)

    def _shuffled(self, ending: Step, grouping: Step, **settings: bool) -> "Dataset":
        return self._from(Shuffle(extended(self._branches, ending), grouping, **settings))

    def _reordered(self, ending: Step) -> "Dataset":
        return self._shuffled(ending._replace(shown=False), Step("pass_group", ending.label))


def _former(first: Any, second: Any) -> Any:
    return first


def _function(method: str, f: T) -> T:
    if not callable(f):
        raise UsageError(f"{method} takes a function, not {f!r:.80}.")
    return f


def _optional(method: str, f: Function | None) -> Function | None:
    return None if f is None else _function(method, f)


def _dataset(method: str, other: Any) -> Dataset:
    if not isinstance(other, Dataset):
        raise UsageError(f"{method} takes a Dataset, not {type(other).__name__}. Make one with fastmr.read.")
    return other


def _salt(seed: Any) -> int:
    if not hasattr(seed, "__index__"):
        raise UsageError(f"seed must be a whole number, not {seed!r}.")
    return xxh3_64_intdigest(b"%d" % operator.index(seed))
