"""The messages between an agent and its slots."""

from msgspec import field

from fastmr.task.spec import Done, Failed, Segment, Task
from fastmr.wire.messages import Beat, Data, Message, Read


class Load(Message):
    """What all attempts of a round share. A slot gets it before its first."""

    host: str
    memory: int
    reducers: int
    token: str
    program: bytes
    destination: bytes
    environment: bytes
    unpacked: str
    """On a remote host, the folder that holds the job's modules and side files."""
    blob_folder: str


class Assign(Message):
    serial: int
    task: Task
    folder: str
    elsewhere: list[bytes] = field(default_factory=list)
    local: list[tuple[int, str]] = field(default_factory=list)
    """Reduce: each map whose output is on this host, in order, with its file."""
    same_local: bool = False
    """`local` is left out, being what this slot was last sent. Else the messages would grow as M x R."""
    fetched: list[Segment] = field(default_factory=list)


class Outcome(Message):
    result: Done | Failed
    uploads: dict[str, str] = field(default_factory=dict)
    """Output files that were written to scratch because this host cannot reach the output folder: name -> path."""
    input_lost: bool = False


ToSlot = Load | Assign | Data
FromSlot = Beat | Read | Outcome
