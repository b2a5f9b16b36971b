"""What each slot did, and when.

A lane's spans are in order of their start. Their number is bounded: past a limit, spans that look alike and start
close together become one. A failure, a retry or a backup is never folded into ordinary work.
"""

from bisect import bisect_right, insort
from collections.abc import Iterable
from operator import attrgetter

from fastmr.spec import Kind
from fastmr.status.report import AttemptEntry, Lane, Span

MOST_SPANS = 4000
_start = attrgetter("start")


def _span(attempt: AttemptEntry) -> Span:
    end = round(attempt.start + attempt.seconds, 4)
    return Span(attempt.start, end, attempt.kind, attempt.task, attempt.outcome, attempt.role)


class Timeline:
    def __init__(self) -> None:
        self._lanes: dict[tuple[str, int], list[Span]] = {}
        self._count, self._limit, self._grain = 0, MOST_SPANS, 1 / 1024

    def add(self, attempt: AttemptEntry) -> None:
        span = _span(attempt)
        insort(self._lanes.setdefault((attempt.host, attempt.slot), []), span, key=_start)
        self._count += 1
        if self._count > self._limit:
            self._condense(span.end)

    def free_since(self, host: str, slot: int) -> float:
        return spans[-1].end if (spans := self._lanes.get((host, slot))) else 0.0

    def mark_redone(self, host: str, slot: int, kind: Kind, start: float) -> None:
        """The output of the attempt that began then is lost."""
        spans = self._lanes[host, slot]
        for position in reversed(range(bisect_right(spans, start, key=_start))):
            span = spans[position]
            if span.kind == kind and span.outcome == "committed" and span.redone < span.count:
                span.redone += 1
                return

    def lanes(self, running: Iterable[AttemptEntry]) -> list[Lane]:
        lanes = {place: list(spans) for place, spans in self._lanes.items()}
        for attempt in running:
            lanes.setdefault((attempt.host, attempt.slot), []).append(_span(attempt))
        return [Lane(host, slot, lanes[host, slot]) for host, slot in sorted(lanes)]

    def _condense(self, now: float) -> None:
        while True:
            self._lanes = {place: self._merged(spans) for place, spans in self._lanes.items()}
            self._count = sum(map(len, self._lanes.values()))
            # With thousands of lanes, a few spans in each is the least that still shows the phases.
            if self._count <= MOST_SPANS // 2 or self._grain > now / 8:
                break
            self._grain *= 2
        self._limit = max(MOST_SPANS, 2 * self._count)

    def _merged(self, spans: list[Span]) -> list[Span]:
        groups: dict[tuple[object, ...], Span] = {}
        for span in spans:
            first = groups.setdefault((span.start // self._grain, span.kind, span.outcome, span.role), span)
            if first is not span:
                first.end = max(first.end, span.end)
                first.count += span.count
                first.redone += span.redone
        return list(groups.values())
