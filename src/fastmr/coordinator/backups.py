"""Finds the attempts worth duplicating: those that a fresh start would probably beat."""

from collections.abc import Iterable

from fastmr.coordinator.state import AttemptState, Phase

MIN_AGE = 1.0
"""Seconds. A younger attempt's rate says little, and a copy of it could save little."""
MARGIN = 1.5


def stragglers(phase: Phase, attempts: Iterable[AttemptState], now: float) -> list[AttemptState]:
    """Attempts without a twin that need well over a typical task's time to finish, the longest first."""
    if not phase.durations:
        return []
    typical = sorted(phase.durations)[len(phase.durations) // 2]
    late = []
    for attempt in attempts:
        if attempt.kind != phase.kind or attempt.began is None or len(phase.tasks[attempt.index].running) > 1:
            continue
        age = now - attempt.began
        if age < max(MIN_AGE, typical):
            continue
        # One that stands still near its end may stand for as long again.
        remaining = max(age * (1 - attempt.fraction) / max(attempt.fraction, 0.01), now - attempt.moved)
        if remaining > MARGIN * typical:
            late.append((remaining, attempt))
    late.sort(key=lambda entry: -entry[0])
    return [attempt for _, attempt in late]
