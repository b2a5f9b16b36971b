"""Condition c.2: what one mapper sends for one key stays within log t, so that no reducer receives the whole input.

Read strictly, it would fail every job without a combiner, since any key that recurs grows in step with the input. So
growth beyond log t is reported always, and fails the condition once it gives one key `DOMINANT` of the shuffle.
"""

from collections.abc import Sequence
from math import log, log2

from fastmr.checking.findings import KeyShare, Load, SmallKeys
from fastmr.checking.trials import Trial

DOMINANT = 0.1
SLACK = 1.5
"""How much faster than log t the bytes may grow between samples: they are whole numbers, and samples differ."""
SHOWN_KEYS = 5


def small_keys(serial_runs: Sequence[Trial], divided: Trial) -> SmallKeys:
    """`serial_runs` had one map each, on ever more input. `divided` had the same input as the last."""
    loads = list({load.input_bytes: load for load in map(_load, serial_runs)}.values())
    last = loads[-1]
    first = next((load for load in loads if load.bytes), last)
    within_log = last.bytes <= 4 * last.log2_input_bytes + len(last.key or "") or (
        first is not last and last.bytes / last.log2_input_bytes <= SLACK * first.bytes / first.log2_input_bytes
    )
    growth = 0.0 if first is last else log(max(last.bytes, 1) / first.bytes, last.input_bytes / first.input_bytes)
    whole, spread = serial_runs[-1], divided.report.skew
    heavy = whole.report.skew.heavy_keys[:SHOWN_KEYS] if whole.report.skew else []
    return SmallKeys(
        holds=within_log or not heavy or heavy[0].share < DOMINANT,
        loads=loads,
        growth_exponent=round(growth, 2),
        within_log=within_log,
        heaviest_keys=[KeyShare(key=key.key, bytes=key.size, share=key.share) for key in heavy],
        reducers=divided.tasks("reduce"),
        heaviest_reducer_share=spread.largest_share if spread else 0.0,
        shuffle_bytes_per_input_byte=round(whole.count("shuffle.bytes") / max(whole.size, 1), 4),
    )


def _load(trial: Trial) -> Load:
    heaviest = trial.report.skew.heaviest_map_key if trial.report.skew else None
    size = max(round(trial.size), 2)
    return Load(
        input_bytes=size,
        log2_input_bytes=round(log2(size), 1),
        key=heaviest.key if heaviest else None,
        bytes=heaviest.size if heaviest else 0,
    )
