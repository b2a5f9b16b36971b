"""The figures of one round: its phases, the bytes that flow through them, and the reducers' loads."""

from collections import Counter

from msgspec.structs import astuple, replace

from fastmr.spec import Done, Kind
from fastmr.status.advice import advise, warn
from fastmr.status.keys import KeyTally
from fastmr.status.phase import PhaseStats, SpreadTally
from fastmr.status.rates import RateMeter
from fastmr.status.report import CriticalPath, HostEntry, Outline, Phase, Round, RoundDetail, Skew, State, Tasks

_FLOWS = {"input": "map.input_bytes", "output": "output.bytes"}


class RoundStats:
    def __init__(self, number: int, name: str, start: float, meter: RateMeter, outline: Outline) -> None:
        self.number, self.name, self.start, self._meter, self._outline = number, name, start, meter, outline
        self.state: State = "running"
        self.end: float | None = None
        self.final_counters: dict[str, int] = {}
        self._fetched = self._merged = self._shuffled = 0
        self.keys, maps, reducers = KeyTally(), outline.maps, outline.reducers
        self.tasks: dict[Kind, PhaseStats] = {
            "sample": PhaseStats(outline.samples, maps, {}),
            "map": PhaseStats(len(outline.sizes) or maps, maps, outline.sizes),
            "reduce": PhaseStats(reducers, reducers, None),
        }
        self._partitions = SpreadTally(reducers)

    def recount(
        self, kind: Kind, task: int, old: dict[str, int], new: dict[str, int], since: float, now: float
    ) -> None:
        """Chart the change in one task's counters."""
        for flow, counter in () if kind == "sample" else _FLOWS.items():
            if change := new.get(counter, 0) - old.get(counter, 0):
                self._meter.add(flow, change, since if change > 0 else now, now)
        if kind == "reduce":
            self._partitions.set(task, received := new.get("reduce.input_bytes", 0))
            self._merged += received - old.get("reduce.input_bytes", 0)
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
        if (arrived := max(self._fetched, self._merged)) > self._shuffled:
            self._meter.add("shuffle", arrived - self._shuffled, since, now)
            self._shuffled = arrived

    def weigh(self, kind: Kind, task: int, done: Done) -> None:
        if kind == "map":
            self.keys.mapped(task, done)
            self.tasks["reduce"].size = self.keys.records
        elif kind == "reduce":
            self._partitions.set(task, done.counters.get("reduce.input_bytes", 0))
            self.keys.reduced(task, done.heavy_keys)

    def _skew(self) -> Skew | None:
        sizes = self._partitions.spread()
        if not sizes.sum:
            return None
        keys = [key for key in self.keys.heaviest("size", 100) if key.partition is not None][:10]
        keys = [replace(key, share=round(min(1.0, key.size / sizes.sum), 4)) for key in keys]
        ratio, share = round(sizes.largest / sizes.mean, 2), round(sizes.largest / sizes.sum, 4)
        return Skew(sizes, ratio, share, keys, self.keys.of_one_map)

    def entry(self, hosts: list[HostEntry], now: float) -> Round:
        now = now if self.end is None else self.end
        used = {kind: stats for kind, stats in self.tasks.items() if stats.total or stats.tried or kind == "map"}
        phases = {kind: stats.phase(hosts, now) for kind, stats in used.items()}
        live: Counter[str] = Counter()
        for stats in self.tasks["map"], self.tasks["reduce"]:
            for counted in stats.counters, *(run.counters for run in stats.leaders()):
                live.update(counted)
        counters, skew = dict(sorted((self.final_counters or live).items())), self._skew()
        hot = self.keys.hot(skew.partition_bytes.sum if skew else 0)
        detail = RoundDetail(self._outline.input_size, phases, skew, _path(phases), hot)
        entry = Round(
            number=self.number,
            name=self.name,
            state=self.state,
            start=self.start,
            seconds=round(now - self.start, 4),
            tasks={kind: Tasks(*astuple(phase)[:5]) for kind, phase in phases.items()},
            input_bytes=counters.get("map.input_bytes", 0),
            shuffle_bytes=counters.get("shuffle.bytes", 0),
            output_bytes=counters.get("output.bytes", 0),
            skipped=counters.get("skipped.records", 0),
            counters=counters,
            detail=detail,
        )
        entry.warnings = warn(entry, detail, self._outline)
        entry.advice = advise(entry, detail, self._outline, [host for host in hosts if host.lost is None])
        return entry


def _path(phases: dict[Kind, Phase]) -> CriticalPath:
    maps, reduces = phases["map"].task_seconds, phases.get("reduce")
    slowest = maps.largest, reduces.task_seconds.largest if reduces else 0.0
    serial = maps.sum + (reduces.task_seconds.sum if reduces else 0.0)
    return CriticalPath(round(serial, 4), *slowest, round(serial / sum(slowest), 2) if any(slowest) else 1.0)
