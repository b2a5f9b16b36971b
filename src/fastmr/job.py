"""`Job`: the functions of one MapReduce, and the two ways to run them."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from fastmr.errors import UsageError
from fastmr.spec import Mapped, TaskMapper, check_functions

if TYPE_CHECKING:
    from fastmr.result import Result

__all__ = ["Job", "Mapped"]


class Job:
    """A job gives what grouping the mapper's pairs in a `dict`, and reducing its `sorted` keys, would give.

    mapper(key, value) and reducer(key, values) yield or return pairs; None passes the pairs through. The built-ins
    `sum`, `min` and `max` may stand as reducer or combiner.
    combiner(key, values) runs zero or more times on the map side, and may not change the key.
    partitioner(key, reducers) chooses a key's part; by default `hash_key(key) % reducers`.
    total_order: the parts, concatenated, are in key order.
    sort_values: each key's values arrive sorted, not in input order.
    batch_mapper(batch), in place of `mapper`, takes a `pyarrow.RecordBatch` and returns columns (keys, values).
    task_mapper(records), in place of `mapper`, takes an iterator of one task's (key, value) records.
    batch_reducer(batch) takes whole groups, as the columns `key` and `values`, and returns columns (keys, values).
    task_mapper(records), in place of `mapper`, takes an iterator of one task's (key, value) records.
    A `reducer` beside it gets the groups that fit no batch.
    """

    def __init__(
        self,
        mapper: Callable[..., Any] | None = None,
        reducer: Callable[..., Any] | None = None,
        *,
        combiner: Callable[..., Any] | None = None,
        partitioner: Callable[[Any, int], int] | None = None,
        total_order: bool = False,
        sort_values: bool = False,
        batch_mapper: Callable[..., Any] | None = None,
        batch_reducer: Callable[..., Any] | None = None,
        task_mapper: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> None:
        check_functions(mapper=mapper, batch_mapper=batch_mapper, task_mapper=task_mapper)
        check_functions(reducer=reducer, batch_reducer=batch_reducer, combiner=combiner, partitioner=partitioner)
        if total_order and partitioner is not None:
            raise UsageError("total_order chooses the partitions itself. Leave out either it or the partitioner.")
        self.mapper = mapper if task_mapper is None else TaskMapper(task_mapper)
        self.reducer = reducer
        self.combiner = combiner
        self.partitioner = partitioner
        self.total_order = bool(total_order)
        self.sort_values = bool(sort_values)
        self.batch_mapper = batch_mapper
        self.batch_reducer = batch_reducer
        self.name = _name_from(mapper, batch_mapper, task_mapper, reducer, batch_reducer) if name is None else str(name)

    def run(self, input: Any, output: Any, **options: Any) -> "Result":
        """Write the job's result to the folder `output`. docs/api.md lists the options.

        `input` is a path, folder or glob, a format object, an earlier `Result`, a `Mapped`, or a list of these.
        With an open `Pipeline` as `output`, the job runs as one of its steps.
        """
        if hasattr(output, "_nested_step"):
            return output._nested_step(self, input, options)  # type: ignore[no-any-return]
        from fastmr.engine import run

        return run(self, input, output, options)

    def collect(self, input: Any, **options: Any) -> Iterator[tuple[Any, Any]]:
        """Iterate over the job's typed pairs, in the order of the keys that were reduced. Leaves no folder behind."""
        from fastmr.engine import collect

        return collect(self, input, options)

    def __repr__(self) -> str:
        return f"<fastmr.Job {self.name}>"


def _name_from(*functions: object) -> str:
    names = (getattr(function, "__name__", type(function).__name__) for function in functions if function is not None)
    return next((name for name in names if name != "<lambda>"), "job")
