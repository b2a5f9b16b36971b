"""The messages between the driver and an agent.

An attempt is known by its `serial`, which is unique within one output folder, also across resumed runs.
A link delivers in order, so all that follows a `Begin` is about that round until the agent answers with `Ready`.
"""

from typing import Literal, NamedTuple

from msgspec import Struct

from fastmr.task.spec import Done, Failed, Progress, Task


class HostSettings(Struct, frozen=True):
    """How one host is to work. What is None or empty comes from the run's options, or else the agent decides."""

    name: str
    slots: int | None = None
    memory: int | None = None
    scratch: tuple[str, ...] = ()
    port: int | None = None
    """Where the shuffle server listens."""
    address: str | None = None
    """How other hosts reach this one; None on the driver's machine. If it is the host's own, only it is listened on."""


class Peer(Struct, frozen=True, array_like=True):
    """A host's shuffle server."""

    id: int
    name: str
    address: str | None
    """None: the driver's machine."""
    port: int


class Location(NamedTuple):
    """Where the committed output of a map is."""

    map: int
    serial: int
    host: int


class HeldFile(NamedTuple):
    """An input file as one host sees it."""

    path: bytes
    size: int
    modified: int
    probe: int
    """A hash of its two ends, which tells a copy from another file of the same name and size."""


class Message(Struct, tag=True, array_like=True):
    pass


class Beat(Message):
    """Either way: a sign of life. From an agent it carries the progress of its running attempts, by serial."""

    progress: dict[int, Progress] = {}
    shuffled: int = 0
    """Bytes fetched since the last beat."""


# From the driver.


class Setup(Message):
    id: int
    settings: HostSettings
    distributed: bool
    driver_address: str
    compression: str | None
    timeout: float
    nonce: bytes
    """Makes the shuffle's secret particular to this run."""


class Begin(Message):
    round: int
    token: str
    """Names the round's scratch folders. A resumed run has the token of the run that it continues."""
    stale_token: str = ""
    """That of an interrupted run which will not be resumed, or empty."""
    maps: int = 0
    reducers: int = 0
    program: bytes = b""
    destination: bytes = b""
    """A pickled `Destination`."""
    bundle: bytes = b""
    """For a remote host: the job's modules and side files, unless it has them from the last round."""
    environment: bytes = b""
    """For the driver's own host: its pickled (sys.path, working folder, side files)."""
    survey: bytes = b""
    """For a remote host: the pickled (patterns, listing on the driver) of each input."""
    blobs: dict[str, bytes] = {}
    """Those of the program's blobs that the host has not been sent yet."""


class Run(Message):
    """`task.boundaries` is sent with a host's first map only."""

    serial: int
    task: Task
    elsewhere: dict[bytes, Peer | None] = {}
    """The task's input files that this host lacks, each with a host that has it. None is the driver."""


class Kill(Message):
    serial: int


class Reserve(Message):
    """The partitions that this host will probably reduce next, and so should fetch now."""

    partitions: list[int]


class Published(Message):
    peers: list[Peer]
    locations: list[Location]
    """A host of -1 withdraws the map's earlier location."""


class Data(Message):
    """The answer to `Read`."""

    serial: int
    data: bytes = b""
    file_size: int = 0
    error: str = ""


class End(Message):
    """The round is over: stop its attempts and remove its scratch."""


class Stop(Message):
    """The run is over. An agent whose link ends without this keeps its map output for a resumed run."""


# From an agent.


class Joined(Message):
    name: str
    slots: int
    memory: int
    address: str | None
    port: int


class Leaving(Message):
    reason: str


class Ready(Message):
    round: int
    same: list[list[int]]
    """For each surveyed input, the positions in the driver's listing of the files that this host sees unchanged."""
    other: list[list[HeldFile]]
    """For each surveyed input, the other files that it finds."""
    stamps: list[int]
    """For each surveyed input, a number that equals the driver's only if they see the same disk."""
    kept: list[int]
    """Serials of the map output that an interrupted run left here."""
    error: str = ""
    """Why the host cannot work."""
    survey_error: str = ""
    """Why it cannot tell which input it has."""


class Began(Message):
    serial: int
    slot: int


class Ended(Message):
    serial: int
    result: Done | Failed
    stdout: str = ""
    stderr: str = ""
    mishap: Literal["", "crash", "input-host"] = ""
    """crash: the interpreter died in user code, at record `ordinal`. input-host: the input's holder did not answer."""
    ordinal: int = -1
    signal: str = ""


class Read(Message):
    """Asks for bytes of an input file that only the driver has."""

    serial: int
    path: bytes
    offset: int
    size: int


class Upload(Message):
    """The next bytes of an output file, from a host that cannot write to the output folder. No bytes ends the file."""

    round: int
    serial: int
    name: str
    data: bytes


class Missing(Message):
    """The output of this map attempt is gone or damaged."""

    map: int
    serial: int
    reason: str


class Unreachable(Message):
    host: int
    reason: str


ToAgent = Beat | Setup | Begin | Run | Kill | Reserve | Published | Data | End | Stop
FromAgent = Beat | Joined | Leaving | Ready | Began | Ended | Read | Upload | Missing | Unreachable
