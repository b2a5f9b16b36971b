"""Finds which of the job's input files are on this host."""

import os
import zlib

from fastmr.errors import Error
from fastmr.formats.listing import list_files
from fastmr.wire.messages import HeldFile, Survey, Surveyed

_END = 4096


def survey(question: Survey, found: set[bytes]) -> Surveyed:
    """Answer, and add the paths to `found`: the only input that this host will serve."""
    answer = Surveyed(question.round)
    try:
        for patterns, listing in question.inputs:
            positions = {file: position for position, file in enumerate(listing)}
            files = [held(file) for file in list_files(map(os.fsdecode, patterns), missing_ok=True)]
            answer.same.append([positions[file] for file in files if file in positions])
            answer.other.append([file._replace(probe=probe(file)) for file in files if file not in positions])
            found.update(file.path for file in files)
    except (OSError, Error) as error:
        return Surveyed(question.round, error=str(error))
    return answer


def held(file: tuple[str, int, int]) -> HeldFile:
    return HeldFile(os.fsencode(file[0]), file[1], file[2])


def probe(file: HeldFile) -> int:
    with open(file.path, "rb", 0) as stream:
        fd = stream.fileno()
        return zlib.crc32(os.pread(fd, _END, 0) + os.pread(fd, _END, max(file.size - _END, 0)))
