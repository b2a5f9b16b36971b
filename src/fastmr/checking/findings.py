"""What a check found. As JSON, this is what `fastmr check --json` prints, so within a version fields are only added.

Sizes are bytes, times are seconds, and keys and values are shortened reprs.
"""

from msgspec import Struct


class SampleSize(Struct, kw_only=True):
    bytes: int
    records: int
    input_bytes: int


class Difference(Struct, kw_only=True):
    """How a run's result departed from the serial one. If the run failed, there is an `error` and no key."""

    run: str
    cause: str
    keys: int = 0
    key: str | None = None
    serial: str | None = None
    other: str | None = None
    error: str | None = None


class SameResult(Struct, kw_only=True):
    """Condition c.1."""

    holds: bool
    keys: int
    agreeing_runs: list[str]
    difference: Difference | None


class Load(Struct, kw_only=True):
    """The most that a mapper which read `input_bytes` sent for one key."""

    input_bytes: int
    log2_input_bytes: float
    key: str | None
    bytes: int


class KeyShare(Struct, kw_only=True):
    key: str
    bytes: int
    share: float


class SmallKeys(Struct, kw_only=True):
    """Condition c.2."""

    holds: bool
    loads: list[Load]
    growth_exponent: float
    within_log: bool
    heaviest_keys: list[KeyShare]
    reducers: int
    heaviest_reducer_share: float
    shuffle_bytes_per_input_byte: float


class Prediction(Struct, kw_only=True):
    """For the whole input."""

    slots: int
    seconds: float
    scratch_bytes: int
    maps: int
    reducers: int
    useful_slots: int
    seconds_on_useful_slots: float


class Speedup(Struct, kw_only=True):
    """Condition c.3."""

    holds: bool
    serial_seconds: float
    maps: int
    reducers: int
    slowest_map_seconds: float
    slowest_reduce_seconds: float
    prediction: Prediction


class Conditions(Struct):
    c1: SameResult
    c2: SmallKeys
    c3: Speedup
