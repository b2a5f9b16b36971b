"""HTML for notebooks: a bar per phase while a round runs, and the summary of a `Result`.

It is static markup with no script and no widget, so it shows in any front end and survives in a saved notebook.
All text is escaped here.
"""

from html import escape
from typing import Any

import msgspec

from fastmr.status.report import Report
from fastmr.status.text_report import headline, remarks, time_shares
from fastmr.status.wording import duration

_CELL = '<td style="text-align:left;padding:2px 12px 2px 0">{}</td>'


def _table(rows: list[list[str]]) -> str:
    """A table of cells that are already HTML."""
    return "<table>" + "".join(f"<tr>{''.join(map(_CELL.format, row))}</tr>" for row in rows) + "</table>"


def _bar(fraction: float) -> str:
    return f'<progress value="{fraction:.3f}" style="width:16em"></progress> {fraction:.0%}'


def progress_html(lines: list[str], rows: list[tuple[str, float, str]], more: str = "") -> str:
    """A title and notes, over rows of a label, a bar and a remark. `more` is HTML."""
    title, *notes = map(escape, lines)
    bars = _table([[escape(label), _bar(fraction), escape(remark)] for label, fraction, remark in rows])
    paragraphs = "".join(f"<p>{text}</p>" for text in [f"<b>{title}</b>", *notes])
    return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs}{bars}{more}</div>'


def summary_html(content: dict[str, Any]) -> str:
    """What a notebook shows for the `Result` that has this report."""
    report = msgspec.convert(content, Report)
    shares = [(activity, share, duration(seconds)) for activity, seconds, share in time_shares(report) if share >= 0.01]
    counters = _table([[escape(name), f"{value:,}"] for name, value in report.counters.items()])
    lines = [headline(report), *remarks(report), *report.warnings, *(advice.text for advice in report.advice[:1])]
    return progress_html(lines, shares, f"<details><summary>Counters</summary>{counters}</details>")
