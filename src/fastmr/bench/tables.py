"""Trials as text for a terminal."""

from collections.abc import Sequence
from textwrap import fill

from fastmr.bench.paper import Experiments
from fastmr.bench.trials import Trial
from fastmr.status.wording import count

PAPER_GREP, PAPER_SORT, PAPER_NO_BACKUPS, PAPER_KILLED = 150, 891, 1283, 933
"""Seconds, for 1 TB on about 1,800 machines of 2004."""


def phases(trial: Trial, size: int) -> str:
    """One trial: its verdict, then when each phase ran and how fast."""
    proof = "the input's, in order" if trial.reducers else "as an independent search finds"
    rows = [["phase", "from (s)", "seconds", "MB/s"]]
    for stage in trial.stages:
        seconds = stage.end - stage.start
        rows.append([stage.name, f"{stage.start:.2f}", f"{seconds:.2f}", _rate(stage.size, seconds)])
    rows.append(["total", "", f"{trial.seconds:.2f}", _rate(size, trial.seconds)])
    return (
        f"{trial.name}: M = {trial.maps:,}, R = {trial.reducers:,}, {count(sum(trial.slots), 'worker')}\n"
        f"{_aligned(rows)}\n"
        f"  valid: {count(trial.output_records, 'record')} with checksum {trial.checksum}, {proof}"
    )


def beside_the_paper(found: Experiments, size: int) -> str:
    """The experiments' times beside the paper's, and how they were run."""
    rows = [["experiment", "seconds", "MB/s", "change", "backups", "paper (s)", "change"]]
    for trial, published in [
        (found.grep, PAPER_GREP),
        (found.healthy, None),
        (found.normal, PAPER_SORT),
        (found.no_backups, PAPER_NO_BACKUPS),
        (found.killed, PAPER_KILLED),
    ]:
        changes = ["", ""]
        if published in (PAPER_NO_BACKUPS, PAPER_KILLED):
            changes = [f"{trial.seconds / found.normal.seconds - 1:+.0%}", f"{published / PAPER_SORT - 1:+.0%}"]
        ours = [f"{trial.seconds:.2f}", _rate(size, trial.seconds), changes[0], str(trial.backups)]
        rows.append([trial.name, *ours, f"{published:,}" if published else "", changes[1]])
    saving = (
        f"Backup tasks saved {1 - found.normal.seconds / found.no_backups.seconds:.0%} of the time "
        f"(the paper: {1 - PAPER_SORT / PAPER_NO_BACKUPS:.0%}, for 1 TB on about 1,800 machines)."
    )
    return "\n".join([_aligned(rows), "", *(fill(sentence, 100) for sentence in [saving, *found.method])])


def _rate(size: int, seconds: float) -> str:
    return f"{size / seconds / 1e6:,.0f}" if size and seconds else ""


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = (["", name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in rows)
    return "\n".join("  ".join(line).rstrip() for line in lines)
