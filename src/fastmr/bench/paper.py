"""Section 5 of the paper: grep, and the sort run normally, without backup tasks, and with workers killed."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from msgspec import Struct

from fastmr.bench.faults import DeadlyRecords, SlowDiskOutput
from fastmr.bench.local_cluster import local_cluster
from fastmr.bench.trials import Bench, Trial
from fastmr.errors import JobError
from fastmr.status.wording import count, duration, size

LOCAL_WORKERS = 8
KILLED_SHARE = 200 / 1746
MOST_STRAGGLERS = 5


class Experiments(Struct, kw_only=True):
    grep: Trial
    healthy: Trial
    """A sort with no faults, which the paper lacks. It sets how slow the stragglers are."""
    normal: Trial
    no_backups: Trial
    killed: Trial
    method: list[str]
    """What was done, in sentences."""


def run_experiments(bench: Bench, runs: int, announce: Callable[[Trial], None]) -> Experiments:
    """Run each experiment `runs` times, in turn, and keep its median trial."""
    on_cluster = "hosts" in bench.options or "ray" in bench.options

    def run(experiment: Callable[..., Trial], *arguments: Any, **options: Any) -> Trial:
        with ExitStack() as stack:
            if not on_cluster:
                options |= stack.enter_context(
                    local_cluster(bench.options.get("workers", LOCAL_WORKERS), bench.options)
                )
            trial = experiment(*arguments, **options)
        announce(trial)
        return trial

    grep = _median([run(bench.grep) for _ in range(runs)])
    healthy = _median([run(bench.sort, "sort, no faults") for _ in range(runs)])
    hosts, slots, maps, reducers = len(healthy.slots), sum(healthy.slots), healthy.maps, healthy.reducers

    stragglers = range(reducers)[-min(max(slots // 4, 1), MOST_STRAGGLERS) :]
    rate = bench.size / reducers / healthy.seconds
    slow = {"output_format": SlowDiskOutput(stragglers, rate)}

    # A worker is a whole host, unless one host is too large a share of the cluster, or all of it.
    whole_host = round(KILLED_SHARE * hosts) > 0 if on_cluster else hosts > 1
    workers = hosts if whole_host else slots
    victims = range(maps * 2 // 3, maps)[: max(round(KILLED_SHARE * workers), 1)]
    deadly = DeadlyRecords(bench.input, victims, whole_host)

    rounds = [
        (
            run(bench.sort, "sort", **slow),
            run(bench.sort, "sort, no backup tasks", **slow, backup_tasks=False),
            run(bench.sort, "sort, workers killed", deadly, **slow),
        )
        for _ in range(runs)
    ]
    normal, no_backups, killed = (_median(list(trials)) for trials in zip(*rounds, strict=True))
    if not killed.deaths:
        raise JobError("No worker died, since the tasks chosen to kill one had already been retried. Run it again.")

    place = f"on {count(hosts, 'host')}" if on_cluster else "on this machine, each a host of its own over TCP"
    lost = (
        f"{count(killed.redone, 'finished map')} lost and redone" if whole_host else "their hosts kept the map output"
    )
    method = [
        f"{size(bench.size)} on {count(slots, 'worker')} {place}; M = {maps:,}, R = {reducers:,}; "
        f"{'one run' if runs == 1 else f'the median of {runs} runs'}. Every output was validated.",
        "Stragglers, alike in the last three sorts: the first attempt at the last "
        f"{count(len(stragglers), 'reduce task')} is held to writing {size(rate)}/s, "
        "so that it takes as long as the whole sort with no faults.",
        f"Killed: {len(victims)} of {count(workers, 'host' if whole_host else 'slot')} "
        f"({len(victims) / workers:.0%}), by SIGKILL at {duration(killed.deaths[0])}, two thirds through the maps, "
        f"and restarted; {lost}.",
    ]
    return Experiments(grep=grep, healthy=healthy, normal=normal, no_backups=no_backups, killed=killed, method=method)


def _median(trials: list[Trial]) -> Trial:
    return sorted(trials, key=lambda trial: trial.seconds)[len(trials) // 2]
