"""How items become the rows of each output format."""

import json
from collections.abc import Mapping
from typing import Any

from fastmr.dataset.execution import Execution
from fastmr.dataset.graph import Branch, Kept, Read, Round, extended
from fastmr.dataset.steps import KEPT, Label, Step
from fastmr.formats.base import Output
from fastmr.formats.columns import field_names
from fastmr.formats.jsonl import JsonLinesOutput
from fastmr.formats.pairs import PairsOutput
from fastmr.formats.resolve import as_output
from fastmr.result import Result
from fastmr.task.context import counter

_COLUMNS = "dataset.columns "
"""Followed by a JSON list, the name of a counter by which tasks tell which columns their rows have."""


class Writing:
    """A table's columns must be known before its first row, so unless the format names them, rows are kept first."""

    def __init__(self, branches: tuple[Branch, ...], format: Any, label: Label) -> None:
        self._output, self._label = as_output(format), label
        name, _, self._compression = ("" if isinstance(format, Output) else str(format).lower()).partition(".")
        self._finds_columns = name in ("csv", "parquet")
        if self._finds_columns:
            self._rows = Kept(extended(branches, Step("map", label, _AsRow(), shown=False)))
            branches, ending = (Branch(self._rows),), "value"
        elif name == "jsonl":
            self._output = JsonLinesOutput(values_only=True, compression=self._compression or None)
            branches, ending = extended(branches, Step("map", label, _as_object, shown=False)), "value"
        else:
            ending = _ending(self._output)
        self.round = Round(extended(branches, Step(ending, label)))

    def run(self, execution: Execution, output: Any) -> Result:
        if not self._finds_columns:
            return execution.write(self.round, output, self._output)
        rows = execution.step(self._rows.round)
        lists = [json.loads(name.removeprefix(_COLUMNS)) for name in rows.counters if name.startswith(_COLUMNS)]
        names = list(dict.fromkeys(name for each in sorted(lists, key=len, reverse=True) for name in each))
        settings = {"compression": self._compression} if self._compression else {}
        kind: Any = type(self._output)
        round = Round((Branch(Read(rows, KEPT), (Step("value", self._label),)),))
        return execution.write(round, output, kind(key=None, value=names or ["value"], **settings))


def _ending(output: Any) -> str:
    if isinstance(output, JsonLinesOutput):
        return "value" if output._values_only else "pair"
    if hasattr(output, "_columns"):
        return "value" if output._columns._key is None else "pair"
    return "pair" if isinstance(output, PairsOutput) else "line"


def _as_object(item: Any) -> Any:
    return item if type(item) is dict or not hasattr(item, "_asdict") else item._asdict()


class _AsRow:
    """Makes an item something that spreads over columns by name, and counts each list of names that adds a column."""

    def __init__(self) -> None:
        self._known: set[Any] = set()
        self._kinds: set[type] = set()

    def __call__(self, item: Any) -> Any:
        if type(item) is not dict:
            if type(item) in self._kinds:
                return item
            if (names := field_names(type(item))) is not None:
                self._kinds.add(type(item))
                self._note(list(names))
                return item
            item = _as_dict(item)
        if not self._known.issuperset(item):
            if not all(isinstance(name, str) for name in item):
                return self({str(name): value for name, value in item.items()})
            self._note(list(item))
        return item

    def _note(self, names: list[str]) -> None:
        self._known.update(names)
        counter(_COLUMNS + json.dumps(names)).add()


def _as_dict(item: Any) -> dict[Any, Any]:
    if isinstance(row := _as_object(item), Mapping):
        return dict(row)
    if not isinstance(item, tuple):
        return {"value": item}
    if len(item) == 2:
        return {"key": item[0], "value": item[1]}
    return {f"_{number}": value for number, value in enumerate(item, 1)}
