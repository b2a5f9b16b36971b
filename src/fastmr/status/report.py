"""The layout of `_report.json`, which is also that of `/status.json`.

Users store reports, so within one `VERSION` a field is never removed or given another meaning, and a new field has a
default. Times are seconds since the run began; sizes are bytes. docs/status.md describes the fields.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from fastmr.errors import InputError
from fastmr.spec import HeavyKey, Kind, Skipped

FORMAT = "fastmr-report"
VERSION = 1

State = Literal["running", "succeeded", "failed", "interrupted"]
Outcome = Literal["running", "committed", "failed", "killed", "lost"]
Role = Literal["first", "retry", "backup"]


class Outline(Struct):
    """What the driver knows of a planned round. It is not stored."""

    maps: int = 0
    reducers: int = 0
    input_size: int = 0
    samples: int = 0
    sizes: dict[int, int] = {}
    """The bytes of each map that will run."""
    undivided: set[int] = set()
    """The maps that a lower split size would leave as they are."""
    futile: set[str] = set()
    """The options that are in use already, or do not apply to the job."""
    combines: bool = False


class Tasks(Struct):
    """The tasks of one phase. Waiting, running and done add up to the total; `failed` counts attempts."""

    total: int
    waiting: int
    running: int
    done: int
    failed: int


class Spread(Struct):
    values: list[float]
    sum: float
    mean: float
    largest: float
    largest_task: int


class Phase(Tasks, kw_only=True):
    fraction: float
    start: float | None
    end: float | None
    seconds_left: float | None
    resumed: int
    redone: int
    backups: int
    task_seconds: Spread
    time: dict[str, float]


class KeyShare(Struct):
    key: str
    size: int
    share: float
    """Of the bytes that the maps sent or, in `Skew`, that the reducers received."""
    partition: int | None
    records: int = 0
    record_share: float = 0.0
    seconds: float = 0.0


class Skew(Struct):
    partition_bytes: Spread
    ratio: float
    largest_share: float
    heavy_keys: list[KeyShare]
    heaviest_map_key: HeavyKey | None
    """The most bytes that one map sent for one key."""


class CriticalPath(Struct):
    """Condition c.3, as measured."""

    serial_seconds: float
    slowest_map_seconds: float
    slowest_reduce_seconds: float
    speedup_limit: float


class RoundDetail(Struct):
    input_size: int
    phases: dict[Kind, Phase]
    skew: Skew | None
    c3: CriticalPath
    hot_keys: list[KeyShare] = []


class Advice(Struct):
    option: str
    text: str


class Round(Struct, kw_only=True):
    number: int
    name: str
    state: State
    start: float
    seconds: float
    tasks: dict[Kind, Tasks]
    input_bytes: int
    shuffle_bytes: int
    output_bytes: int
    skipped: int
    counters: dict[str, int] = {}
    resumed: bool = False
    """An earlier run finished it, and the times are that run's."""
    detail: RoundDetail | None = None
    warnings: list[str] = []
    advice: list[Advice] = []
    fingerprint: str = ""
    """Of a round before the last: its code and input, by which `resume` knows it again."""
    parts: dict[str, int] = {}
    """The name and size of each part that it kept for later rounds."""
    output: str = ""
    """The further output that it wrote instead."""


class Rates(Struct):
    """Bytes a second, in intervals of `step` seconds. Work that is lost counts as negative."""

    step: float
    input: list[int]
    shuffle: list[int]
    output: list[int]


class HostEntry(Struct):
    name: str
    slots: int
    memory: int
    joined: float
    lost: float | None = None
    reason: str = ""
    running: int = 0
    done: int = 0
    failed: int = 0
    redone: int = 0
    interrupted: list[str] = []


class Span(Struct, array_like=True, gc=False):
    """An attempt on the timeline, or `count` alike that are too close to tell apart. Stored as an array."""

    start: float
    end: float
    kind: Kind
    task: int
    outcome: Outcome
    role: Role
    count: int = 1
    redone: int = 0
    """How many of them finished, and had their output lost later."""


class Lane(Struct):
    host: str
    slot: int
    spans: list[Span]


class AttemptEntry(Struct):
    id: int
    round: int
    kind: Kind
    task: int
    attempt: int
    role: Role
    host: str
    slot: int
    start: float
    seconds: float = 0.0
    fraction: float = 0.0
    outcome: Outcome = "running"
    error: str = ""
    stdout: str = ""
    stderr: str = ""
    status: str = ""
    """What the task last said of itself."""
    abridged: bool = False


class Report(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    fastmr: str
    started: float
    seconds: float
    state: State
    error: str | None

    # The latest round.
    name: str
    seconds_left: float | None
    input_size: int
    counters: dict[str, int]
    phases: dict[Kind, Phase]
    skew: Skew | None
    c3: CriticalPath

    # The whole run.
    rounds: Annotated[list[Round], Meta(min_length=1)]
    time: dict[str, float]
    rates: Rates
    hosts: list[HostEntry]
    timeline: list[Lane]
    running: list[AttemptEntry]
    attempts: list[AttemptEntry]
    attempts_omitted: int
    skipped: list[Skipped]
    warnings: list[str]
    advice: list[Advice]
    sending: dict[str, tuple[int, int]] = {}
    """For each host that awaits the environment, the bytes sent and their total."""


class _Stamp(Struct):
    format: str
    version: int


def decode(content: bytes, name: str) -> Report:
    try:
        stamp = msgspec.json.decode(content, type=_Stamp)
        if stamp.format != FORMAT:
            raise ValueError(f"its format is {stamp.format!r}")
        if stamp.version > VERSION:
            raise InputError(f"{name} is a version {stamp.version} report; this fastmr reads {VERSION}. Upgrade it.")
        return msgspec.json.decode(content, type=Report)
    except (msgspec.DecodeError, ValueError) as error:
        raise InputError(f"{name} is not a report as fastmr wrote it ({error}). Name a job's output folder.") from None
