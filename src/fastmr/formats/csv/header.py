"""Reads a CSV file's column names, and refuses a first row that is plainly not what the options say it is."""

from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from fastmr.errors import InputError
from fastmr.formats.columns import repeated
from fastmr.formats.csv.rows import Block, Dialect

_USUAL_DELIMITERS = ",;\t|"
_TOP_ROWS = 20


class Layout(NamedTuple):
    """What the user said of the top of each file."""

    header: bool
    names: list[str] | None
    skip_rows: int
    delimiter_given: bool
    strip_given: bool


class Header(NamedTuple):
    names: list[str]
    end: int
    """Rows that start before this offset are not data."""
    padding: int = 0
    """Empty fields after the last name, which every row has too."""
    text: bytes | None = None
    """The row that gave the names, if a data row could hardly be the same."""


class _Row(NamedTuple):
    number: int
    block: Block


def is_blank(row: bytes, dialect: Dialect) -> bool:
    """Spreadsheets save an empty row as a row of delimiters."""
    return not row.strip(b" \t" + dialect.delimiter.encode())


def read_header(blocks: Iterable[Block], layout: Layout, dialect: Dialect, encoding: str, path: str) -> Header | None:
    """None if the file has no rows."""
    rows = _filled_rows(blocks, layout.skip_rows, dialect)
    if (top := next(rows, None)) is None:
        return None
    first = top.block
    raw_fields = _fields(first, dialect)
    sample = [top, *islice(rows, _TOP_ROWS)] if len(raw_fields) == 1 or not layout.header else [top]
    if not layout.delimiter_given:
        _check_delimiter(sample, dialect, path)
    if not layout.header:
        return Header(layout.names or [str(index) for index in range(len(raw_fields))], first.offset)
    end = first.offset + len(first.data)
    if first.ends_inside or len(first.misquoted):
        raise InputError(
            f"{path}: the header has a stray or unclosed quote, or the delimiter is not {dialect.delimiter!r}. "
            "Correct it, or pass delimiter= or quote=None."
        )
    if layout.names:
        return Header(layout.names, end)
    if b"\0" in first.data:
        raise InputError(f"{path}: the header holds NUL bytes. If the file is UTF-16, pass encoding='utf-16-le'.")
    try:
        fields = [field.decode(encoding) for field in raw_fields]
    except UnicodeError:
        raise InputError(
            f"{path}: the header is not {encoding}. Pass the file's encoding, such as encoding='cp1252'."
        ) from None
    names = [field.strip() for field in fields]
    while len(names) > 1 and not names[-1]:
        names.pop()
    names[0] = names[0] or "0"  # As pandas writes its index.
    if len(names) == 1 or not all(names):
        _refuse_title(names, [*sample, *islice(rows, _TOP_ROWS)], dialect, path)
    if twice := repeated(names):
        raise InputError(
            f"{path}: the header names the column {twice[0]!r} more than once. Pass names=[...] to name the "
            "columns yourself, and header=False too if the file has no header."
        )
    if len(names) > 1 and not layout.strip_given and all(field.startswith(" ") for field in fields[1 : len(names)]):
        raise InputError(
            f"{path} has a space after each delimiter. Pass strip=True to drop the spaces around fields, "
            "or strip=False to keep them."
        )
    return Header(names, end, len(fields) - len(names), first.data if len(names) > 1 else None)


def _refuse_title(names: list[str], top: list[_Row], dialect: Dialect, path: str) -> None:
    widths = [sum(map(bool, _fields(row.block, dialect))) for row in top]
    if max(widths) > 1 or len(names) > 1:
        above = max(top[widths.index(max(widths))].number - 1, top[0].number)
        raise InputError(
            f"{path}: row {top[0].number}, which starts {names[0][:80]!r}, does not name every column. If it is a "
            f"title, pass skip_rows={above} to start below it. If it is the header, pass names=[...]."
        )


def _filled_rows(blocks: Iterable[Block], skip_rows: int, dialect: Dialect) -> Iterator[_Row]:
    number = 0
    for block in blocks:
        for start, end in zip(*block.rows(), strict=True):
            number += 1
            if number > skip_rows and not is_blank(data := block.data[start:end], dialect):
                yield _Row(number, Block(block.offset + int(start), data, dialect))


def _fields(row: Block, dialect: Dialect) -> list[bytes]:
    cuts = [-1, *row.unquoted(ord(dialect.delimiter)), len(row.data)]
    fields = [row.data[start + 1 : end] for start, end in pairwise(cuts)]
    quote = (dialect.quote or "\n").encode()
    return [field[1:-1].replace(quote * 2, quote) if field.startswith(quote) else field for field in fields]


def _check_delimiter(rows: list[_Row], dialect: Dialect, path: str) -> None:
    """Refuse if the first row has more of another usual delimiter, or if most of several rows have one."""
    own = len(rows[0].block.unquoted(ord(dialect.delimiter)))
    for other in _USUAL_DELIMITERS.replace(dialect.delimiter, ""):
        counts = [len(row.block.unquoted(ord(other))) for row in rows]
        if counts[0] > own or (other in ";\t" and sum(map(bool, counts)) > max(len(rows) // 2, 1)):
            raise InputError(
                f"{path} seems to be separated by {other!r}, not {dialect.delimiter!r}. Pass delimiter={other!r}, "
                f"or delimiter={dialect.delimiter!r} to insist."
            )
