"""The messages between an agent and its slots."""

from msgspec import field

from fastmr.spec import Done, Failed, Segment, Task
from fastmr.wire.messages import Beat, Data, Message, Read


class Load(Message, kw_only=True):
    """What all attempts of a round share. A slot gets it before its first."""

    host: str
    memory: int
    reducers: int
    token: str
    program: bytes
    blobs: str
    """The folder that holds the blobs, under their digests."""
    destination: bytes
    keep: bytes
    """The folder for the round's parts, if they stay on this host."""
    kept: tuple[bytes, bytes]
    """The folder of all kept rounds, as the driver names it and as it is here."""
    environment: bytes
    unpacked: str
    """On a remote host, the folder that holds the job's modules and side files."""


class Assign(Message):
    serial: int
    task: Task
    folder: str
    elsewhere: list[bytes] = field(default_factory=list)
    local: list[tuple[int, str]] = field(default_factory=list)
    """Reduce: each map whose output is on this host, in order, with its file."""
    same_local: bool = False
    """`local` is left out, being what this slot was last sent. Else the messages would grow as M x R."""
    same_boundaries: bool = False
    """Likewise for `task.boundaries`."""
    fetched: list[Segment] = field(default_factory=list)


class Outcome(Message):
    result: Done | Failed
    uploads: dict[str, str] = field(default_factory=dict)
    """Output files that were written to scratch because this host cannot reach the output folder: name -> path."""


def upload_folder(folder: str) -> str:
    """Where the attempt with this scratch folder keeps the output that the agent is to upload."""
    return f"{folder}-output"


ToSlot = Load | Assign | Data
FromSlot = Beat | Read | Outcome
