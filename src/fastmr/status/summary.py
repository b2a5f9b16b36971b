"""A round in a few lines and bars. The terminal and notebooks show these alone, and `view` builds on them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from fastmr.status.report import Phase, Report, Round, RoundDetail
from fastmr.status.wording import ACTIVITIES, count, duration, one_line, size

_VERBS = {"running": "is running, for", "succeeded": "finished in", "failed": "failed after"}


class Bar(NamedTuple):
    label: str
    fraction: float
    remark: str


def _lasted(state: str, seconds: float) -> str:
    return f"{_VERBS.get(state, 'was interrupted after')} {duration(seconds)}"


def outcome(report: Report) -> str:
    """Of a run that is more than its one round."""
    last = report.rounds[-1]
    if last.number <= 1 and last.state == report.state and not last.resumed:
        return ""
    where = "after" if last.state == "succeeded" else "in"
    rounds = f"with {count(last.number, 'round')}" if report.state == "succeeded" else f"{where} round {last.number}"
    resumed = sum(round.resumed for round in report.rounds)
    note = f" It was resumed, and took {count(resumed, 'round')} from the earlier run." if resumed else ""
    return f"The run {_lasted(report.state, report.seconds)}, {rounds}.{note}"


def headline(round: Round, counters: dict[str, int], *, numbered: bool) -> str:
    subject = f"Round {round.number}, {round.name}," if numbered else round.name
    pace = f" ({size(round.input_bytes / round.seconds)}/s)" if round.seconds and round.input_bytes >= 1e6 else ""
    wrote = f"wrote {count(counters.get('output.records', 0), 'record')} ({size(round.output_bytes)})"
    return f"{subject} {_lasted(round.state, round.seconds)}: read {size(round.input_bytes)}{pace}, {wrote}"


def remarks(phases: list[Phase], resumed: int = 0) -> list[str]:
    """What was out of the ordinary."""
    events = {
        "{} failed": (sum(phase.failed for phase in phases), "attempt"),
        "{} lost and done again": (sum(phase.redone for phase in phases), "finished task"),
        "{} taken from the earlier run": (sum(phase.resumed for phase in phases), "task"),
        "{} finished by the earlier run": (resumed, "round"),
    }
    happened = [phrase.format(count(*what)) for phrase, what in events.items() if what[0]]
    return [f"{'; '.join(happened)}."] if happened else []


def summary(report: Report) -> list[str]:
    """How the latest round went, and the run if it has gone wrong."""
    *earlier, last = report.rounds
    resumed = len(earlier) if earlier and earlier[-1].resumed else 0
    lines = [headline(last, report.counters, numbered=last.number > 1), *remarks([*report.phases.values()], resumed)]
    return lines if last.state == report.state else [*lines, outcome(report)]


def left(seconds: float) -> str:
    return duration(seconds) if seconds >= 1 else "under 1 s"


def phase_bar(kind: str, phase: Phase, round: Round, counters: dict[str, int]) -> Bar:
    took = 0.0 if phase.start is None else (phase.end or round.start + round.seconds) - phase.start
    nbytes = counters.get(f"{kind}.input_bytes") if took > 0 and not phase.resumed else 0
    facts = [
        f"{phase.done:,}/{phase.total:,} tasks",
        nbytes and f"{size(nbytes / took)}/s",
        phase.end and f"took {duration(took)}",
        round.state == "running" and phase.seconds_left and f"{left(phase.seconds_left)} left",
        phase.failed and f"{phase.failed:,} failed",
    ]
    return Bar(kind, phase.fraction, ", ".join(str(fact) for fact in facts if fact))


def bars(report: Report) -> list[Bar]:
    last = report.rounds[-1]
    prefix = f"round {last.number} " * (last.number > 1)
    phases = (phase_bar(kind, phase, last, report.counters) for kind, phase in report.phases.items())
    sending = [
        Bar(f"environment to {one_line(host)}", sent / total, f"{size(sent)} of {size(total)}")
        for host, (sent, total) in report.sending.items()
    ]
    return sending + [bar._replace(label=prefix + bar.label) for bar in phases]


def time_spent(detail: RoundDetail) -> Counter[str]:
    return sum((Counter(phase.time) for phase in detail.phases.values()), Counter())


def time_shares(time: Mapping[str, float]) -> list[Bar]:
    total = sum(time.values())
    return [
        Bar(label, time[name] / total, duration(time[name])) for name, label in ACTIVITIES.items() if time.get(name)
    ]
