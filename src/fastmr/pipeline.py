"""`Pipeline`: runs the rounds that a program asks for, on one set of workers. The program is the plan."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from itertools import count, islice
from typing import Any, Self

from fastmr.engine import Options, Run
from fastmr.errors import UsageError
from fastmr.formats.base import Pair
from fastmr.formats.lookup import Lookup
from fastmr.job import Job
from fastmr.result import Result

ROUND_OPTIONS = ("reducers", "split_size")
OUTPUT_OPTIONS = ("partition_by", "part_size", "overwrite")


class Pipeline:
    """A context manager that runs jobs one after another, with the workers started once.

    `options` are those of `Job.run`, and `output` is the folder that `finish` writes. Each method that runs a job also
    takes `reducers` and `split_size`, for that job alone, and `write` and `finish` take `partition_by`, `part_size`
    and `overwrite`. With an open pipeline as `output`, the rounds are steps of that one, the last included.
    """

    def __init__(self, output: Any = None, **options: Any) -> None:
        self._output = output
        self._outer = output if isinstance(output, Pipeline) else None
        self._options = Options.parse(options)
        self._defaults: dict[str, Any] = self._outer._defaults | _for_steps(options) if self._outer else {}
        if self._options.resume and output is None:
            raise UsageError("resume needs the pipeline's output folder, as in Pipeline('out', resume=True).")
        if self._options.reducers == 0:
            raise UsageError("reducers=0 cannot apply to every round. Give it to one step.")
        if self._options.map_tasks is not None:
            raise UsageError("A pipeline takes no map_tasks. To debug the round that failed, use resume and inline.")
        self._state = "new"
        self._wrote = False

    def __enter__(self) -> Self:
        self._require("new")
        if self._outer:
            self._outer._require("open")
        self._run: Run = self._outer._run if self._outer else Run(self._options, self._output, rounds=True).__enter__()
        self._state = "open"
        return self

    def __exit__(self, *exception: Any) -> None:
        unfinished = self._state == "open" and self._output is not None and exception[0] is None
        self._state = "closed"
        if self._outer:
            return
        try:
            if unfinished and not self._wrote:
                raise UsageError(f"Nothing was written to {self._run.location}. End the pipeline with finish().")
            if unfinished:
                self._run.finish_without_parts()
        except BaseException as error:
            exception = type(error), error, error.__traceback__
            raise
        finally:
            self._run.__exit__(*exception)

    def step(self, job: Job, input: Any, **options: Any) -> Result:
        """Run one round. Its `Result` is input for later rounds; its pairs last for as long as you keep that."""
        options = self._checked(job, options)
        return self._run.step(job, input, **options)

    def iterate(
        self,
        job: Job | Callable[[Result], Job],
        input: Any,
        *,
        until: str | Callable[[Result], object] | None = None,
        rounds: int | None = None,
        **options: Any,
    ) -> Result:
        """Run `job` on `input`, then on its own output, and so on. Return the last `Result`.

        It stops after a round in which the counter named `until` stayed 0, or for whose `Result` the function `until`
        is true, and at the latest after `rounds` rounds. `job` may be a function that makes each round's job from
        that round's input.
        """
        if until is None and rounds is None:
            raise UsageError("iterate would never stop. Give until (a counter's name or a function) or rounds.")
        if not (until is None or isinstance(until, str) or callable(until)):
            raise UsageError(f"until must be a counter's name or a function of a Result, not {until!r}.")
        if rounds is not None and (not isinstance(rounds, int) or rounds < 1):
            raise UsageError(f"rounds must be a whole number of 1 or more, not {rounds!r}.")
        for turn in islice(count(), rounds):
            input = result = self.step(job(input) if callable(job) else job, input, **options)
            if isinstance(until, str):
                if turn == 0 and until not in result.counters:
                    warnings.warn(f"iterate stops after one round, as the job never counted {until!r}.", stacklevel=2)
                if not result.counters.get(until):
                    break
            elif until is not None and until(result):
                break
        return result

    def read(self, result: Result) -> Iterator[Pair]:
        """The pairs of one of this pipeline's rounds, part by part. They are then kept until the pipeline ends."""
        self._require("open", "finished")
        if not self._run.owns(result):
            raise UsageError("read takes a Result of this pipeline's step or iterate.")
        pairs = result._input()
        return (pair for split in pairs.splits(1 << 62) for pair in pairs.read(split))

    def lookup(self, result: Result) -> Lookup:
        """Sort a round's pairs by key, in one more round, for a table that is too large for a `Broadcast`.

        A later round's mappers call `starting_at(key)` on what this returns, and read the pairs from that key on.
        """
        self._require("open")
        if not self._run.owns(result):
            raise UsageError("lookup takes a Result of this pipeline's step or iterate.")
        ordered: Any = self.step(Job(total_order=True, name="lookup"), result)
        return Lookup(ordered._entry.number, ordered._parts, ordered)

    def write(self, job: Job, input: Any, output: Any, *, output_format: Any = None, **options: Any) -> Result:
        """Run a round into a further output folder, which is complete when this returns."""
        options = self._checked(job, options, *OUTPUT_OPTIONS)
        result = self._run.write(job, input, output, output_format=output_format, **options)
        self._wrote = True
        return result

    def finish(self, job: Job, input: Any, *, output_format: Any = None, **options: Any) -> Result:
        """Run the last round, which writes the pipeline's output, in `output_format` if that is given here."""
        options = self._checked(job, options, *OUTPUT_OPTIONS)
        if self._output is None:
            raise UsageError("finish needs an output folder, as in Pipeline('out').")
        last_round = self._run.step if self._outer else self._run.finish
        result = last_round(job, input, output_format=output_format, **options)
        self._state = "finished"
        return result

    def _nested_step(self, job: Job, input: Any, options: Mapping[str, Any]) -> Result:
        """`job.run(input, pipeline, **options)`"""
        return self.step(job, input, **_for_steps(options))

    def _checked(self, job: Job, options: dict[str, Any], *further: str) -> dict[str, Any]:
        self._require("open")
        if not isinstance(job, Job):
            raise UsageError(f"A round needs a fastmr.Job, not {type(job).__name__}.")
        return self._defaults | _for_one_round(options, *further)

    def _require(self, *states: str) -> None:
        if self._state not in states:
            raise UsageError(
                f"This pipeline is {'not open yet' if self._state == 'new' else self._state}. "
                "Use each one once, as in `with fastmr.Pipeline('out') as pipeline:`, and call finish last."
            )


def _for_steps(options: Mapping[str, Any]) -> dict[str, Any]:
    """A step writes typed pairs, whatever format its job would choose for a folder."""
    return _for_one_round({name: value for name, value in options.items() if name != "output_format"})


def _for_one_round(options: dict[str, Any], *further: str) -> dict[str, Any]:
    for name in options:
        if name in OUTPUT_OPTIONS and name not in further:
            raise UsageError(f"A step writes no folder. Give {name} to write, finish or Pipeline().")
        if name not in (*ROUND_OPTIONS, *further):
            raise UsageError(f"One round takes only {' and '.join(ROUND_OPTIONS)}. Give {name} to Pipeline().")
    return options
