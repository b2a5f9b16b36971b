"""Finds which of the job's input files are on this host."""

import os
import pickle
import zlib

from fastmr.formats.listing import FileInfo, list_files
from fastmr.wire.messages import HeldFile, Ready

_END = 4096


def survey(question: bytes, ready: Ready) -> set[bytes]:
    """Fill in the answer, and return the paths found: the only input that this host will serve."""
    paths = set()
    for patterns, listing in pickle.loads(question):
        positions = {file: position for position, file in enumerate(listing)}
        same, other = [], []
        for file in list_files(patterns, missing_ok=True):
            paths.add(path := os.fsencode(file.path))
            if file in positions:
                same.append(positions[file])
            else:
                other.append(HeldFile(path, file.size, file.modified, probe(path, file.size)))
        ready.same.append(same)
        ready.other.append(other)
        ready.stamps.append(stamp(listing) if len(same) == len(listing) else 0)
    return paths


def stamp(listing: list[FileInfo]) -> int:
    """When the first file's inode last changed, which no copy can keep; 0 if there is none."""
    try:
        return os.stat(listing[0].path).st_ctime_ns
    except (IndexError, OSError):
        return 0


def probe(path: bytes, size: int) -> int:
    with open(path, "rb", 0) as file:
        return zlib.crc32(os.pread(file.fileno(), _END, 0) + os.pread(file.fileno(), _END, max(size - _END, 0)))
