"""The workers that a dataset runs on: its session's, with their cached rounds, or some for one result alone."""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from fastmr.dataset.execution import Execution
from fastmr.dataset.graph import Round
from fastmr.engine import Options, Run
from fastmr.errors import Error, UsageError
from fastmr.result import Result

_OF_AN_OUTPUT = ("resume", "overwrite", "partition_by", "part_size", "output_format")
_OF_A_ROUND = ("reducers", "split_size", "skip_bad_records", "fsync", *_OF_AN_OUTPUT)
_OF_THE_WORKERS = [name for name in Options.__struct_fields__ if name not in _OF_A_ROUND]


class Workers:
    """A run that starts when it is first needed, and ends with `close`, with this object, or with the program."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.given = dict(given)
        self.cached: weakref.WeakKeyDictionary[Any, Result] = weakref.WeakKeyDictionary()
        self._options = checked(given)
        self._run: Run | None = None
        self._stack = ExitStack()
        self.close = weakref.finalize(self, self._stack.close)

    def run_for(self, options: Options) -> Run | None:
        """None if these options need a run of their own."""
        if not self.close.alive:
            raise UsageError("This dataset's session is closed. Ask for its results inside the `with`.")
        if options.resume or any(getattr(options, name) != getattr(self._options, name) for name in _OF_THE_WORKERS):
            return None
        if self._run is None:
            self._run = self._stack.enter_context(Run(Options.parse(_without_output(self.given)), None, rounds=True))
        self._run.start_series()
        return self._run


def checked(given: Mapping[str, Any]) -> Options:
    options = Options.parse(given)
    if options.map_tasks is not None:
        raise UsageError("A dataset takes no map_tasks. To debug it, use inline=True or take(n).")
    if options.reducers == 0:
        raise UsageError("A dataset runs no reducers where it needs none, so leave out reducers=0.")
    return options


def _without_output(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if name not in _OF_AN_OUTPUT}


@contextmanager
def executing(
    last: Round, workers: Workers | None, given: Mapping[str, Any], output: Any = None
) -> Iterator[tuple[Execution, Any]]:
    """An execution on `workers` if they can serve, or else on a run of its own. Also gives its `write`'s output."""
    given = _without_output(given) if output is None else given
    options = checked(given)
    try:
        if workers and (run := workers.run_for(options)):
            yield Execution(run, given, workers.cached, last), output
        else:
            with Run(options, output, rounds=output is None or last.has_deferred_source()) as run:
                yield Execution(run, given, {}, last), None
    except Error as error:
        if error.args and isinstance(error.args[0], str):
            head, cure, _ = error.args[0].partition("\nTo reproduce it in one process, where pdb works:")
            error.args = (head + (cure and f"{cure}\n  fastmr.read(..., inline=True)"), *error.args[1:])
        raise
