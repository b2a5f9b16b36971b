"""Runs jobs: plans a round, claims its output, drives the coordinator and the hosts, and publishes the result."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from fastmr.errors import UsageError
from fastmr.formats.base import Pair
from fastmr.options import Options
from fastmr.result import Result
from fastmr.runner.session import Session

if TYPE_CHECKING:
    from fastmr.job import Job


def run(job: "Job", input: Any, output: Any, options: Mapping[str, Any]) -> Result:
    with Session(Options.parse(options)) as session:
        return session.round(job, input, output)


def collect(job: "Job", input: Any, options: Mapping[str, Any]) -> Iterator[Pair]:
    """Run the job now, and iterate over its output, which is removed when the iterator ends or is dropped."""
    pairs = _collect(job, input, options)
    next(pairs)
    return pairs


def _collect(job: "Job", input: Any, given: Mapping[str, Any]) -> Iterator[Any]:
    from fastmr._native.pairs import merge_pairs
    from fastmr.runner.output import temporary_folder

    for name in ("output_format", "overwrite", "resume"):
        if given.get(name):
            raise UsageError(f"collect leaves no output, so {name} does not apply. Use run.")
    options = Options.parse({**given, "output_format": "pairs", "fsync": False})
    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder(options))
        with Session(options) as session:
            result = session.round(job, input, os.path.join(folder, "pairs"))
        yield None  # The job has run, and from here on closing the generator removes the folder.
        yield from merge_pairs(result.files, folder)
