"""All that is said of a report, as sections of finished text. The page and `fastmr report` only lay them out.

Users' text is left as it is: whoever shows a view makes that safe.
"""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fastmr.status import summary
from fastmr.status.report import AttemptEntry, Lane, Phase, Rates, Report, Round, RoundDetail, Spread
from fastmr.status.wording import count, duration, size

_ENGINE = ("map.", "shuffle.", "spill.", "reduce.", "output.", "skipped.")


class Cell(Struct, omit_defaults=True):
    text: str
    look: str = ""
    bar: float | None = None
    opens: int = 0
    """The number of a round."""


class Entry(Struct):
    """A line that opens to show longer texts. If those are abridged, `attempt` is the id that has them whole."""

    id: str
    title: str
    texts: dict[str, str]
    look: str = ""
    attempt: int = 0


Row = Sequence[str | Cell]


class Section(Struct, omit_defaults=True):
    id: str
    title: str
    columns: str = ""
    """Separated by `|`. A `>` marks those that hold figures."""
    rows: Sequence[Row] = ()
    notes: Sequence[str] = ()
    entries: Sequence[Entry] = ()
    first: int = 12
    marked: int = -1
    """The first so many rows or entries, and this one, are shown unasked."""


class RoundView(Struct):
    lines: list[str]
    warnings: list[str] = []
    sections: list[Section] = []
    window: tuple[float, float] | None = None
    partitions: tuple[Spread, int] | None = None


class View(Struct, kw_only=True):
    name: str
    state: Cell
    progress: str
    outcome: str
    facts: list[str]
    error: str | None
    warnings: list[str]
    sections: list[Section]
    latest: int
    rounds: dict[int, RoundView]
    started: float
    seconds: float
    rates: Rates
    timeline: list[Lane]
    losses: list[float]


def view(report: Report, opened: Iterable[Round]) -> View:
    """`opened` are the rounds to describe."""
    losses = [host.lost for host in report.hosts if host.lost is not None]
    slots = [host.slots for host in report.hosts if host.lost is None]
    facts = [f"{count(sum(slots), 'slot')} on {count(len(slots), 'host')}"]
    facts += [f"{count(len(losses), 'host')} lost"] * bool(losses)
    state = "Finished" if report.state == "succeeded" else report.state.title()
    doing = [bar for bar in summary.bars(report) if bar.fraction < 1]
    return View(
        name=report.name,
        state=Cell(state, report.state),
        progress=f"{doing[0].label} {doing[0].fraction:.0%}" if doing and report.state == "running" else state,
        outcome=summary.outcome(report),
        facts=facts + [f"{bar.label}: {bar.remark}" for bar in doing[: len(report.sending)]],
        error=report.error,
        warnings=report.warnings,
        sections=[part(report) for part in (_rounds, _hosts, _running, _skipped, _attempts)],
        latest=report.rounds[-1].number,
        rounds={round.number: round_view(report, round) for round in opened},
        started=report.started,
        seconds=report.seconds,
        rates=report.rates,
        timeline=report.timeline,
        losses=losses,
    )


def round_view(report: Report, round: Round) -> RoundView:
    last = report.rounds[-1]
    if round.detail is None and round.number == last.number:  # The report has them only at its top level.
        detail = RoundDetail(report.input_size, report.phases, report.skew, report.c3)
        round = replace(round, detail=detail, counters=report.counters, advice=round.advice or report.advice)
    lines = [summary.headline(round, round.counters, numbered=last.number > 1)]
    window = (round.start, round.start + round.seconds) if last.number > 1 and not round.resumed else None
    if (found := round.detail) is None:
        return RoundView([lines[0].partition(", wrote ")[0], "The report has no more of this round."])
    lines += summary.remarks([*found.phases.values()]) + ["The earlier run finished it."] * round.resumed
    shares = summary.time_shares(summary.time_spent(found))
    time: list[Row] = [[label, Cell(f"{share:.0%}", "map", share), took] for label, share, took in shares]
    counters = sorted(round.counters.items(), key=lambda item: item[0].startswith(_ENGINE))
    sections = [
        Section("totals", "Totals", "|>|", _totals(round, found)),
        Section("phases", "Tasks", "|>||", [_phase(kind, phase, round) for kind, phase in found.phases.items()]),
        Section("time", "Where the time went (all slots together)", "|>|>", time, [each.text for each in round.advice]),
        _balance(found),
        Section("counters", "Counters", "|>", [[name, f"{value:,}"] for name, value in counters], first=60),
    ]
    partitions = (found.skew.partition_bytes, found.phases["reduce"].total) if found.skew else None
    warnings = [text for text in round.warnings if not {text, f"Round {round.number}: {text}"} & {*report.warnings}]
    return RoundView(lines, warnings, sections, window, partitions)


def _totals(round: Round, detail: RoundDetail) -> list[Row]:
    def records(counter: str) -> str:
        return count(round.counters.get(counter, 0), "record")

    pace = ["Throughput", f"{size(round.input_bytes / (round.seconds or 1))}/s", "of input"]
    if round.state == "running":
        ahead = {kind: phase.seconds_left for kind, phase in detail.phases.items() if phase.done < phase.total}
        known = {kind: seconds for kind, seconds in ahead.items() if seconds is not None}
        rest = f"then {' and '.join(kind for kind in ahead if kind not in known)}, not yet measured"
        pace = ["Time left", summary.left(sum(known.values())), "in this round" if known == ahead else rest]
        pace = pace if known else ["Time left", "unknown", "no pace to go by"]
    return [
        ["Time", duration(round.seconds), count(sum(tasks.done for tasks in round.tasks.values()), "task") + " done"],
        pace,
        ["Input", size(round.input_bytes), records("map.input_records")],
        ["Shuffle", size(round.shuffle_bytes), records("shuffle.records")],
        ["Output", size(round.output_bytes), records("output.records")],
    ]


def _phase(kind: str, phase: Phase, round: Round) -> Row:
    times, states = phase.task_seconds, {"running": phase.running, "waiting": phase.waiting, "backed up": phase.backups}
    more = [f"{number:,} {state}" for state, number in states.items() if number]
    if times.largest and not phase.running:
        more.append(f"mean {duration(times.mean)}, slowest {duration(times.largest)} ({kind} {times.largest_task})")
    bar = summary.phase_bar(kind, phase, round, round.counters)
    return [kind, Cell(f"{bar.fraction:.0%}", kind, bar.fraction), bar.remark, ", ".join(more)]


def _balance(detail: RoundDetail) -> Section:
    notes, skew, path = [], detail.skew, detail.c3
    if skew:
        sizes = skew.partition_bytes
        notes.append(
            f"The largest partition ({sizes.largest_task}) has {size(sizes.largest)}: {skew.largest_share:.0%} of the "
            f"reduce input, and {skew.ratio:.1f} times the mean."
        )
    if path.serial_seconds:
        notes.append(
            f"One after another the tasks take {duration(path.serial_seconds)}; the slowest map and the slowest reduce "
            f"take {duration(path.slowest_map_seconds + path.slowest_reduce_seconds)}. That allows a speed-up of at "
            f"most {path.speedup_limit:,.1f}, however many slots there are."
        )
    rows: list[Row] = []
    for key in detail.hot_keys or [key for key in (skew.heavy_keys[:5] if skew else ()) if key.share >= 0.001]:
        records = f"{key.records:,} ({key.record_share:.0%})" if key.records else ""
        time = duration(key.seconds) if key.seconds else ""
        rows.append([Cell(key.key, "code"), records, f"{size(key.size)} ({key.share:.0%})", time])
    return Section("balance", "Balance", "Heaviest keys|>Records|>Size|>Time", rows, notes)


def _rounds(report: Report) -> Section:
    rounds = report.rounds[::-1] if report.rounds[-1].number > 1 else []
    slowest = max(report.rounds, key=lambda round: round.seconds)
    rows: list[Row] = []
    for round in rounds:
        marks = {"slowest": round is slowest, "skew": round.warnings, "resumed": round.resumed}
        notes = [mark for mark, holds in marks.items() if holds] + [round.state] * (round.state != "succeeded")
        look = "retry" if round is slowest else "map"
        time = Cell(duration(round.seconds), look, round.seconds / (slowest.seconds or 1))
        sizes = map(size, (round.input_bytes, round.shuffle_bytes, round.output_bytes))
        rows.append([Cell(f"{round.number}. {round.name}", opens=round.number), time, ", ".join(notes), *sizes])
    marked = rounds.index(slowest) if rounds else -1
    return Section("rounds", "Rounds", "Round|>Time||>Input|>Shuffle|>Output", rows, first=8, marked=marked)


def _hosts(report: Report) -> Section:
    rows, notes = [], []
    for host in sorted(report.hosts, key=lambda host: (host.lost is None, len(host.name), host.name)):
        figures = (f"{figure:,}" for figure in (host.slots, host.running, host.done, host.failed))
        rows.append([host.name + " (lost)" * (host.lost is not None), size(host.memory), *figures])
        if host.lost is not None:
            running = f" It was running {', '.join(host.interrupted)}." if host.interrupted else ""
            held = f" It held the output of {count(host.redone, 'finished task')}." if host.redone else ""
            notes.append(f"{host.name} was lost at {duration(host.lost)}: {host.reason.rstrip('.')}.{running}{held}")
    return Section("hosts", "Hosts", "Host|>Memory|>Slots|>Running|>Done|>Failed", rows, notes)


def _name(attempt: AttemptEntry) -> str:
    return f"{attempt.kind} {attempt.task}{f' ({attempt.role})' * (attempt.role != 'first')} on {attempt.host}"


def _running(report: Report) -> Section:
    rows: list[Row] = [
        [f"{_name(one)} {one.status}", Cell(f"{one.fraction:.0%}", one.kind, one.fraction), duration(one.seconds)]
        for one in report.running
    ]
    return Section("running", "Running now", "Task|>Progress|>For", rows, first=8)


def _skipped(report: Report) -> Section:
    entries = [
        Entry(f"record-{index}", f"{record.place}: {record.error}", {"record": record.content})
        for index, record in enumerate(report.skipped)
    ]
    more = sum(round.skipped for round in report.rounds) - len(entries)
    return Section("skipped", "Bad records", entries=entries, notes=[f"_skipped.jsonl has {more:,} more."] * (more > 0))


def _attempts(report: Report) -> Section:
    printing = [attempt for attempt in report.running if attempt.stdout or attempt.stderr]
    entries = []
    for one in printing + sorted(report.attempts, key=lambda attempt: attempt.outcome not in ("failed", "lost")):
        prefix = f"round {one.round}, " * (report.rounds[-1].number > 1)
        title = f"{prefix}{_name(one)}: {one.outcome} after {duration(one.seconds)}"
        texts = {name: text for name in ("error", "stdout", "stderr") if (text := getattr(one, name))}
        entries.append(Entry(f"attempt-{one.id}", title, texts, one.outcome, one.id * one.abridged))
    notes = [f"The report has no room for {count(report.attempts_omitted, 'more attempt')}."]
    return Section("attempts", "Logs and tracebacks", entries=entries, notes=notes * bool(report.attempts_omitted))
