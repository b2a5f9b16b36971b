"""Turns a column of CSV text into numbers, booleans, dates or times, in any spelling that has only one meaning.

Whether a field converts, and to what, never depends on the other rows. If rows need different Arrow types, as times
with and without a zone do, the column is refused, and the parser divides its rows.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from fastmr.formats.to_arrow import finished, to_array

if TYPE_CHECKING:
    from fastmr._native.arrays import Packed

_MINUS = [("\N{MINUS SIGN}", "-")]
_BOOLEANS = [("^(?i)(t|y|yes)$", "true"), ("^(?i)(f|n|no)$", "false")]
_YEAR_FIRST = [(r"^(\d{4})[/.](\d\d)[/.](\d\d)", r"\1-\2-\3")]
_MIDNIGHT = [(r"[T ]00:00(:00(\.0+)?)?$", "")]
_ZONES = [(r"(:\d\d(?:\.\d+)?) ?(?:UTC|GMT|[Zz])$", r"\1Z"), (r"(:\d\d(?:\.\d+)?) ([+-]\d)", r"\1\2")]
_SPARE_ZEROS = [(r"(\.\d{6})0+(\D|$)", r"\1\2")]


def is_converted(kind: pa.DataType) -> bool:
    """Whether fields of this type have spellings that pyarrow's CSV reader refuses."""
    types = pa.types
    tests = types.is_integer, types.is_floating, types.is_decimal, types.is_boolean, types.is_date, types.is_timestamp
    return any(test(kind) for test in tests)


class Converter(NamedTuple):
    name: str
    kind: pa.DataType
    nulls: list[str]
    decimal: str
    date_format: str | None

    def convert_packed(self, text: "Packed") -> pa.Array:
        return self.convert(finished(text))

    def convert(self, text: pa.Array) -> pa.Array:
        """The error says what is wrong if the column has one row."""
        import pyarrow.compute as pc

        given, text = text, pc.ascii_trim(text, " \t")
        nulls = to_array(["", *self.nulls])
        absent = pc.or_(pc.is_in(given, nulls), pc.is_in(text, nulls))
        if absent.true_count:
            text = pc.if_else(absent, pa.nulls(len(text), text.type), text)
        with suppress(ValueError, OverflowError):
            if self.date_format:
                return self._by_format(text, self.date_format)
            for spelled in self._spellings(text):
                for kind in self._kinds():
                    with suppress(pa.ArrowInvalid):
                        return spelled.cast(kind)
        cure = "Check types=, nulls= and decimal="
        if pa.types.is_temporal(self.kind):
            cure = f"Pass its format, as in date_format={{{self.name!r}: '%d.%m.%Y'}}, check nulls="
        raise ValueError(
            f"in the column {self.name!r}, {given[0].as_py()!r:.100} is not a valid {self.date_format or self.kind}. "
            f"{cure}, or read the column as text"
        )

    def _spellings(self, text: pa.Array) -> Iterator[pa.Array]:
        import pyarrow.compute as pc

        mark = re.escape(self.decimal)
        if pa.types.is_integer(self.kind):
            # Not three zeros: 1.000 is a thousand in much of the world.
            changes = [*_MINUS, (r"^\+(\d)", r"\1"), (rf"^(-?\d+){mark}(0{{1,2}}|0{{4,}})$", r"\1")]
        elif pa.types.is_boolean(self.kind):
            changes = _BOOLEANS
        elif pa.types.is_temporal(self.kind):
            changes = _YEAR_FIRST + (_MIDNIGHT if pa.types.is_date(self.kind) else _ZONES + _SPARE_ZEROS)
        else:
            changes = _MINUS
            if self.decimal != ".":
                text = pc.replace_substring(pc.replace_substring(text, ".", "?"), self.decimal, ".")
        yield text
        for pattern, replacement in changes:
            text = pc.replace_substring_regex(text, pattern, replacement)
        yield text

    def _kinds(self) -> list[pa.DataType]:
        """`datetime` also takes times with a zone, which come in UTC."""
        return [self.kind, pa.timestamp("us", "UTC")] if self.kind == pa.timestamp("us") else [self.kind]

    def _by_format(self, text: pa.Array, form: str) -> pa.Array:
        """pyarrow's `strptime` has no %f, and takes the 31st of February for a day in March."""
        distinct = text.dictionary_encode()
        times = to_array(datetime.strptime(field, form) for field in distinct.dictionary.to_pylist())
        if pa.types.is_date(self.kind):
            times = to_array(moment.date() for moment in times.to_pylist())
        zoned = getattr(times.type, "tz", None)
        if getattr(self.kind, "tz", None) and not zoned and len(times):
            raise ValueError("no zone")
        return times.cast(self._kinds()[-1] if zoned else self.kind).take(distinct.indices)
