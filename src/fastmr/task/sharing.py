"""Shares a heavy partition among a host's slots: finding its key ranges, reducing one, and writing the part from them.

The part must be what one pass would have written. That holds if each piece leaves the reducer as it found it, so a
piece that does not is a failure, and the agent then reduces the partition whole.
"""

import os
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from fastmr._native.pairs import PairsBlocks, PairsWriter
from fastmr._native.ranges import replay, sample_keys
from fastmr._native.streams import Sink
from fastmr.code.walk import Walk
from fastmr.errors import JobError
from fastmr.spec import PIECE, Program, Segment
from fastmr.task.merging import reader_of

_SAMPLES_PER_PIECE = 64
_LARGEST_SHARE = 0.8
"""Where one key has more than this, little would be gained."""


def find_cuts(program: Program, segments: Sequence[Segment], pieces: int) -> list[bytes]:
    """The first key of each piece but the first."""
    size = sum(segment.length for segment in segments)
    every, chance, keys = max(size // (pieces * _SAMPLES_PER_PIECE), 1), random.Random(0), []
    for segment in segments:
        with closing(reader_of(segment)) as reader:
            keys += sample_keys(reader, every, chance.randrange(every), program.sort_values)
    if not keys or max(Counter(keys).values()) > _LARGEST_SHARE * len(keys):
        return []
    keys.sort()
    return sorted({keys[len(keys) * piece // pieces] for piece in range(1, pieces)} - {keys[0]})


@contextmanager
def piece_output(program: Program, folder: str) -> Iterator[Sink]:
    before = _state(program)
    with open(os.path.join(folder, PIECE), "wb") as file:
        writer = PairsWriter(file)
        yield writer
        writer.close()
    if _state(program) != before:
        raise JobError("The reducer carries state from one key to the next.")


def join_pieces(program: Program, paths: Sequence[str], sink: Sink) -> None:
    for path in paths:
        with open(path, "rb") as file:
            replay(PairsBlocks(file, path), sink, program.sort_values)


def _state(program: Program) -> object:
    """All that the reducer can reach, and the task's random streams."""
    numpy = sys.modules.get("numpy.random")
    return Walk().code_digest((program.reducer, random.getstate(), numpy and numpy.get_state()))
