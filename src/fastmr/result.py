"""What a finished run gives back."""

from typing import Any

from fastmr.formats.base import Input


class Result:
    """A finished run. It can be the input of another.

    `counters` maps each counter's name to its total, `files` lists the parts in order, and `report` is what
    `_report.json` holds.
    """

    def __init__(
        self,
        counters: dict[str, int],
        files: list[str],
        report: dict[str, Any],
        _format: Any = "pairs",
        _filesystem: Any = None,
    ) -> None:
        self.counters = counters
        self.files = files
        self.report = report
        self._format = _format
        self._filesystem = _filesystem

    def __repr__(self) -> str:
        from fastmr.status.wording import count

        records, parts = count(self.counters.get("output.records", 0), "record"), count(self._part_count(), "part")
        return f"<fastmr.Result: {records} in {parts}>"

    def _repr_html_(self) -> str:
        from fastmr.status.notebook import summary_html

        return summary_html(self.report)

    def _part_count(self) -> int:
        return len(self.files)

    def _input(self) -> Input:
        from fastmr.formats.resolve import input_for

        return input_for(self._format, self.files, self._filesystem)
