"""What a task is given and what it returns. All but `Program` and `AttemptEnv` travel as msgspec messages."""

from collections.abc import Callable, Sequence
from typing import IO, Any, Literal, NamedTuple, Protocol

from msgspec import Struct

from fastmr.errors import UsageError
from fastmr.formats.base import Input, Output

Kind = Literal["sample", "map", "reduce"]


class TaskMapper:
    """Stands as the mapper of a job whose `function` takes all of a task's records at once."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def __call__(self, key: Any, value: Any) -> Any:
        """Map one record as if it were a whole task."""
        return self.function(iter([(key, value)]))


class Mapped:
    """An input with a mapper of its own. A job's input may be a list of these; their values arrive in that order."""

    def __init__(self, input: Any, mapper: Any = None, *, batch_mapper: Any = None, task_mapper: Any = None) -> None:
        check_functions(mapper=mapper, batch_mapper=batch_mapper, task_mapper=task_mapper)
        self.input = input
        self.mapper = mapper if task_mapper is None else TaskMapper(task_mapper)
        self.batch_mapper = batch_mapper


def check_functions(**functions: Any) -> None:
    """Refuse what cannot serve in these roles, such as "mapper". None is fine."""
    for role, function in functions.items():
        if function is not None and not callable(function):
            raise UsageError(f"The {role} must be a function or an object with __call__, not {function!r:.80}.")
        if isinstance(function, type) and any("__call__" in vars(base) for base in function.__mro__):
            raise UsageError(f"The {role} is the class {function.__name__}. Pass an instance: {function.__name__}().")
    given = [role for role in ("mapper", "batch_mapper", "task_mapper") if functions.get(role) is not None]
    if len(given) > 1:
        raise UsageError(f"Give either a {given[0]} or a {given[1]}, not both.")


class MappedInput(NamedTuple):
    """One input with the mapper that reads it."""

    input: Input
    mapper: Any = None
    batched: bool = False


class Program(Struct, kw_only=True):
    """One round's code and settings. Each attempt gets a copy of its own; see `fastmr.code`."""

    sources: list[MappedInput]
    output: Output
    reducers: int
    reducer: Any = None
    batch_reducer: Any = None
    combiner: Any = None
    partitioner: Callable[[Any, int], int] | None = None
    total_order: bool = False
    sort_values: bool = False
    skip_bad_records: int = 0
    profile: bool = False
    task_timeout: float = 600.0
    side_files: list[str] = []
    """Their names."""
    fan_in: int | None = None
    """Most runs in one merge. None: as many as memory and the open-file limit allow."""


class Task(Struct, kw_only=True, omit_defaults=True):
    """One attempt at one task."""

    kind: Kind
    index: int
    of: int = 1
    """How many tasks its phase has."""
    attempt: int = 0
    splits: bytes = b""
    """Sample and map: a pickled list of (index into `Program.sources`, `Split`)."""
    sample_records: int = 0
    """Sample: about how many records to draw."""
    boundaries: list[bytes] = []
    """Map, under total order: what `task.sampling.boundaries` chose."""
    crashed: dict[int, str] = {}
    """Records (in reduce, keys) to skip because they crashed the interpreter: ordinal in the task -> how it died."""
    share_above: int = 0
    """Reduce: if its input has more bytes than this, it may answer with `Done.cuts` for up to `pieces` pieces."""
    pieces: int = 1
    key_range: tuple[bytes, bytes] | None = None
    """Reduce: only these keys, into the file `PIECE` in the attempt's folder."""
    piece_files: list[str] = []
    """Reduce: write the part from these, and reduce nothing."""


class Segment(NamedTuple):
    """One partition of one map's output, somewhere in a file on this host."""

    path: str
    offset: int
    length: int
    source: int = -1
    """The map that wrote it."""
    data: bytes | None = None
    """The records of tiny segments from this map and the next ones, if they have been read and checked already."""


class AttemptEnv(Protocol):
    """What the host lends to one attempt."""

    host: str
    memory: int
    """Bytes that the attempt's buffers may take."""
    folder: str
    """An empty scratch folder. A map leaves `MAP_OUTPUT` in it and nothing else; the host removes it."""
    cell: memoryview
    """Eight writable bytes that outlive a crash: as a native int64, the ordinal of the record in user code, or -1."""

    def segments(self) -> Sequence[Segment]:
        """Reduce: this partition's segments in map order, once all are on this host. Empty ones may be left out."""

    def open_input(self, path: str) -> IO[bytes] | None:
        """A seekable stream of an input file that only another host holds; None if this host can open it."""

    def create(self, name: str) -> IO[bytes]:
        """A file that appears as `name` in the output only if this attempt commits. The task closes it.

        Creating a name again starts that file afresh. Only the names in `Done.files` are committed.
        """

    def shipped(self, name: str) -> str:
        """The path on this host of a file sent with `files=`."""


MAP_OUTPUT = "map-output"
PIECE = "piece"


class Skipped(Struct, omit_defaults=True):
    """A record, or in reduce a key, that was left out."""

    phase: str
    file: str | None
    offset: int | None
    content: str
    error: str
    key: str | None = None
    """Of a record that is a pair, and so has no offset: its repr, shortened."""
    round: int = 0
    """Of a record with no offset, in a run of several rounds."""

    @property
    def place(self) -> str:
        offset = None if self.offset is None else f"offset {self.offset}"
        words = self.round and f"round {self.round}", self.file, offset, self.key and f"key {self.key}"
        return ", ".join(str(each) for each in words if each) or self.phase


class HeavyKey(Struct, omit_defaults=True):
    """One of the keys with the most bytes, values or time in a task."""

    key: str
    """Its repr, shortened."""
    size: int
    records: int = 0
    checksum: int = 0
    """Tells it from other keys that are shortened alike."""
    seconds: float = 0.0
    """In the reducer, if that was long enough to be seen."""


class Progress(Struct):
    """How far a running attempt has come. If `steps` stands still, so does the attempt."""

    fraction: float
    steps: int
    counters: dict[str, int]
    status: str = ""
    """What the task last said of itself."""
    slow_keys: list[HeavyKey] = []
    """Reduce: the keys that have taken longest so far, which may include the one at hand."""


class Done(Struct, kw_only=True, omit_defaults=True, tag=True):
    """The result of an attempt that succeeded."""

    counters: dict[str, int] = {}
    seconds: dict[str, float] = {}
    """Time by activity: `user` (with reading the input), `sort`, `spill`, `shuffle`, `merge`, `output`."""
    files: list[str] = []
    """The names given to `AttemptEnv.create` that are to be committed: the part, then side outputs."""
    digest: int = 0
    """Map: 63 bits that differ if the output differs."""
    heavy_keys: list[HeavyKey] = []
    skipped: list[Skipped] = []
    sample: list[tuple[bytes, float]] = []
    """Sample: encoded keys, each with the number of pairs it stands for."""
    cuts: list[bytes] = []
    """Reduce: nothing has been done yet, but for finding the keys at which to divide the partition."""
    profile: bytes = b""
    """With `Program.profile`: marshalled pstats data."""


Cause = Literal["user", "crash", "input", "unreadable", "corrupt", "lost", "host", "output"]
"""Whose fault a failure is:

user        their code raised, hung or ended its process; a retry may pass
crash       the interpreter died in their code, at a known record
input       bad data, which no retry will mend
unreadable  this host lacks an input file or may not read it; another may
corrupt     damaged engine data
lost        a host that was needed is gone, or does not answer
host        this machine, such as a full scratch disk
output      the output folder or store could not be written
"""


class Failed(Struct, kw_only=True, omit_defaults=True, tag=True):
    """The one description of a failure, of an attempt or of a whole round."""

    cause: Cause
    message: str
    """Complete and ready to show: the task, host, file and offset, and the user's traceback."""
    source: int = -1
    """corrupt: the map that wrote the data, or -1 for the attempt's own spill."""
    ordinal: int = -1
    signal: str = ""
    """crash: the record's place in the task, and what killed the process."""
    skipped: list[Skipped] = []
    """The bad records, if there were too many."""
