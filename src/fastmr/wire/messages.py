"""The messages between the driver and an agent.

An attempt is known by its `serial`, which is unique within one output folder, also across resumed runs.
A kept part is known by its path on the driver, whichever hosts hold it. A link delivers in order, so what follows a
`Begin` is about that round.
"""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from fastmr.spec import Done, Failed, Progress, Task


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
    probe: int = 0
    """A hash of its two ends, which tells a copy from another file of the same name and size."""


class Message(Struct, tag=True, array_like=True):
    pass


class Beat(Message):
    """Either way: a sign of life. From an agent it carries the progress of its running attempts, by serial."""

    progress: dict[int, Progress] = {}
    shuffled: int = 0
    """Bytes of map output fetched since the last beat."""
    transfers: list[tuple[int, int, float]] = []
    """Since the last beat: each host that sent this one anything, the bytes, and the seconds spent waiting for them."""
    printed: list[tuple[int, list[str]]] = []
    """Since the last beat: each attempt that printed, with its standard output and error."""


class Supply(Message):
    """From an agent, a request of its `provision.receiving.Receiver`. From the driver, the answer."""

    data: bytes


# From the driver.


class Setup(Message):
    id: int
    settings: HostSettings
    distributed: bool
    driver_address: str
    compression: str | None
    timeout: float
    secret: bytes
    """The run's, for the shuffle. A link is encrypted until this message has passed, even without `encrypt`."""
    encrypt: bool = True
    variables: dict[bytes, bytes] = {}
    """For the environment of tasks."""


class Open(Message):
    token: str
    """Names the run's scratch folders. A resumed run has the token of the run that it continues."""
    stale_tokens: list[str] = []
    """Those of interrupted runs that will not be resumed."""
    resumable: bool = False
    """Whether to keep finished work if the link breaks."""
    kept: bytes = b""
    """The driver's folder of kept rounds, if the run has one."""
    local: bool = False
    """The host uses that very folder."""


class Survey(Message):
    round: int
    inputs: list[tuple[list[bytes], list[HeldFile]]]
    """The patterns of each input, with its listing on the driver."""


class Blob(Message):
    """A broadcast value, or a large table of the job. Each goes to a host once in a run."""

    digest: str
    data: bytes


class Begin(Message):
    maps: int
    reducers: int
    program_digest: str
    destination: bytes
    """A pickled `Destination`."""
    keep: bytes = b""
    """The folder for the round's parts, if they stay on the host."""
    program: bytes = b""
    """Unless the host has been sent it before."""
    bundle: bytes = b""
    """For a remote host: the job's modules and side files, unless they are as it has them."""
    environment: bytes = b""
    """For the driver's own host: its pickled (sys.path, working folder, side files)."""


class Run(Message):
    """`task.boundaries` is sent with a host's first map only."""

    serial: int
    task: Task
    elsewhere: dict[bytes, Peer | None] = {}
    """The task's input files that this host lacks, each with a host that has it. None is the driver."""


class Runs(Message):
    """Several at a time, since with short tasks, waking the other side costs more than what it then does."""

    runs: list[Run]


class Kill(Message):
    serial: int


class Reserve(Message):
    """The partitions that this host will probably reduce next, and so should fetch now."""

    partitions: list[int]


class Locations(Message):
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
    """The round is over: stop its attempts and, unless `keep`, remove its map output."""

    keep: bool = False


class Copy(Message):
    """Fetch a kept part from `source` or, with none, upload it to the driver."""

    path: bytes
    source: Peer | None


class Drop(Message):
    """Remove this folder of kept parts."""

    folder: bytes


class Stop(Message):
    """The run is over. With `keep`, finished work stays for a resumed run."""

    keep: bool = False


# From an agent.


class Joined(Message):
    name: str
    slots: int
    memory: int
    address: str | None
    port: int


class Stuck(Message):
    """In place of an empty `Beat`: the agent has not got any further since the last."""


class Leaving(Message):
    """The agent does no more work. It waits a moment for `Stop`."""

    reason: str


class Opened(Message):
    """What an earlier agent of this run left here."""

    maps: list[int]
    """Serials of map output."""
    parts: list[tuple[bytes, int]]


class Surveyed(Message):
    round: int
    same: list[list[int]] = []
    """For each input, the positions in the driver's listing of the files that this host sees unchanged."""
    other: list[list[HeldFile]] = []
    """For each input, the other files that it finds."""
    error: str = ""


class Began(Message):
    serial: int
    slot: int
    age: float = 0.0
    """Seconds for which the agent has held this message back."""


class Ended(Message):
    serial: int
    result: Done | Failed
    stdout: str = ""
    stderr: str = ""
    unseen: Sequence[str] = ("", "")
    """The ends of those two, which no beat has carried."""
    age: float = 0.0


class Reports(Message):
    """In order. An agent with a queue of attempts holds these back, until its next beat at most."""

    reports: list[Began | Ended]


class Read(Message):
    """Asks for bytes of an input file or a kept part that this host lacks."""

    serial: int
    path: bytes
    offset: int
    size: int


class Upload(Message):
    """The next bytes of an attempt's output file, or with a serial of -1, of a kept part. No bytes ends the file."""

    serial: int
    name: bytes
    offset: int
    data: bytes


class Copied(Message):
    """Answers `Copy`, unless that was an upload and went well."""

    path: bytes
    to_driver: bool
    error: str = ""


class Missing(Message):
    """The output of this map attempt is gone or damaged."""

    map: int
    serial: int
    reason: str


class Unreachable(Message):
    host: int
    reason: str


ToAgent = (
    Beat | Setup | Open | Survey | Blob | Begin | Runs | Kill | Reserve | Locations | Data | End | Copy | Drop | Stop
) | Supply
FromAgent = (
    Beat | Stuck | Joined | Leaving | Opened | Surveyed | Reports | Read | Upload | Copied | Missing | Unreachable
) | Supply
