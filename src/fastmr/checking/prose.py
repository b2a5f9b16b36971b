"""A check's findings as a whole, and in plain words."""

from collections.abc import Iterator
from textwrap import fill, indent
from typing import Any

from msgspec import Struct, to_builtins

from fastmr.checking.findings import Conditions, SameResult, SampleSize, SmallKeys, Speedup
from fastmr.status.wording import count, duration, printable, size

CAVEAT = "A sample gives evidence, not proof: the rest of the input may behave differently."


class Findings(Struct, kw_only=True):
    """What `fastmr.check` returns. `str` gives it in plain words."""

    format: str = "fastmr-check"
    version: int = 1
    job: str
    holds: bool
    sample: SampleSize
    conditions: Conditions
    note: str = CAVEAT

    def to_dict(self) -> dict[str, Any]:
        return dict(to_builtins(self))

    def __str__(self) -> str:
        return describe(self)


def describe(findings: Findings) -> str:
    sample, conditions = findings.sample, findings.conditions
    extent = "all" if sample.bytes >= sample.input_bytes else f"a sample of {size(sample.bytes)}"
    blocks = [f"Checked {findings.job} on {extent} of {size(sample.input_bytes)} ({count(sample.records, 'record')})."]
    for number, condition, claim, evidence in (
        (1, conditions.c1, "the result is the same however the input is divided", _same_result(conditions.c1)),
        (2, conditions.c2, "no key draws a large share of the input", _small_keys(conditions.c2)),
        (3, conditions.c3, "dividing the work costs no time", _speedup(conditions.c3)),
    ):
        verdict = f"holds: {claim}" if condition.holds else f"FAILS. It asks that {claim}"
        blocks.append("\n".join([f"c.{number} {verdict}.", *(indent(line, "    ") for line in evidence)]))
    return printable("\n\n".join([*blocks, findings.note]))


def _paragraph(text: str) -> str:
    return fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _same_result(c1: SameResult) -> Iterator[str]:
    if c1.agreeing_runs:
        yield f"These runs match the serial result of {count(c1.keys, 'key')}, floating-point rounding aside:"
        yield from (f"  {run}" for run in c1.agreeing_runs)
    if difference := c1.difference:
        if difference.error:
            yield f"The run with {difference.run} failed:"
            yield indent(difference.error, "  ")
        else:
            yield f"The run with {difference.run} differs in {count(difference.keys, 'key')}, such as {difference.key}:"
            yield f"  serial:    {difference.serial}"
            yield f"  this run:  {difference.other}"
        yield _paragraph(f"Likely cause: {difference.cause}")


def _small_keys(c2: SmallKeys) -> Iterator[str]:
    if not c2.heaviest_keys:
        yield "Nothing was sent to a reducer."
        return
    yield "The most that one mapper sends for one key, after combining:"
    yield f"  {'input t':>9}  {'log2 t':>6}  {'sent':>9}  key"
    for load in c2.loads:
        yield f"  {size(load.input_bytes):>9}  {load.log2_input_bytes:6.1f}  {size(load.bytes):>9}  {load.key or ''}"
    growth, share = f"That grows as t^{c2.growth_exponent:.2f}, faster than log t", c2.heaviest_keys[0].share
    if c2.within_log:
        yield "That grows no faster than log t."
    elif c2.holds:
        yield _paragraph(f"{growth}, but the heaviest key has only {share:.1%} of the shuffle, so reducers share it.")
    else:
        yield _paragraph(
            f"{growth}, and one reducer must take that key's {share:.0%} of the shuffle alone. "
            "Add a combiner, or divide the key into several and merge them in a second round."
        )
    yield "Heaviest keys:"
    yield from (f"  {size(key.bytes):>9}  {key.share:6.1%}  {key.key}" for key in c2.heaviest_keys)
    yield f"The heaviest of {count(c2.reducers, 'reducer')} receives {c2.heaviest_reducer_share:.0%} of the shuffle."
    yield f"The shuffle moves {c2.shuffle_bytes_per_input_byte:.2f} bytes for each byte of input."


def _speedup(c3: Speedup) -> Iterator[str]:
    whole = c3.prediction
    slower = c3.slowest_map_seconds + c3.slowest_reduce_seconds > c3.serial_seconds
    noise = " The difference is too small to tell from noise." if slower and c3.holds else ""
    yield _paragraph(
        f"Serially the sample takes {duration(c3.serial_seconds)}. With {count(c3.maps, 'map')} and "
        f"{count(c3.reducers, 'reducer')}, the slowest map takes {duration(c3.slowest_map_seconds)} and the slowest "
        f"reduce {duration(c3.slowest_reduce_seconds)}.{noise}"
    )
    yield _paragraph(
        f"The whole input should take about {duration(whole.seconds)} on {count(whole.slots, 'slot')}, with "
        f"{size(whole.scratch_bytes)} of scratch space, as {count(whole.maps, 'map')} and "
        f"{count(whole.reducers, 'reducer')}."
    )
    yield f"Beyond {count(whole.useful_slots, 'slot')} ({duration(whole.seconds_on_useful_slots)}), more will not help."
