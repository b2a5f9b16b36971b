"""HTML for notebooks: a bar per phase while a round runs, and the summary of a `Result`.

It has no script and no widget, so it shows in any front end and in a saved notebook. All text is escaped here.
"""

from html import escape
from typing import Any

import msgspec

from fastmr.status.report import Report
from fastmr.status.summary import Bar, summary, time_shares

_CELL = '<td style="text-align:left;padding:2px 12px 2px 0">{}</td>'
_BAR = '<progress value="{0:.3f}" style="width:16em"></progress> {0:.0%}'


def _table(rows: list[list[str]]) -> str:
    """A table of cells that are already HTML."""
    return "<table>" + "".join(f"<tr>{''.join(map(_CELL.format, row))}</tr>" for row in rows) + "</table>"


def progress_html(lines: list[str], rows: list[Bar], more: str = "") -> str:
    """A title and notes, over rows of a label, a bar and a remark. `more` is HTML."""
    title, *notes = map(escape, lines)
    bars = _table([[escape(label), _BAR.format(share), escape(remark)] for label, share, remark in rows])
    paragraphs = "".join(f"<p>{text}</p>" for text in [f"<b>{title}</b>", *notes])
    return f'<div class="tex2jax_ignore mathjax_ignore">{paragraphs}{bars}{more}</div>'


def summary_html(content: dict[str, Any]) -> str:
    report = msgspec.convert(content, Report)
    shares = [bar for bar in time_shares(report.time) if bar.fraction >= 0.01]
    counters = _table([[escape(name), f"{value:,}"] for name, value in report.counters.items()])
    lines = [*summary(report), *report.warnings, *(advice.text for advice in report.advice[:1])]
    return progress_html(lines, shares, f"<details><summary>Counters</summary>{counters}</details>")
