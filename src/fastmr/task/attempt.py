"""One attempt at one task: from a loaded program and a `Task` to `Done` or `Failed`. It opens no socket."""

import marshal
import os
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import copy_context
from time import perf_counter
from typing import Any

from xxhash import xxh3_64_intdigest

from fastmr.code.loading import LoadedProgram
from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.spec import MAP_OUTPUT, AttemptEnv, Done, Failed, HeavyKey, Program, Progress, Task
from fastmr.task import failures
from fastmr.task.asynchronous import make_synchronous
from fastmr.task.context import entered
from fastmr.task.isolation import isolated
from fastmr.task.mapping import Map, MapOnly
from fastmr.task.reducing import Reduce
from fastmr.task.sampling import Sample
from fastmr.task.skipping import Skipper, TooManySkipped
from fastmr.task.work import Work

_COUNT_LIMIT = 1 << 63


class Attempt:
    def __init__(self, program: LoadedProgram, task: Task, env: AttemptEnv) -> None:
        self.error: BaseException | None = None
        """The exception behind a `Failed`."""
        self._program = program
        self._task = task
        self._seed = xxh3_64_intdigest(b"%d %d" % (task.kind == "reduce", task.index), program.seed)
        self._env = env
        self._work: Work | None = None
        self._skipper: Skipper | None = None
        self._passes = 0

    def run(self) -> Done | Failed:
        """Raises only KeyboardInterrupt."""
        try:
            return self._run_passes()
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            self.error = error
            failure = failures.describe(error, self._task, self._env, self._work.place if self._work else "")
            if isinstance(error, TooManySkipped) and self._skipper:
                failure.skipped = self._skipper.skipped
            return failure

    def progress(self) -> Progress:
        """May be called from any thread. A key is timed from one call to another."""
        work = self._work
        if work is None:
            return Progress(0.0, 0, {})
        counters = work.counters()
        steps = self._passes + work.guard.ordinal + work.sink.records + work.merges.steps + sum(counters.values())
        counts = {name: count for name, count in work.context._counts.copy().items() if abs(count) < _COUNT_LIMIT}
        steps += work.context._status_changes
        return Progress(min(1.0, work.fraction()), steps, counts | counters, work.context._status, work.slow_keys())

    def _run_passes(self) -> Done:
        started, wasted = perf_counter(), 0.0
        # What a pass sets in context variables, such as NumPy's error handling, ends with it.
        while (done := copy_context().run(self._try_fresh_pass)) is None:
            self._passes += 1
            wasted = perf_counter() - started
            _remove_engine_files(self._env.folder)
        if wasted:
            done.seconds["wasted"] = wasted
        return done

    def _try_fresh_pass(self) -> Done | None:
        with ExitStack() as stack:
            program, dumps = stack.enter_context(self._program.fresh())
            stack.enter_context(isolated(self._seed))
            make_synchronous(program, stack)
            return self._try_pass(program, dumps)

    def _try_pass(self, program: Program, dumps: Callable[[Any], bytes]) -> Done | None:
        """None if the pass ran a bad record, and must be done again without it."""
        task = self._task
        if self._skipper is None:
            phase = "reduce" if task.kind == "reduce" else "map"
            self._skipper = Skipper(phase, program.skip_bad_records, task.crashed)
        skipper = self._skipper
        skipper.start_pass()
        kind = {"sample": Sample, "map": Map if program.reducers else MapOnly, "reduce": Reduce}[task.kind]
        work = self._work = kind(program, dumps, task, self._env, skipper)
        work.context.seed = self._seed
        try:
            done = _run_pass(work)
        except BaseException as error:
            work.outputs.abandon()
            # What a bad record left behind may be the cause.
            if not (skipper.tainted and skipper.may_skip(error)):
                raise
        return None if skipper.tainted else done


def _run_pass(work: Work) -> Done:
    env, skipper = work.env, work.skipper
    started = perf_counter()
    with ExitStack() as stack:
        stack.enter_context(entered(work.context))
        stack.callback(hooks.open_input.reset, hooks.open_input.set(env.open_input))
        stack.callback(hooks.scratch.reset, hooks.scratch.set(env.folder))
        stack.callback(hooks.shared_scratch.reset, hooks.shared_scratch.set(os.path.dirname(env.folder)))
        stack.callback(hooks.memory.reset, hooks.memory.set(env.memory))
        stack.callback(hooks.bad_record.reset, hooks.bad_record.set(skipper.unreadable if skipper.limit else None))
        if work.program.profile:
            from cProfile import Profile

            profile = stack.enter_context(Profile())
        done = work.run()
    if work.program.profile:
        profile.create_stats()
        done.profile = marshal.dumps(profile.stats)
    done.files = work.outputs.finish()
    if work.task.kind != "sample":
        done.counters = {**work.context._counts, **work.counters()}
        for name, count in done.counters.items():
            if abs(count) >= _COUNT_LIMIT:
                raise UsageError(f"the counter {name!r} does not fit in 64 bits")
        if skipper.limit:
            done.skipped, done.counters["skipped.records"] = skipper.skipped, len(skipper.skipped)
    done.heavy_keys = [HeavyKey(*heavy) for heavy in work.heavy.largest()] + work.slow_keys()
    done.seconds = {**work.seconds, "output": work.outputs.seconds}
    rest = max(0.0, perf_counter() - started - sum(done.seconds.values()))
    done.seconds[work.main_activity] = done.seconds.get(work.main_activity, 0.0) + rest
    return done


def _remove_engine_files(folder: str) -> None:
    for name in os.listdir(folder):
        if name == MAP_OUTPUT or name.startswith(("spill-", "merged-")):
            os.remove(os.path.join(folder, name))
