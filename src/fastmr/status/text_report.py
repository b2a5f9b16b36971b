"""Lays out a `View` for a terminal, with users' text made safe for one."""

from collections.abc import Iterator
from textwrap import fill, indent

from fastmr.status.view import Cell, Section, View
from fastmr.status.wording import clip, one_line, printable


def story(view: View, *, full: bool = False) -> str:
    rounds, *others = view.sections
    rounds.notes = ["--round N opens another."] * (len(view.rounds) < len(rounds.rows))
    told = [] if full else [view.error or ""]
    top = [_block("Error", view.error or ""), _block("Warnings", "\n".join(map(_wrapped, view.warnings)))]
    parts = [view.outcome, *top, _section(rounds, full, told)] if view.outcome else []
    for round in view.rounds.values():
        parts.append("\n".join([*map(one_line, round.lines), *map(_wrapped, round.warnings)]))
        parts += [*([] if view.outcome else top), *(_section(section, full, told) for section in round.sections)]
    return printable("\n\n".join(filter(None, [*parts, *(_section(section, full, told) for section in others)])))


def _block(title: str, body: str) -> str:
    return body and f"{title}\n{indent(body, '  ')}"


def _wrapped(text: str) -> str:
    return fill(one_line(text), 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)


def _section(section: Section, full: bool, told: list[str]) -> str:
    """`told` has the errors that need not be repeated."""
    total = len(section.rows or section.entries)
    shown = [index for index in range(total) if full or index < section.first or index == section.marked]
    lines = [*_table(section, shown)] if section.rows else []
    for entry in (section.entries[index] for index in shown if section.entries):
        lines.append(one_line(entry.title))
        for name, text in entry.texts.items():
            if full or name != "error" or not any(text in earlier for earlier in told):
                lines.append(indent(clip(text.rstrip("\n"), len(text) if full else 2000), f"  {name}: "))
        told.append(entry.texts.get("error", ""))
    lines += [f"... and {total - len(shown):,} more; --full shows all"] * (len(shown) < total)
    return _block(section.title, "\n".join([*lines, *map(_wrapped, section.notes)]))


def _text(cell: str | Cell) -> str:
    if isinstance(cell, str) or cell.bar is None:
        return one_line(cell if isinstance(cell, str) else cell.text)
    return f"{cell.text} {'#' * round(cell.bar * 10):.<10}"


def _table(section: Section, shown: list[int]) -> Iterator[str]:
    columns = section.columns.split("|")
    titles = [column.lstrip(">") for column in columns]
    rows = [titles] * any(titles) + [[*map(_text, section.rows[index])] for index in shown]
    widths = [min(60, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, columns, widths, strict=True)
        yield "  ".join(f"{text:{'>' if '>' in column else '<'}{width}}" for text, column, width in cells).rstrip()
