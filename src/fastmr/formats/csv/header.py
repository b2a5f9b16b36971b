"""Reads a CSV file's column names and dialect, and refuses a top that could be read in more than one way."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import NamedTuple

from fastmr.errors import InputError
from fastmr.formats.columns import repeated
from fastmr.formats.csv.rows import Block, Dialect

_USUAL_DELIMITERS = ",;\t|"
_TOP_ROWS = 20
_SEP_LINE = re.compile(rb'"?sep=([\t !#-~])"?[,;\t]*(?:[\r\n]|$)', re.IGNORECASE)
"""Tells Excel the delimiter."""


class Layout(NamedTuple):
    """What the user said of the top of each file."""

    header: bool
    names: list[str] | None
    skip_rows: int
    delimiter_given: bool
    strip_given: bool


class Header(NamedTuple):
    dialect: Dialect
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


def read_header(
    blocks_in: Callable[[Dialect], Iterator[Block]], layout: Layout, dialect: Dialect, encoding: str, path: str
) -> Header | None:
    """None if the file has no rows. `blocks_in` reads the file from its start."""
    blocks = blocks_in(dialect)
    opening = list(islice(blocks, 1))
    if opening and (sep := _SEP_LINE.match(opening[0].data)):
        stated = dialect if layout.delimiter_given else dialect._replace(delimiter=sep[1].decode())
        layout = layout._replace(skip_rows=max(layout.skip_rows, 1), delimiter_given=True)
        if stated != dialect:
            return read_header(blocks_in, layout, stated, encoding, path)
    rows = _filled_rows(chain(opening, blocks), layout.skip_rows, dialect)
    if (top := next(rows, None)) is None:
        return None
    first = top.block
    raw_fields = _fields(first, dialect)
    sample = [top, *islice(rows, _TOP_ROWS)] if len(raw_fields) == 1 or not layout.header else [top]
    if not layout.delimiter_given and (other := _other_delimiter(sample, layout, dialect, path)):
        dialect = dialect._replace(delimiter=other)
        return read_header(blocks_in, layout._replace(delimiter_given=True), dialect, encoding, path)
    if not layout.header:
        return Header(dialect, layout.names or [str(index) for index in range(len(raw_fields))], first.offset)
    later = [field for field in raw_fields[1:] if field.strip()]
    if later and not (layout.strip_given or layout.names) and all(field.startswith(b" ") for field in later):
        return read_header(blocks_in, layout._replace(strip_given=True), dialect._replace(strip=True), encoding, path)
    end = first.offset + len(first.data)
    if first.ends_inside or first.misquoted:
        raise InputError(
            f"{path}: the header has a stray or unclosed quote, or the delimiter is not {dialect.delimiter!r}. "
            "Correct it, or pass delimiter=, escape= or quote=None."
        )
    if layout.names:
        return Header(dialect, layout.names, end)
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
    return Header(dialect, names, end, len(fields) - len(names), first.data if len(names) > 1 else None)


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
                yield _Row(number, Block(block.offset + start, data, dialect))


def _fields(row: Block, dialect: Dialect) -> list[bytes]:
    cuts = [-1, *row.unquoted(ord(dialect.delimiter)), len(row.data)]
    fields = [dialect.standard(row.data[start + 1 : end]) for start, end in pairwise(cuts)]
    quote = (dialect.quote or "\n").encode()
    return [field[1:-1].replace(quote * 2, quote) if field.startswith(quote) else field for field in fields]


def _other_delimiter(rows: list[_Row], layout: Layout, dialect: Dialect, path: str) -> str | None:
    """The one usual delimiter that the header holds, if it is not the dialect's.

    Refuses if the first row has several and more of another, or if most of several rows have another.
    """
    quote = re.escape(dialect.quote or "\n").encode()
    bare = [re.sub(b"%s[^%s]*%s" % (quote, quote, quote), b"", row.block.data) for row in rows]
    counts = {mark: [text.count(mark.encode()) for text in bare] for mark in _USUAL_DELIMITERS if mark != dialect.quote}
    held = [mark for mark in counts if counts[mark][0]]
    if len(held) == 1 and held != [dialect.delimiter] and (layout.header or all(counts[held[0]])):
        return held[0]
    own = counts.pop(dialect.delimiter, [0])[0]
    for other, found in counts.items():
        if found[0] > own or (other in ";\t" and sum(map(bool, found)) > max(len(rows) // 2, 1)):
            raise InputError(
                f"{path} seems to be separated by {other!r}, not {dialect.delimiter!r}. Pass delimiter={other!r}, "
                f"or delimiter={dialect.delimiter!r} to insist."
            )
    return None
