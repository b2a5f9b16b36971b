"""A dataset as a notebook shows it: its steps, and its first items."""

from collections.abc import Callable
from html import escape
from typing import Any

from fastmr.errors import Error

_CELL_LENGTH = 200


def as_html(steps: str, first_items: Callable[[], list[Any]] | None) -> str:
    """Without `first_items`, they would take a pass over the whole input."""
    heading = f"<b>fastmr.Dataset</b><pre>{escape(steps)}</pre>"
    if first_items is None:
        return f"{heading}<p>Its first items need a pass over all of the input. To see them, call take(10).</p>"
    try:
        items = first_items()
    except Error as error:
        return f"{heading}<pre>{escape(str(error))}</pre>"
    rows = [item._asdict() if hasattr(item, "_asdict") else item for item in items]
    if not all(isinstance(row, dict) for row in rows):
        rows = [{"item": item} for item in items]
    names = list(dict.fromkeys(name for row in rows for name in row))
    head = "".join(f"<th>{escape(str(name))}</th>" for name in names)
    body = "".join(f"<tr>{''.join(_cell(row, name) for name in names)}</tr>" for row in rows)
    return f"{heading}<table><tr>{head}</tr>{body}</table>" if rows else f"{heading}<p>It is empty.</p>"


def _cell(row: dict[Any, Any], name: Any) -> str:
    return f"<td>{escape(repr(row[name])[:_CELL_LENGTH]) if name in row else ''}</td>"
