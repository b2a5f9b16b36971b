"""The figures of one round: its phases, the bytes that flow through them, and how evenly the reducers are loaded.

The bytes given to the rate charts follow the live counters, so that they add up to the final ones.
"""

from collections import Counter

from fastmr.spec import Done, HeavyKey, Kind
from fastmr.status.phase import PhaseStats, SpreadTally
from fastmr.status.rates import RateMeter
from fastmr.status.report import CriticalPath, KeyShare, Phase, Round, RoundDetail, Skew, State, Tasks

MOST_KEYS = 10


class RoundStats:
    def __init__(self, number: int, name: str, start: float, meter: RateMeter) -> None:
        self.number, self.name, self.start = number, name, start
        self.state: State = "running"
        self.end: float | None = None
        self.final_counters: dict[str, int] = {}
        self._meter = meter
        self._fetched = self._merged = self._shuffled = 0
        self._heavy_keys: dict[tuple[int, str], HeavyKey] = {}
        self._heaviest_map_key: HeavyKey | None = None
        self.plan(0, 0, 0, 0)

    def plan(self, samples: int, maps: int, reducers: int, input_size: int) -> None:
        self.input_size = input_size
        self.tasks: dict[Kind, PhaseStats] = {
            "sample": PhaseStats(samples, maps),
            "map": PhaseStats(maps, maps),
            "reduce": PhaseStats(reducers, reducers),
        }
        self._partitions = SpreadTally(reducers)

    def recount(
        self, kind: Kind, task: int, old: dict[str, int], new: dict[str, int], since: float, now: float
    ) -> None:
        """Chart the change in one task's counters."""
        if kind == "sample":
            return

        def change(counter: str) -> int:
            return new.get(counter, 0) - old.get(counter, 0)

        if read := change("map.input_bytes"):
            self._meter.add("input", read, since if read > 0 else now, now)
        if written := change("output.bytes"):
            self._meter.add("output", written, since if written > 0 else now, now)
        if kind == "reduce":
            self._partitions.set(task, new.get("reduce.input_bytes", 0))
            self._merged += change("reduce.input_bytes")
            self._chart_shuffle(since, now)

    def fetched(self, nbytes: int, now: float) -> None:
        self._fetched += nbytes
        self._chart_shuffle(now, now)

    def waited(self, since: float, now: float) -> None:
        """A reduce gets a slot only once its input has arrived, so a slow shuffle shows as idle slots."""
        if self._fetched:
            since = max(since, self.tasks["map"].last_commit or self.start)
            self.tasks["reduce"].spend({"shuffle": max(0.0, now - since)})

    def _chart_shuffle(self, since: float, now: float) -> None:
        """Bytes are shuffled when they are fetched or, if they never leave their host, when they are merged."""
        arrived = max(self._fetched, self._merged)
        if arrived > self._shuffled:
            self._meter.add("shuffle", arrived - self._shuffled, since, now)
            self._shuffled = arrived

    def weigh(self, kind: Kind, task: int, done: Done) -> None:
        """Take note of a finished task's load."""
        if kind == "map":
            for heavy in done.heavy_keys:
                if self._heaviest_map_key is None or heavy.size > self._heaviest_map_key.size:
                    self._heaviest_map_key = heavy
        elif kind == "reduce":
            self._partitions.set(task, done.counters.get("reduce.input_bytes", 0))
            keys = self._heavy_keys | {(task, heavy.key): heavy for heavy in done.heavy_keys}
            self._heavy_keys = dict(sorted(keys.items(), key=lambda item: -item[1].size)[:MOST_KEYS])

    def counters(self) -> dict[str, int]:
        counters = self.final_counters or self._live_counters()
        return dict(sorted(counters.items()))

    def _live_counters(self) -> Counter[str]:
        counters = self.tasks["map"].live_counters()
        counters.update(self.tasks["reduce"].live_counters())
        return counters

    def phases(self, now: float) -> dict[Kind, Phase]:
        used = {kind: stats for kind, stats in self.tasks.items() if stats.total or stats.tried or kind == "map"}
        return {kind: stats.phase(now) for kind, stats in used.items()}

    def skew(self) -> Skew | None:
        sizes = self._partitions.spread()
        if not sizes.sum:
            return None
        return Skew(
            partition_bytes=sizes,
            ratio=round(sizes.largest / sizes.mean, 2),
            largest_share=round(sizes.largest / sizes.sum, 4),
            heavy_keys=[
                KeyShare(heavy.key, heavy.size, round(min(1.0, heavy.size / sizes.sum), 4), partition)
                for (partition, _), heavy in self._heavy_keys.items()
            ],
            heaviest_map_key=self._heaviest_map_key,
        )

    def entry(self, now: float) -> Round:
        now = now if self.end is None else self.end
        phases, counters = self.phases(now), self.counters()
        return Round(
            number=self.number,
            name=self.name,
            state=self.state,
            start=self.start,
            seconds=round(now - self.start, 4),
            tasks={
                kind: Tasks(**{field: getattr(phase, field) for field in Tasks.__struct_fields__})
                for kind, phase in phases.items()
            },
            input_bytes=counters.get("map.input_bytes", 0),
            shuffle_bytes=counters.get("shuffle.bytes", 0),
            output_bytes=counters.get("output.bytes", 0),
            skipped=counters.get("skipped.records", 0),
            counters=counters,
            detail=RoundDetail(input_size=self.input_size, phases=phases, skew=self.skew(), c3=critical_path(phases)),
        )


def critical_path(phases: dict[Kind, Phase]) -> CriticalPath:
    timed = {kind: phase.task_seconds for kind, phase in phases.items() if kind != "sample"}
    serial = sum(seconds.sum for seconds in timed.values())
    slowest = {kind: seconds.largest for kind, seconds in timed.items()}
    return CriticalPath(
        serial_seconds=round(serial, 4),
        slowest_map_seconds=slowest["map"],
        slowest_reduce_seconds=slowest.get("reduce", 0.0),
        speedup_limit=round(serial / sum(slowest.values()), 2) if any(slowest.values()) else 1.0,
    )


def seconds_left(phases: dict[Kind, Phase], counters: dict[str, int], now: float) -> float | None:
    """Until reducers have a pace of their own, they are taken to handle a byte as fast as the mappers do."""
    maps, reduces = phases["map"], phases.get("reduce")
    if maps.seconds_left is None or reduces is None:
        return maps.seconds_left
    if reduces.seconds_left is not None:
        return round(maps.seconds_left + reduces.seconds_left, 2)
    if maps.start is None:
        return None
    map_seconds = (maps.end or now) - maps.start + maps.seconds_left
    passed_on = min(1.0, counters.get("shuffle.bytes", 0) / max(counters.get("map.input_bytes", 0), 1))
    return round(maps.seconds_left + map_seconds * passed_on, 2)
