"""Bytes over time, for the rate charts.

A series adds up to the bytes it was given. Memory is constant: when the run outgrows the intervals, they double.
"""

from fastmr.status.report import Rates

INTERVALS = 240


class RateMeter:
    def __init__(self) -> None:
        self._step = 1 / 32
        self._series = {flow: [0.0] * INTERVALS for flow in ("input", "shuffle", "output")}

    def add(self, flow: str, nbytes: int, since: float, now: float) -> None:
        """Spread `nbytes` evenly over the time from `since` to `now`."""
        self._reach(now)
        series, step = self._series[flow], self._step
        first, last = int(since / step), int(now / step)
        if first == last:
            series[last] += nbytes
            return
        rate = nbytes / (now - since)
        for interval in range(first, last + 1):
            series[interval] += rate * (min(now, (interval + 1) * step) - max(since, interval * step))

    def rates(self, now: float) -> Rates:
        self._reach(now)
        used = int(now / self._step) + 1
        series = ([round(nbytes / self._step) for nbytes in values[:used]] for values in self._series.values())
        return Rates(self._step, *series)

    def _reach(self, now: float) -> None:
        while now >= self._step * INTERVALS:
            self._step *= 2
            for values in self._series.values():
                values[:] = [*map(float.__add__, values[::2], values[1::2]), *[0.0] * (INTERVALS // 2)]
