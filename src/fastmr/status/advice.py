"""What the measured figures mean: warnings about skew, and the options worth changing.

Each sentence gives its evidence. Nothing is said of a run too small for its figures to mean anything.
"""

from collections.abc import Iterator

from fastmr.status.report import Advice, Report, Skew
from fastmr.status.wording import count, duration, size

LEAST_BYTES = 1000
"""Shuffled, for a warning."""
LEAST_SECONDS = 0.5
"""Of slot time, for advice."""


def warn(skew: Skew | None) -> list[str]:
    """A warning if one key, or else one reducer, gets far more than its share."""
    if skew is None or skew.partition_bytes.sum < LEAST_BYTES:
        return []
    sizes = skew.partition_bytes
    lopsided = skew.ratio >= 3 or (skew.ratio >= 1.6 and skew.largest_share >= 0.8)
    for key in skew.heavy_keys[:1]:
        if key.share > 0.5 or (lopsided and key.size > sizes.largest / 2):
            return [
                f"One key dominates: {key.key} is {key.share:.0%} of the reduce input ({size(key.size)}), and a key "
                "goes to a single reducer. Add a combiner, or split the key and join its parts in a second round."
            ]
    if lopsided:
        return [
            f"One reducer dominates: partition {sizes.largest_task} has {size(sizes.largest)}, {skew.ratio:.1f} times "
            "the mean. Spread the keys with another partitioner."
        ]
    return []


def advise(report: Report) -> list[Advice]:
    """The changes most likely to shorten the run, best first."""
    if sum(report.time.values()) < LEAST_SECONDS or report.state == "failed":
        return []
    return [*_on_tasks(report), *_on_time(report)]


def _on_tasks(report: Report) -> Iterator[Advice]:
    """Are the tasks too few to fill the slots, or too small to be worth starting?"""
    slots = sum(host.slots for host in report.hosts if host.lost is None)
    for kind, phase in report.phases.items():
        seconds = phase.task_seconds
        if kind == "sample" or seconds.sum < 0.25 * report.c3.serial_seconds or seconds.sum < LEAST_SECONDS:
            continue
        option, flag = ("split_size", "--split-size") if kind == "map" else ("reducers", "--reducers")
        more, fewer = ("Lower", "Raise") if kind == "map" else ("Raise", "Lower")
        tasks = count(phase.total, f"{kind} task")
        if phase.total < slots and not (kind == "reduce" and report.warnings):
            yield Advice(option, f"{tasks} left {slots - phase.total:,} of {slots:,} slots idle. {more} {flag}.")
        elif phase.total > 10 * slots and phase.time.get("other", 0) > 0.4 * seconds.sum:
            yield Advice(option, f"{tasks} of {duration(seconds.mean)} each are largely overhead. {fewer} {flag}.")
        elif kind == "map" and seconds.largest > max(5 * seconds.mean, 0.5 * report.rounds[-1].seconds):
            yield Advice(
                option,
                f"Map {seconds.largest_task} took {duration(seconds.largest)}, against a mean of "
                f"{duration(seconds.mean)}. Lower {flag}; a compressed file is one task, so divide it.",
            )


def _on_time(report: Report) -> Iterator[Advice]:
    """What would shrink the activity that took longest?"""
    counters, total = report.counters, sum(report.time.values())
    share = {activity: seconds / total for activity, seconds in report.time.items()}
    spilled = counters.get("spill.bytes", 0)
    if spilled > counters.get("shuffle.bytes", 0) / 4 and share["spill"] + share["merge"] >= 0.15:
        yield Advice(
            "memory",
            f"{size(spilled)} did not fit in memory; spill and merge took {share['spill'] + share['merge']:.0%} of the "
            "time. Raise --memory, or lower --split-size.",
        )
    engine = share["sort"] + share["shuffle"] + share["merge"]
    per_key = counters.get("reduce.input_records", 0) / max(counters.get("reduce.input_keys", 0), 1)
    uncombined = counters.get("shuffle.records") == counters.get("map.output_records")
    if engine >= 0.25 and per_key >= 10 and uncombined:
        yield Advice(
            "combiner",
            f"Sort, shuffle and merge took {engine:.0%} of the time, for {per_key:,.0f} values a key. "
            "If the reducer can work on partial results, give the job a combiner.",
        )
    longest = max(_CURES, key=share.__getitem__)
    option, cure = _CURES[longest]
    if longest == "shuffle" and len(report.hosts) == 1:
        option, cure = _CURES["merge"]
    yield Advice(option, cure.format(share=f"{share[longest]:.0%} of the time"))


_CURES = {
    "user": (
        "profile",
        "Reading and running user code took {share}. --profile FILE shows where; more slots "
        "(--workers, --hosts) divide it.",
    ),
    "sort": ("workers", "Sorting took {share}. More slots (--workers, --hosts) divide it; shorter keys sort faster."),
    "spill": ("scratch", "Writing map output took {share}. Put --scratch on a faster disk, or on several."),
    "shuffle": ("shuffle_compression", "The shuffle took {share}. On a slow network, try --shuffle-compression lz4."),
    "merge": ("scratch", "Reading back map output took {share}. Put --scratch on a faster disk, or on several."),
    "output": ("fsync", "Writing the output took {share}. If it need not outlive a power cut, use --no-fsync."),
}
