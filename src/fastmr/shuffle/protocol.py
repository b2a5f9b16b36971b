"""What is said on a shuffle connection once `wire.tls` has authenticated it.

`Fetch` is answered item by item, in order:

    int64 length    of the segment, little-endian. If negative: a frame follows with the reason why it is gone
    bytes           the segment; with compression, one frame for each `CHUNK` bytes of it

A segment is made of blocks with checksums, which the reducer verifies. `Read` is answered with one `Block`.
"""

import os
import zlib
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from fastmr.wire.messages import Data, Read

CHUNK = 1 << 20
MAX_ITEMS = 1024
MAX_REQUEST = 64 << 10
MAX_READ = 4 << 20


class Fetch(Struct, tag=True, array_like=True):
    items: list[tuple[int, int]]
    """(serial of a map attempt, partition)"""


class Block(Struct, array_like=True):
    data: Data
    checksum: int


def codec(name: str | None) -> Any:
    if name is None:
        return None
    from pyarrow import Codec

    return Codec(name)


def read_input(request: Read, locate: Callable[[bytes], bytes | None]) -> Data:
    """Answer a request for input bytes, if it is for one of the job's own files: `locate` says where those are."""
    if (path := locate(request.path)) is None or request.offset < 0 or not 0 <= request.size <= MAX_READ:
        return Data(request.serial, error="That is not a part of this job's input.")
    try:
        with open(path, "rb", 0) as file:
            fd = file.fileno()
            return Data(request.serial, os.pread(fd, request.size, request.offset), os.fstat(fd).st_size)
    except OSError as error:
        return Data(request.serial, error=f"The input {request.path.decode(errors='replace')}: {error.strerror}.")


def checksum(data: Data) -> int:
    return zlib.crc32(data.data)
