"""Turns a job and its input into one round's program and map tasks. It writes nothing."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol

from msgspec.structs import replace

from fastmr.code import bundle, fingerprint
from fastmr.code.packing import ROLES, dumps, pack
from fastmr.driver import sizing
from fastmr.errors import UsageError
from fastmr.formats.base import Input
from fastmr.formats.files import FileInput
from fastmr.formats.kept import KeptPairs
from fastmr.formats.pairs import Pairs
from fastmr.formats.resolve import as_inputs, as_output, pack_splits
from fastmr.options import Options
from fastmr.spec import Kind, Mapped, MappedInput, Program, Task, TaskMapper
from fastmr.task import sampling

MAX_MAPS = 2_000_000


class JobParts(Protocol):
    """A `Job`, as far as planning needs one. It also has an attribute for each of `ROLES`."""

    name: str
    total_order: bool


def sources_of(job: JobParts, input: Any, own: Callable[[Any], Input | None] = lambda _: None) -> list[MappedInput]:
    """Each input with its own mapper, or else with the job's. `own` gives the input for a round of the same run."""
    several = isinstance(input, list | tuple) and not isinstance(input, Mapped)
    if not (several and any(isinstance(item, Mapped) for item in input)):
        input = [input]
    sources = []
    for item in input:
        owner: Any = item if isinstance(item, Mapped) else job
        batched = owner.batch_mapper is not None
        mapper = owner.batch_mapper if batched else owner.mapper
        mapper = TaskMapper(mapper) if hasattr(mapper, "_map_splits") else mapper
        given = item if owner is job else item.input
        given = [own(each) or each for each in given] if isinstance(given, list | tuple) else own(given) or given
        sources += [MappedInput(each, mapper, batched) for each in as_inputs(given)]
    return sources


def _skims(source: MappedInput) -> bool:
    return getattr(source.mapper, "_skims", False) and isinstance(source.input, FileInput) and source.input._is_plain()


class Plan:
    def __init__(self, job: JobParts, sources: list[MappedInput], options: Options) -> None:
        self.name = job.name
        sizes = [source.input._size() if hasattr(source.input, "_size") else None for source in sources]
        expected = sum(sizing.UNKNOWN_SIZE if size is None else size for size in sizes)
        default = sizing.skimming_split_size if all(map(_skims, sources)) else sizing.split_size
        self.split_size = options.split_size or default(expected)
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
        self.final_kind: Kind = "reduce" if self.reducers else "map"
        """The tasks that write the parts."""
        roles = {name: getattr(job, name) for name in ROLES}
        if not self.reducers and (
            job.total_order or any(roles[name] is not None for name in ("reducer", "batch_reducer"))
        ):
            raise UsageError(
                "reducers is 0, which skips the reduce phase, but the job has a reducer or total_order. "
                "Ask for at least one reducer."
            )
        self.program = Program(
            sources=sources,
            output=as_output(options.output_format),
            reducers=self.reducers,
            skip_bad_records=options.skip_bad_records,
            profile=options.profile is not None,
            task_timeout=options.task_timeout,
            side_files=list(bundle.side_files(options.files)),
            **roles,
        )
        if "/" in str(self.program.output.suffix):
            raise UsageError(f"An output format's suffix cannot hold a /, as {self.program.output.suffix!r} does.")
        self.packed = pack(self.program, options.files)
        self.samples = sampling.plan(len(self.maps), self.reducers) if job.total_order and self.maps else {}
        """Map index -> how many of its records to sample."""
        if options.map_tasks is not None:
            if max(options.map_tasks, default=len(self.maps)) >= len(self.maps):
                raise UsageError(f"map_tasks must name some of the job's {len(self.maps)} map tasks, counted from 0.")
            # Boundaries from any sample will do when the output is not kept, and the chosen maps' shows their faults.
            self.samples = dict.fromkeys(options.map_tasks, max(self.samples.values())) if self.samples else {}

    def task(self, kind: Kind, index: int, attempt: int = 0) -> Task:
        task = Task(kind=kind, index=index, attempt=attempt, of=self.reducers if kind == "reduce" else len(self.maps))
        if kind != "reduce":
            task.splits = dumps(self.maps[index], f"input of map {index}")
        if kind == "sample":
            task.sample_records = self.samples[index]
        return task

    def identity(self, v1: bool = False) -> fingerprint.Identity:
        """What a resumed round must share with the interrupted one. `v1`: as release 0.1 had it."""
        if not v1:
            return self._identity
        from fastmr.code import fingerprint_v1

        sources = [each._replace(input=_as_files(each.input)) for each in self.program.sources]
        return fingerprint_v1.identity(replace(self.program, sources=sources), self.split_size, self.packed.side_files)

    @cached_property
    def _identity(self) -> fingerprint.Identity:
        return fingerprint.identity(self.packed, self.split_size)

    def digest(self, v1: bool = False) -> str:
        """What a finished round must share with the one that a resumed program asks for."""
        if not v1:
            return f"{self._identity.code}-{self._identity.input}"
        from fastmr.code import fingerprint_v1

        return fingerprint_v1.round_digest(self.program)


def _as_files(input: Input) -> Input:
    return Pairs(input._patterns) if isinstance(input, KeptPairs) else input
