"""Generating gensort records and validating them, each as a job, so that both use every worker."""

import io
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import IO, Any, NamedTuple

import fastmr
from fastmr._native import gensort
from fastmr._native.gensort import KEY_SIZE, RECORD_SIZE
from fastmr._native.records import FixedRecords
from fastmr.formats.base import Pair
from fastmr.formats.files import Paths

BLOCK_RECORDS = 2_500
"""Surveyed at a time: few enough to stay in the processor's cache."""
FILE_SIZE = 64_000_000


class Generated(fastmr.Input):
    """The first `count` records."""

    def __init__(self, count: int, binary: bool) -> None:
        self._count, self._binary = count, binary

    def splits(self, split_size: int) -> Iterator[fastmr.Split]:
        step = max(split_size // RECORD_SIZE, 1)
        for first in range(0, self._count, step):
            yield fastmr.Split("", first * RECORD_SIZE, min(step, self._count - first) * RECORD_SIZE)

    def read(self, split: fastmr.Split) -> Iterable[Pair]:
        stream: Any = _Stream(split.start, split.start + split.size, self._binary)
        return FixedRecords(stream, "gensort", 0, None, RECORD_SIZE, KEY_SIZE)


class _Stream(io.RawIOBase):
    """A range of the bytes of all records."""

    def __init__(self, start: int, end: int, binary: bool) -> None:
        self._offset, self._end, self._binary = start, end, binary

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._end - self._offset)
        first, skip = divmod(self._offset, RECORD_SIZE)
        block = gensort.generate(first, (skip + size) // RECORD_SIZE + 1, self._binary)
        buffer[:size] = memoryview(block)[skip : skip + size]
        self._offset += size
        return size


def generate(count: int, output: str, binary: bool = False, **options: Any) -> fastmr.Result:
    """Write the first `count` records to the folder `output`, one file to a split."""
    options = {"split_size": FILE_SIZE, **options, "reducers": 0, "output_format": fastmr.RawOutput(b"")}
    return fastmr.Job(name="generate").run(Generated(count, binary), output, **options)


class Survey(NamedTuple):
    """What is known of a stretch of records. Surveys of neighbouring stretches can be joined."""

    records: int = 0
    checksum: int = 0
    duplicate_keys: int = 0
    """Records whose key is that of the record before."""
    disorder: int | None = None
    """The number, from 0, of the first record whose key is below the one before."""
    first_key: bytes = b""
    last_key: bytes = b""

    @classmethod
    def of(cls, block: bytes) -> "Survey":
        disorder, duplicates = gensort.survey_order(block)
        keys = block[:KEY_SIZE], block[-RECORD_SIZE:][:KEY_SIZE]
        return cls(len(block) // RECORD_SIZE, gensort.checksum(block), duplicates, disorder, *keys)

    def then(self, later: "Survey") -> "Survey":
        if not self.records or not later.records:
            return self if self.records else later
        disorder = self.disorder
        if disorder is None and later.first_key < self.last_key:
            disorder = self.records
        if disorder is None and later.disorder is not None:
            disorder = self.records + later.disorder
        duplicates = self.duplicate_keys + later.duplicate_keys + (later.first_key == self.last_key)
        totals = self.records + later.records, self.checksum + later.checksum, duplicates
        return Survey(*totals, disorder, self.first_key, later.last_key)


class Surveyed(fastmr.Records):
    """Files of records, as one `Survey` for each split: of all its records, or of those that hold `pattern`."""

    def __init__(self, paths: Paths, pattern: bytes | None) -> None:
        super().__init__(paths, RECORD_SIZE, KEY_SIZE)
        self._pattern = pattern

    def read(self, split: fastmr.Split) -> Iterator[Pair]:
        stream, end = self._open(split)
        with stream:
            blocks = _blocks(stream, split, end)
            if self._pattern is not None:
                blocks = (_holding(self._pattern, block) for block in blocks)
            survey = reduce(Survey.then, map(Survey.of, blocks), Survey())
        yield (split.path, split.start), survey


def _blocks(stream: IO[bytes], split: fastmr.Split, end: int | None) -> Iterator[bytes]:
    offset, size = split.start, BLOCK_RECORDS * RECORD_SIZE
    if offset:
        stream.seek(offset)
    while block := stream.read(size if end is None else min(size, end - offset)):
        offset += len(block)
        if rest := offset % RECORD_SIZE:
            raise fastmr.InputError(f"{split.path}, offset {offset - rest}: the last record is cut short.")
        yield block


def _holding(pattern: bytes, block: bytes) -> bytes:
    """The ASCII records that hold `pattern`. This is the oracle for grep, so it shares no code with it."""
    found, end = [], 0
    while (at := block.find(pattern, end)) >= 0:
        end = at - at % RECORD_SIZE + RECORD_SIZE
        found.append(block[end - RECORD_SIZE : end])
    return b"".join(found)


def validate(paths: Paths, pattern: bytes | None = None, **options: Any) -> Survey:
    """Survey the files, taken as one sequence in order of path."""
    # The job's summary would count surveys as records.
    surveys = fastmr.Job(name="validate").collect(Surveyed(paths, pattern), **{**options, "progress": False})
    return reduce(Survey.then, (survey for _, survey in surveys), Survey())
