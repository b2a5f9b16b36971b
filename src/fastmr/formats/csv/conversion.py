"""What both parsers of CSV are told about the fields, and what they give."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from fastmr.formats.columns import respelled

if TYPE_CHECKING:
    import pyarrow as pa

    from fastmr._native.arrays import Packed

Parsed = tuple[Sequence[int], dict[str, "Packed | pa.Array"]]
"""Offsets, and the columns of the rows that stand at them."""


class Conversion(NamedTuple):
    """What the user said of the fields."""

    columns: list[str] | None
    types: Mapping[str, Any]
    """Each is str, int or float, or any other pyarrow type."""
    nulls: list[str]
    decimal: str
    ragged: bool
    strip: bool

    def spelled(self, names: list[str]) -> list[str]:
        """A file's names, in the letter case that the user gave them."""
        return respelled(respelled(names, self.types), self.columns or ())
