"""A report in words: the line that ends a round, and the whole story that `fastmr report` prints.

Only `story` makes its text safe for a terminal; the parts return users' text as it is.
"""

from collections.abc import Iterable, Iterator, Sequence
from textwrap import fill, indent

from fastmr.status.report import AttemptEntry, Report
from fastmr.status.wording import ACTIVITIES, clip, count, duration, one_line, printable, size

MOST_ROWS = 12
"""Of a list that only a full story shows whole."""
_VERBS = {"running": "is running, for", "succeeded": "finished in", "failed": "failed after"}


def headline(report: Report) -> str:
    """How the latest round went."""
    last = report.rounds[-1]
    subject, took = report.name, duration(last.seconds)
    if last.number > 1:
        subject, took = f"Round {last.number}, {subject},", f"{took} ({duration(report.seconds)} in all)"
    pace = f" ({size(last.input_bytes / last.seconds)}/s)" if last.seconds and last.input_bytes >= 1e6 else ""
    return (
        f"{subject} {_VERBS.get(report.state, 'was interrupted after')} {took}: "
        f"read {size(last.input_bytes)}{pace}, wrote {count(report.counters.get('output.records', 0), 'record')} "
        f"({size(last.output_bytes)})"
    )


def remarks(report: Report) -> Iterator[str]:
    """What was out of the ordinary in the latest round."""
    phases = report.phases.values()
    events = {
        "{} failed": (sum(phase.failed for phase in phases), "attempt"),
        "{} lost and done again": (sum(phase.redone for phase in phases), "finished task"),
        "{} taken from the earlier run": (sum(phase.resumed for phase in phases), "task"),
    }
    if happened := [phrase.format(count(*what)) for phrase, what in events.items() if what[0]]:
        yield f"{'; '.join(happened)}."


def time_shares(report: Report) -> list[tuple[str, float, float]]:
    """Each activity with its slot seconds and its share of them all."""
    total = sum(report.time.values()) or 1.0
    spent = {label: report.time.get(activity, 0.0) for activity, label in ACTIVITIES.items()}
    return [(label, seconds, seconds / total) for label, seconds in spent.items()]


def story(report: Report, *, full: bool = False) -> str:
    """Everything in the report that fits a terminal. `full` shortens no list and no log."""
    most = None if full else MOST_ROWS
    sections = {
        "Error": [report.error] if report.error else [],
        "Warnings": map(_wrapped, report.warnings),
        "Tasks": _tasks(report),
        "Rounds": _rounds(report, most),
        "Where the time went (all slots together)": _time(report),
        "Worth changing": (_wrapped(advice.text) for advice in report.advice),
        "Balance": _balance(report),
        "Hosts": _hosts(report, most),
        "Counters": _table([[name, f"{value:,}"] for name, value in sorted(report.counters.items())], "<>"),
        "Skipped records": _skipped(report, most),
        "Attempts that went wrong or printed": _attempts(report, most),
    }
    parts = ["\n".join([one_line(headline(report)), *remarks(report)])]
    for title, lines in sections.items():
        if body := "\n".join(lines):
            parts.append(f"{title}\n{indent(body, '  ')}")
    return printable("\n\n".join(parts))


def _wrapped(text: str) -> str:
    return fill(one_line(text), 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)


def _table(rows: Iterable[Sequence[object]], alignments: str) -> Iterator[str]:
    cells = [[one_line(f"{cell:,}" if isinstance(cell, int) else str(cell)) for cell in row] for row in rows]
    widths = [min(60, max(map(len, column))) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(f"{c:{side}{width}}" for c, side, width in zip(row, alignments, widths, strict=True)).rstrip()


def _more(total: int, most: int | None, noun: str) -> list[str]:
    return [f"... and {count(total - most, f'more {noun}')}; --full shows all"] if most and total > most else []


def _tasks(report: Report) -> Iterator[str]:
    rows: list[list[object]] = [["phase", "tasks", "done", "failed", "backups", "took", "mean task", "slowest task"]]
    for kind, phase in report.phases.items():
        times = phase.task_seconds
        took = "-" if phase.start is None or phase.end is None else duration(phase.end - phase.start)
        slowest = f"{duration(times.largest)} ({kind} {times.largest_task})" if times.largest else "-"
        mean = duration(times.mean) if times.largest else "-"
        rows.append([kind, phase.total, phase.done, phase.failed, phase.backups, took, mean, slowest])
    return _table(rows, "<>>>>>><")


def _rounds(report: Report, most: int | None) -> Iterator[str]:
    if len(report.rounds) > 1:
        rows: list[list[object]] = [["round", "name", "took", "tasks", "input", "shuffle", "output"]]
        for one in report.rounds[:most]:
            sizes = map(size, (one.input_bytes, one.shuffle_bytes, one.output_bytes))
            rows.append([one.number, one.name, duration(one.seconds), sum(t.done for t in one.tasks.values()), *sizes])
        yield from _table(rows, "><>>>>>")
        yield from _more(len(report.rounds), most, "round")


def _time(report: Report) -> Iterator[str]:
    rows = [
        [activity, duration(seconds), f"{share:.0%}", "#" * round(share * 40)]
        for activity, seconds, share in time_shares(report)
        if seconds or activity != ACTIVITIES["wasted"]
    ]
    return _table(rows, "<>><")


def _balance(report: Report) -> Iterator[str]:
    if report.c3.serial_seconds:
        path = report.c3
        yield _wrapped(
            f"One after another the tasks take {duration(path.serial_seconds)}; the slowest map and the slowest reduce "
            f"take {duration(path.slowest_map_seconds + path.slowest_reduce_seconds)}. That allows a speed-up of at "
            f"most {path.speedup_limit:,.1f}, however many slots there are."
        )
    if (skew := report.skew) is None:
        return
    sizes = skew.partition_bytes
    yield _wrapped(
        f"The largest partition ({sizes.largest_task}) has {size(sizes.largest)}: {skew.largest_share:.0%} of the "
        f"reduce input, and {skew.ratio:.1f} times the mean."
    )
    if keys := [[key.key, size(key.size), f"{key.share:.1%}"] for key in skew.heavy_keys[:5] if key.share >= 0.001]:
        yield "- The heaviest keys:"
        yield from (f"    {line}" for line in _table(keys, "<>>"))


def _hosts(report: Report, most: int | None) -> Iterator[str]:
    hosts = sorted(report.hosts, key=lambda host: host.lost is None)[:most]
    if hosts:
        rows = [[host.name, host.slots, size(host.memory), host.done, host.failed] for host in hosts]
        yield from _table([["host", "slots", "memory", "done", "failed"], *rows], "<>>>>")
        yield from _more(len(report.hosts), most, "host")
    for host in hosts:
        if host.lost is not None:
            running = f" It was running {', '.join(host.interrupted)}." if host.interrupted else ""
            held = f" It held the output of {count(host.redone, 'finished task')}." if host.redone else ""
            yield _wrapped(f"{host.name} was lost at {duration(host.lost)}: {host.reason.rstrip('.')}.{running}{held}")


def _skipped(report: Report, most: int | None) -> Iterator[str]:
    shown = report.skipped[:most]
    for record in shown:
        place = record.phase if record.file is None else record.file
        offset = "" if record.offset is None else f", offset {record.offset}"
        yield one_line(f"{place}{offset}: {record.error}")
        yield f"  {one_line(record.content[:200])}"
    if (total := sum(one.skipped for one in report.rounds)) > len(shown):
        yield f"... and {total - len(shown):,} more, listed in _skipped.jsonl"


def _attempts(report: Report, most: int | None) -> Iterator[str]:
    attempts = sorted(report.attempts, key=lambda attempt: attempt.outcome not in ("failed", "lost"))
    told = {report.error or ""}
    for attempt in attempts[:most]:
        yield one_line(_title(attempt, with_round=len(report.rounds) > 1))
        texts = {"": attempt.error, "stdout: ": attempt.stdout, "stderr: ": attempt.stderr}
        if most and any(attempt.error in earlier for earlier in told):
            del texts[""]
        told.add(attempt.error)
        for label, text in texts.items():
            if text:
                yield indent(clip(text.rstrip("\n"), 2000 if most else len(text)), f"  {label}")
    yield from _more(len(attempts), most, "attempt")
    if report.attempts_omitted:
        yield f"The report has no room for {count(report.attempts_omitted, 'more attempt')}."


def _title(attempt: AttemptEntry, *, with_round: bool) -> str:
    prefix = f"round {attempt.round}, " if with_round else ""
    role = "" if attempt.role == "first" else f" ({attempt.role})"
    return f"{prefix}{attempt.label}{role} on {attempt.host}: {attempt.outcome} after {duration(attempt.seconds)}"
