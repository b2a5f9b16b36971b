"""All that the engine's clients use of it: `Job`, pipelines, the ready jobs, `check` and `bench`. None is public."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from fastmr.code import fingerprint
from fastmr.code.fingerprint import file_identity
from fastmr.code.packing import pack
from fastmr.driver.plan import JobParts, Plan, sources_of
from fastmr.driver.run import Run, temporary_folder
from fastmr.driver.sizing import reducers as default_reducers
from fastmr.errors import UsageError
from fastmr.formats.base import Output, Pair
from fastmr.options import Options
from fastmr.result import Result
from fastmr.spec import Program
from fastmr.status import log

__all__ = [
    "Options",
    "Plan",
    "Run",
    "collect",
    "default_reducers",
    "file_identity",
    "mapping_digest",
    "run",
    "sources_of",
    "temporary_folder",
]


def run(job: JobParts, input: Any, output: Any, given: Mapping[str, Any]) -> Result:
    options = Options.parse(given)
    if options.map_tasks is None:
        if output is None:
            raise UsageError("The output must be a folder, a URL or a pair (filesystem, path), not None.")
        with Run(options, output) as whole:
            return whole.finish(job, input)
    # The chosen maps' output is a fraction of the job's, so it must never stand in its place.
    with Run(options.updated({"resume": False}), None) as some:
        result = some.finish(job, input)
    log.warning("The chosen map tasks ran without an error. No output was written.")
    return Result(result.counters, [], result.report, options.output_format)


def mapping_digest(job: JobParts, input: Any, options: Options) -> str:
    """It changes with all that decides what the mappers make of a file, but for that file."""
    program = Program(sources=sources_of(job, input), output=Output(), reducers=0)
    return fingerprint.without_files(pack(program, options.files))


def collect(job: JobParts, input: Any, given: Mapping[str, Any]) -> Iterator[Pair]:
    """Run the job now, and iterate over its output, which is removed when the iterator ends or is dropped."""
    pairs = _collect(job, input, given)
    next(pairs)
    return pairs


def _collect(job: JobParts, input: Any, given: Mapping[str, Any]) -> Iterator[Any]:
    from fastmr._native.pairs import merge_pairs

    for name in ("output_format", "partition_by", "part_size", "overwrite", "resume"):
        if given.get(name):
            raise UsageError(f"collect leaves no output, so {name} does not apply. Use run.")
    options = Options.parse({**given, "output_format": "pairs", "fsync": False})
    with temporary_folder(options) as folder:
        with Run(options, os.path.join(folder, "pairs"), resumable=False) as run:
            result = run.finish(job, input)
        yield None  # The job has run, and from here on closing the generator removes the folder.
        yield from merge_pairs(result.files, folder)
