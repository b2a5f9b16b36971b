"""What is said on a shuffle connection once `wire.tls` has authenticated it.

`Fetch` is answered item by item, in order:

    int64 length    of the segment, little-endian. If negative: a frame follows with the reason why it is gone
    bytes           the segment; with compression, one frame for each `CHUNK` bytes of it

A segment is made of blocks with checksums, which the reducer verifies. `Read` is answered with one `Block`.
"""

import os
import zlib
from collections.abc import Callable

from msgspec import Struct

from fastmr.formats.streams import zstd_module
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


def compress(codec: str, chunk: bytes) -> bytes:
    """Not by pyarrow's codecs, since an ssh host is sent pyarrow only if a task imports it."""
    if codec == "lz4":
        from lz4 import block

        return bytes(block.compress(chunk, store_size=False))
    return bytes(zstd_module().compress(chunk, 1))


def decompress(codec: str, frame: bytes | bytearray, size: int) -> bytes:
    if codec == "lz4":
        from lz4 import block

        chunk = block.decompress(frame, uncompressed_size=size)
    else:
        chunk = zstd_module().ZstdDecompressor().decompress(frame, size)
    if len(chunk) != size:
        raise ConnectionError("a compressed chunk has the wrong size")
    return bytes(chunk)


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
