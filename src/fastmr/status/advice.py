"""What a round's figures mean: warnings about skew, and the options worth changing.

Each sentence gives its evidence, and names no cure that the job has already or cannot use.
"""

from collections.abc import Iterator

from fastmr.status.report import Advice, HostEntry, Outline, Round, RoundDetail
from fastmr.status.summary import time_spent
from fastmr.status.wording import count, duration, size

LEAST_LOAD = 1000
"""Bytes or records, for a warning."""
LEAST_SECONDS = 0.5
"""Of slot time, for advice."""


def warn(round: Round, detail: RoundDetail, outline: Outline) -> list[str]:
    """A warning if one key, or else one reducer, gets far more than its share."""
    maps, reduces, skew = detail.phases["map"], detail.phases.get("reduce"), detail.skew
    if not reduces or maps.fraction < 0.2:
        return []
    # Partitions that are still being read cannot be compared.
    judged = skew and reduces.done == reduces.total and skew.partition_bytes.sum >= LEAST_LOAD
    lopsided = skew if skew and judged and skew.ratio >= (1.6 if skew.largest_share >= 0.8 else 3) else None
    for key in detail.hot_keys:
        if key.record_share > max(0.5, key.share) and key.records >= max(LEAST_LOAD, 2 * maps.total):
            load = f"{key.record_share:.0%} of the records ({key.records:,})"
        elif key.size >= LEAST_LOAD and (key.share > 0.5 or (lopsided and key.share > lopsided.largest_share / 2)):
            load = f"{key.share:.0%} of the reduce input ({size(key.size)})"
        else:
            continue
        load += " so far" * (maps.done < maps.total)
        if "combiner" not in outline.futile:
            cure = "Add a combiner, or split the key and join its parts in a second round."
        elif outline.combines or "partitioner" not in outline.futile:
            cure = "Split the key, and join its parts in a second round."
        else:
            cure = "More reducers would not help."
        return [f"One key dominates: {key.key} is {load}, and a key goes to a single reducer. {cure}"]
    slowest, *others = [key.seconds for key in detail.hot_keys] + [0, 0]
    took = (reduces.end or round.start + round.seconds) - (reduces.start or 0)
    compared = round.counters.get("reduce.input_keys", 0) >= 10 or round.state != "running"
    if compared and slowest > max(1, took / 2, 3 * max(others)):
        time = f"{duration(slowest)} of the {duration(took)} of reducing"
        return [f"One key is slow: {detail.hot_keys[0].key} has taken {time}. See what the reducer does with it."]
    if lopsided:
        sizes, cure = lopsided.partition_bytes, " Spread the keys with another partitioner."
        load = f"partition {sizes.largest_task} has {size(sizes.largest)}, {lopsided.ratio:.1f} times the mean"
        return [f"One reducer dominates: {load}.{cure * ('partitioner' not in outline.futile)}"]
    return []


def advise(round: Round, detail: RoundDetail, outline: Outline, hosts: list[HostEntry]) -> list[Advice]:
    """The changes most likely to shorten the round, best first."""
    time, slots = time_spent(detail), sum(host.slots for host in hosts)
    if time.total() - time["wasted"] < LEAST_SECONDS or round.state == "failed":
        return []
    share = {activity: time[activity] / time.total() for activity in _CURES}
    found = [*_on_tasks(round, detail, outline, slots), *_on_records(round.counters, share, outline)]
    longest = max(share, key=share.__getitem__)
    option, what, cure = _CURES["merge" if longest == "shuffle" and len(hosts) == 1 else longest]
    what = f"{what} took {share[longest]:.0%} of the time."
    found += [Advice(option, f"{what} {cure}")] if option else []
    busiest = max(detail.phases.values(), key=lambda phase: phase.task_seconds.sum).task_seconds
    if longest in ("user", "sort") and busiest.sum > 1.5 * slots * busiest.largest:
        cure = "More slots (--workers, --hosts) would share"
        found.append(Advice("workers", f"{cure} {duration(busiest.sum)} of tasks."))
    return [each for each in found if each.option not in outline.futile]


def _on_tasks(round: Round, detail: RoundDetail, outline: Outline, slots: int) -> Iterator[Advice]:
    """Are the tasks too few to fill the slots, or too small to be worth starting?"""
    for kind, phase in detail.phases.items():
        seconds, tasks = phase.task_seconds, count(phase.total, f"{kind} task")
        if kind == "sample" or seconds.sum < max(0.25 * detail.c3.serial_seconds, LEAST_SECONDS):
            continue
        if kind == "reduce":
            option, fewer, more = "reducers", "Lower --reducers.", "Raise --reducers."
        elif seconds.largest_task in outline.undivided:
            option, fewer, more = "input", "", "Its input cannot be split, so store that as several smaller files."
        else:
            option, fewer, more = "split_size", "Raise --split-size.", "Lower --split-size."
        spreads = kind == "map" or (not round.warnings and round.counters.get("reduce.input_keys", 0) > phase.total)
        if phase.total < slots and spreads:
            yield Advice(option, f"{tasks} left {slots - phase.total:,} of {slots:,} slots idle. {more}")
        elif fewer and phase.total > 10 * slots and phase.time.get("other", 0) > 0.4 * seconds.sum:
            yield Advice(option, f"{tasks} of {duration(seconds.mean)} each are largely overhead. {fewer}")
        elif kind == "map" and slots > 1 and seconds.largest > max(5 * seconds.mean, 0.5 * round.seconds):
            took = f"{duration(seconds.largest)}, against a mean of {duration(seconds.mean)}"
            yield Advice(option, f"Map {seconds.largest_task} took {took}. {more}")


def _on_records(counters: dict[str, int], share: dict[str, float], outline: Outline) -> Iterator[Advice]:
    spilled, spilling = counters.get("spill.bytes", 0), share["spill"] + share["merge"]
    if spilled > counters.get("shuffle.bytes", 0) / 4 and spilling >= 0.15:
        cure = "Raise --memory." if outline.undivided else "Raise --memory, or lower --split-size."
        took = f"spill and merge took {spilling:.0%} of the time"
        yield Advice("memory", f"{size(spilled)} did not fit in memory; {took}. {cure}")
    engine = share["sort"] + share["shuffle"] + share["merge"]
    per_key = counters.get("reduce.input_records", 0) / max(counters.get("reduce.input_keys", 0), 1)
    if engine >= 0.25 and per_key >= 10:
        took = f"took {engine:.0%} of the time, for {per_key:,.0f} values a key"
        yield Advice("combiner", f"Sort, shuffle and merge {took}. Add a combiner, if partial results can be reduced.")


_FASTER_DISK = "Put --scratch on a faster disk, or on several."
_CURES = {
    "user": ("profile", "Reading and running user code", "--profile FILE shows where."),
    "sort": ("", "Sorting", ""),
    "spill": ("scratch", "Writing map output", _FASTER_DISK),
    "shuffle": ("shuffle_compression", "The shuffle", "On a slow network, try --shuffle-compression lz4."),
    "merge": ("scratch", "Reading back map output", _FASTER_DISK),
    "output": ("fsync", "Writing the output", "If it need not outlive a power cut, use --no-fsync."),
}
