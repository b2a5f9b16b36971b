"""The keys of a round that have the most bytes, the most records, or the most of a reducer's time.

Each map names its heaviest few, so their sums are lower bounds that are known before any reducer starts.
"""

from collections.abc import Iterable
from heapq import nsmallest

from fastmr.spec import Done, HeavyKey
from fastmr.status.report import KeyShare

MEASURES = ("seconds", "records", "size")
MOST_KEYS = 300


class KeyTally:
    def __init__(self) -> None:
        self.size = self.records = 0
        self.of_one_map: HeavyKey | None = None
        self._keys: dict[tuple[str, int], KeyShare] = {}
        self._maps: set[int] = set()

    def mapped(self, task: int, done: Done) -> None:
        if task in self._maps:
            return
        self._maps.add(task)
        self.size += done.counters.get("shuffle.bytes", 0)
        self.records += done.counters.get("shuffle.records", 0)
        for heavy in {(each.key, each.checksum): each for each in reversed(done.heavy_keys)}.values():
            key = self._find(heavy)
            key.size, key.records = key.size + heavy.size, key.records + heavy.records
            if self.of_one_map is None or heavy.size >= self.of_one_map.size:
                self.of_one_map = heavy

    def reduced(self, partition: int, keys: Iterable[HeavyKey]) -> None:
        for heavy in keys:
            key = self._find(heavy)
            key.size, key.records = max(key.size, heavy.size), max(key.records, heavy.records)
            key.seconds, key.partition = max(key.seconds, heavy.seconds), partition

    def heaviest(self, measure: str, most: int) -> list[KeyShare]:
        return nsmallest(most, self._keys.values(), key=lambda key: (-getattr(key, measure), key.key))

    def hot(self, received: float) -> list[KeyShare]:
        """The first few by each measure, with their shares brought up to date."""
        for key in self._keys.values():
            key.share = round(min(key.size / max(self.size, received, 1), 1), 4)
            key.record_share = round(min(key.records / max(self.records, 1), 1), 4)
        keys = {id(key): key for measure in MEASURES for key in self.heaviest(measure, 3) if getattr(key, measure)}
        return [key for key in keys.values() if key.seconds or max(key.share, key.record_share) >= 0.001]

    def _find(self, heavy: HeavyKey) -> KeyShare:
        if len(self._keys) > MOST_KEYS:
            kept = {id(key) for measure in MEASURES for key in self.heaviest(measure, 30)}
            self._keys = {name: key for name, key in self._keys.items() if id(key) in kept}
        return self._keys.setdefault((heavy.key, heavy.checksum), KeyShare(heavy.key, 0, 0.0, None))
