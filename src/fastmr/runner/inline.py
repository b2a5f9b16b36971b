"""Runs a round's tasks one after another in this process, with no retry, so that debuggers and profilers see them."""

import os
from collections.abc import Sequence

from fastmr import capacity
from fastmr.code.loading import LoadedProgram
from fastmr.options import Options
from fastmr.runner.books import Books
from fastmr.runner.failure import task_error
from fastmr.runner.output import Claim, temporary_folder
from fastmr.runner.plan import Plan
from fastmr.status.monitor import Monitor
from fastmr.task.attempt import Attempt
from fastmr.task.spec import MAP_OUTPUT, Failed, Kind
from fastmr.worker import disposal
from fastmr.worker.orders import Assign
from fastmr.worker.workplace import Site, Workbench

HOST = "localhost"


def memory_of(options: Options) -> int:
    return options.memory or capacity.memory() // 4


class Inline:
    def __init__(
        self, plan: Plan, claim: Claim, books: Books, options: Options, monitor: Monitor, side_files: dict[str, str]
    ) -> None:
        self._plan = plan
        self._claim = claim
        self._books = books
        self._options = options
        self._monitor = monitor
        self._site = Site(HOST, memory_of(options), plan.reducers, claim.token, claim.destination, side_files)
        self._serial = books.history.resumes << 32
        self._outputs: list[tuple[int, str]] = []

    def run(self) -> None:
        chosen, plan, books = self._options.map_tasks, self._plan, self._books
        with temporary_folder(self._options) as self._folder:
            for name, data in plan.packed.blobs.items():
                with open(os.path.join(self._folder, name), "wb") as file:
                    file.write(data)
            self._loaded = LoadedProgram(plan.packed.program, self._folder)
            # Boundaries from any sample will do when the output is not kept, and the chosen maps' shows their faults.
            if chosen and books.samples:
                plan.samples = dict.fromkeys(chosen, max(plan.samples.values()))
            self._run_all("sample", books.samples)
            self._run_all("map", chosen or range(len(plan.maps)))
            self._run_all("reduce", () if chosen else range(plan.reducers))

    def _run_all(self, kind: Kind, indexes: Sequence[int]) -> None:
        for index in indexes:
            earlier = self._books.history.commits.get((kind, index))
            if earlier and kind == self._books.final_kind:
                self._monitor.task_resumed(kind, index, earlier.done)
                continue
            self._run(kind, index, earlier.done.digest if earlier else None)

    def _run(self, kind: Kind, index: int, earlier_digest: int | None) -> None:
        books, task = self._books, self._plan.task(kind, index)
        if kind == "map":
            task.boundaries = books.boundaries()
        self._serial += 1
        os.mkdir(folder := os.path.join(self._folder, str(self._serial)))
        order = Assign(self._serial, task, folder, local=self._outputs)
        workbench = Workbench(self._site, order, memoryview(bytearray(8)))
        attempt = Attempt(self._loaded, task, workbench)
        self._monitor.attempt_started(task, HOST, 0, False)
        result = workbench.outcome(attempt.run()).result
        self._monitor.attempt_ended(kind, index, 0, "failed" if isinstance(result, Failed) else "committed", result)
        if isinstance(result, Failed):
            # With the traceback of the cause, a post-mortem debugger opens in the user's function.
            error = task_error(kind, index, result.cause, result.message, self._options)
            raise error.with_traceback(getattr(attempt.error, "__traceback__", None)) from attempt.error
        if earlier_digest not in (None, result.digest):
            books.undo_reduces()
        books.commit(kind, index, self._serial, True, result, books.sizes(self._serial, result) or [])
        if kind == "map":
            self._outputs.append((index, os.path.join(folder, MAP_OUTPUT)))
        else:
            disposal.remove(folder)
