"""`Pipeline`: runs the rounds that a program asks for, on one set of workers.

The program is the plan. To resume, it runs again from its first line, and each round that the journal holds returns
at once with its recorded counters, so the program takes the same turns. A round's pairs are removed only after the
program has dropped its `Result`, and so a resumed program finds all that it can still name.
"""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import count, islice
from typing import Any, Self
from weakref import WeakValueDictionary

from fastmr.code.fingerprint import job_digest
from fastmr.code.packing import ROLES, pack
from fastmr.errors import UsageError
from fastmr.formats.base import Output, Pair
from fastmr.formats.items import Items
from fastmr.job import Job, Mapped
from fastmr.options import Options
from fastmr.pipeline.store import START_AGAIN, Entry, RoundStore
from fastmr.result import Result
from fastmr.runner.output import check_free, destination_of
from fastmr.runner.plan import sources_of
from fastmr.runner.session import Session
from fastmr.task.spec import Program
from fastmr.worker import scratch

ROUND_OPTIONS = ("reducers", "split_size")


def _digest(job: Job, input: Any) -> str:
    roles = {name: getattr(job, name) for name in ROLES}
    return job_digest(pack(Program(sources=sources_of(job, input), output=Output(), reducers=0, **roles)))


class Pipeline:
    """A context manager that runs jobs one after another, with the workers started once.

    `options` are those of `Job.run`, and `output` is the folder that `finish` writes. Each method that runs a job also
    takes `reducers` and `split_size`, for that job alone.
    """

    def __init__(self, output: Any = None, **options: Any) -> None:
        self._output = output
        self._options = Options(in_pipeline=True).updated(options)
        if self._options.resume and output is None:
            raise UsageError("resume needs the pipeline's output folder, as in Pipeline('out', resume=True).")
        if self._options.reducers == 0:
            raise UsageError("reducers=0 cannot apply to every round. Give it to one step.")
        if self._options.map_tasks is not None:
            raise UsageError("A pipeline takes no map_tasks. To debug the round that failed, use resume and inline.")
        self._state = "new"
        self._number = 0
        self._named: WeakValueDictionary[int, Result] = WeakValueDictionary()
        self._stored: set[int] = set()
        self._read: list[Result] = []

    def __enter__(self) -> Self:
        self._require("new")
        with ExitStack() as stack:
            self._store = RoundStore(
                scratch.prepare(self._options.scratch)[0], self._output_name(), self._options.resume
            )
            stack.push(self._close_store)
            self._session = stack.enter_context(Session(self._options))
            self._stack = stack.pop_all()
        self._state = "open"
        return self

    def __exit__(self, *exception: Any) -> None:
        forgotten = self._state == "open" and self._output is not None and exception[0] is None
        self._state = "closed"
        self._stack.__exit__(*exception)
        if forgotten:
            raise UsageError(f"Nothing was written to {self._output_name()}. End the pipeline with finish().")

    def step(self, job: Job, input: Any, **options: Any) -> Result:
        """Run one round. Its `Result` is input for later rounds; its pairs last for as long as you keep that."""
        self._prepare(job, options)
        number = self._number + 1
        identity = _digest(job, self._by_number(input)) if self._output is not None else ""
        if number <= len(self._store.entries):
            entry = self._store.entries[number - 1]
            if entry.fingerprint != identity:
                raise UsageError(f"The code or input of round {number} ({entry.name}) has changed. {START_AGAIN}")
            result = Result(dict(entry.counters), self._store.files(number), self._store.report(number))
        else:
            if number == 1 and self._output is not None:  # Refuse now what the last round would refuse.
                check_free(self._output, self._options.updated({"resume": False}))
            settings = {"output_format": "pairs", "fsync": False, "overwrite": True, "resume": False}
            result = self._run(job, input, self._store.place(number), **settings, **options)
            parts = {os.path.basename(path): os.path.getsize(path) for path in result.files}
            self._store.record(Entry(job.name, identity, dict(result.counters), parts))
        self._number = number
        self._named[number] = result
        self._stored.add(number)
        return result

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
        number = self._round_of(result)
        if number is None:
            raise UsageError("read takes a Result of this pipeline's step or iterate.")
        self._store.verify(number)
        self._read.append(result)  # A resumed program will read them again.
        pairs = result._input()
        return (pair for split in pairs.splits(1 << 62) for pair in pairs.read(split))

    def finish(self, job: Job, input: Any, *, output_format: Any = None, **options: Any) -> Result:
        """Run the last round, which writes the pipeline's output, in `output_format` if that is given here."""
        self._prepare(job, options)
        if self._output is None:
            raise UsageError("finish needs an output folder, as in Pipeline('out').")
        settings = {"output_format": output_format, "_skipped_before": self._store.skipped()}
        result = self._run(job, input, self._output, **settings, **options)
        self._state = "finished"
        return result

    def _prepare(self, job: Job, options: dict[str, Any]) -> None:
        self._require("open")
        if not isinstance(job, Job):
            raise UsageError(f"A round needs a fastmr.Job, not {type(job).__name__}.")
        for name in options:
            if name not in ROUND_OPTIONS:
                raise UsageError(f"One round takes only {' and '.join(ROUND_OPTIONS)}. Give {name} to Pipeline().")

    def _run(self, job: Job, input: Any, output: Any, **options: Any) -> Result:
        for number in sorted(self._stored):
            if number in self._named:
                self._store.verify(number)
            else:
                self._store.discard(number)
                self._stored.remove(number)
        skipped = sum(entry.counters.get("skipped.records", 0) for entry in self._store.entries)
        allowance = max(self._options.skip_bad_records - skipped, 0)
        return self._session.round(job, input, output, skip_bad_records=allowance, **options)

    def _by_number(self, input: Any) -> Any:
        """`input` with this pipeline's results replaced by their numbers, since their files may be gone on resume."""
        if isinstance(input, Sequence) and not isinstance(input, str | bytes):
            return [self._by_number(each) for each in input]
        if isinstance(input, Mapped):
            return Mapped(self._by_number(input.input), input.mapper, batch_mapper=input.batch_mapper)
        number = self._round_of(input)
        return input if number is None else Items([number])

    def _round_of(self, result: object) -> int | None:
        return next((number for number, named in self._named.items() if named is result), None)

    def _require(self, *states: str) -> None:
        if self._state not in states:
            raise UsageError(
                f"This pipeline is {'not open yet' if self._state == 'new' else self._state}. "
                "Use each one once, as in `with fastmr.Pipeline('out') as pipeline:`, and call finish last."
            )

    def _output_name(self) -> str:
        if self._output is None:
            return os.urandom(16).hex()
        return destination_of(self._output, self._options).location

    def _close_store(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        rounds = len(self._store.entries)
        keep = error is not None and rounds > 0 and self._output is not None
        if error is not None and keep:
            error.add_note(
                f"The work up to round {rounds} is kept in {self._store.folder}. "
                "Continue with resume=True (--resume), or remove that folder."
            )
        self._store.close(keep=keep)
