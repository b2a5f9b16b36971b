"""Turns a job and its input into one round's program and map tasks. It writes nothing."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fastmr.code.packing import dumps, pack
from fastmr.errors import UsageError
from fastmr.formats.files import FileInput
from fastmr.formats.resolve import as_inputs, as_output, pack_splits
from fastmr.formats.stores import is_url
from fastmr.options import Options
from fastmr.runner import sizing
from fastmr.task import sampling
from fastmr.task.spec import Kind, Mapped, Program, Source, Task

if TYPE_CHECKING:
    from fastmr.job import Job

MAX_MAPS = 2_000_000


def sources_of(job: "Job", input: Any) -> list[Source]:
    """Each input with its own mapper, or else with the job's."""
    several = isinstance(input, list | tuple) and not isinstance(input, Mapped)
    if not (several and any(isinstance(item, Mapped) for item in input)):
        input = [input]
    sources = []
    for item in input:
        owner: Any = item if isinstance(item, Mapped) else job
        batched = owner.batch_mapper is not None
        mapper = owner.batch_mapper if batched else owner.mapper
        sources += [Source(each, mapper, batched) for each in as_inputs(item if owner is job else item.input)]
    return sources


def disk_inputs(sources: list[Source]) -> dict[int, FileInput]:
    """The inputs, by source, whose files each host may or may not have. All can reach a store."""
    return {
        number: input
        for number, (input, *_) in enumerate(sources)
        if isinstance(input, FileInput) and input._filesystem is None and not all(map(is_url, input._patterns))
    }


class Plan:
    def __init__(self, job: "Job", sources: list[Source], options: Options) -> None:
        self.name = job.name
        sizes = [source.input._size() if hasattr(source.input, "_size") else None for source in sources]
        expected = sum(sizing.UNKNOWN_SIZE if size is None else size for size in sizes)
        self.split_size = options.split_size or sizing.split_size(expected)
        if sum(size or 0 for size in sizes) // self.split_size > MAX_MAPS:
            raise UsageError(
                f"A split_size of {self.split_size:,} bytes would make more than {MAX_MAPS:,} map tasks. "
                "Raise it, as in '64MB'."
            )
        splits = (
            (number, split) for number, (input, *_) in enumerate(sources) for split in input.splits(self.split_size)
        )
        self.maps = pack_splits(splits, self.split_size)
        self.input_bytes = sum(split.size for task in self.maps for _, split in task)
        self.reducers = sizing.reducers(self.input_bytes) if options.reducers is None else options.reducers
        if not self.reducers and (job.reducer is not None or job.batch_reducer is not None or job.total_order):
            raise UsageError(
                "reducers is 0, which skips the reduce phase, but the job has a reducer or total_order. "
                "Ask for at least one reducer."
            )
        self.program = Program(
            sources=sources,
            output=as_output(options.output_format),
            reducers=self.reducers,
            reducer=job.reducer,
            batch_reducer=job.batch_reducer,
            combiner=job.combiner,
            partitioner=job.partitioner,
            total_order=job.total_order,
            sort_values=job.sort_values,
            skip_bad_records=options.skip_bad_records,
            profile=options.profile is not None,
            fan_in=options.fan_in,
        )
        self.packed = pack(self.program, options.files)
        self.samples = sampling.plan(len(self.maps), self.reducers) if job.total_order and self.maps else {}
        """Map index -> how many of its records to sample."""

    def task(self, kind: Kind, index: int, attempt: int = 0) -> Task:
        task = Task(kind=kind, index=index, attempt=attempt)
        if kind != "reduce":
            task.splits = dumps(self.maps[index], f"input of map {index}")
        if kind == "sample":
            task.sample_records = self.samples[index]
        return task

    def input_paths(self) -> Iterator[str]:
        for input, *_ in self.program.sources:
            if isinstance(input, FileInput):
                yield from (file.path for file in input._list())
