"""Finds which of the job's input files are on this host."""

import os
import pickle
import zlib

from fastmr.formats.listing import list_files
from fastmr.wire.messages import HeldFile

_END = 4096


def survey(question: bytes) -> tuple[list[list[int]], list[list[HeldFile]], set[bytes]]:
    """`Ready.same`, `Ready.other`, and all the paths in them: the only input that this host will serve."""
    all_same, all_other, paths = [], [], set()
    for patterns, listing in pickle.loads(question):
        positions = {file: position for position, file in enumerate(listing)}
        same, other = [], []
        for file in list_files(patterns, missing_ok=True):
            paths.add(path := os.fsencode(file.path))
            if file in positions:
                same.append(positions[file])
            else:
                other.append(HeldFile(path, file.size, file.modified, probe(path, file.size)))
        all_same.append(same)
        all_other.append(other)
    return all_same, all_other, paths


def probe(path: bytes, size: int) -> int:
    with open(path, "rb", 0) as file:
        return zlib.crc32(os.pread(file.fileno(), _END, 0) + os.pread(file.fileno(), _END, max(size - _END, 0)))
