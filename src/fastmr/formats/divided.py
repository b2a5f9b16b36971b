"""An output whose parts are divided by `partition_by` or `part_size`. A run without them never has one.

It stands in the place of the user's format, so the run's fingerprint covers these options.
"""

from collections.abc import Sequence
from typing import Any

from fastmr.errors import UsageError
from fastmr.formats.base import Input, Output
from fastmr.formats.resolve import input_for


class Divided(Output):
    """`replaces_partitions`: the run leaves the partitions that it does not write. It may not be resumed otherwise."""

    def __init__(
        self, output: Output, partition_by: tuple[str, ...], part_size: int | None, replaces_partitions: bool
    ) -> None:
        self.output, self.suffix = output, output.suffix
        self.partition_by, self.part_size, self.replaces_partitions = partition_by, part_size, replaces_partitions
        if replaces_partitions and not partition_by:
            raise UsageError('overwrite="partitions" (--overwrite-partitions) needs partition_by (--partition-by).')
        self._in_files()

    def _in_files(self) -> Output:
        return self.output._partitioned(self.partition_by).output if self.partition_by else self.output

    def _reconcile(self, destination: Any, parts: Sequence[str]) -> None:
        self._in_files()._reconcile(destination, parts)

    def _reader(self, files: Sequence[str], filesystem: Any) -> Input:
        reader = input_for(self._in_files(), files, filesystem)
        if self.partition_by:
            reader._partitions = self.partition_by  # type: ignore[attr-defined]
        return reader

    def check_counts(self, counters: dict[str, int]) -> None:
        """Some rows may well lack a partition's field, but not all."""
        for name in self.partition_by:
            if counters.get(lacking_counter(name)) == counters.get("output.records", 0):
                raise UsageError(f"No row has the field {name!r} that partition_by names. Correct the name.")


def lacking_counter(name: str) -> str:
    return f"output.records_without.{name}"
