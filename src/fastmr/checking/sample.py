"""A bounded sample of a job's input, as an input that real tasks can read.

A sample is a list of pieces spread evenly over each source. A piece is one of the source's own splits or, where those
are too large or too few, a range of the records in one. Mappers see the same keys, values and paths as in a real run.
"""

import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextvars import copy_context
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

from fastmr.formats import hooks
from fastmr.formats.base import Input, Pair, Split
from fastmr.formats.opening import LAST_RANGE, RANGE, WHOLE, FileSplit, Members
from fastmr.job import Mapped
from fastmr.spec import MappedInput

PIECES = 16
SMALLEST_SPLIT = 4 << 10
MOST_SPLITS = 100_000


class Piece(NamedTuple):
    split: Split
    size: float
    """The bytes of input that it stands for."""
    records: range | None = None
    """None: all of the split."""


class Portion(Input):
    """Chosen pieces of another input, each a split of its own."""

    def __init__(self, whole: Input, pieces: Sequence[Piece]) -> None:
        self._whole, self._pieces = whole, pieces

    def splits(self, split_size: int) -> Iterator[Split]:
        for piece in self._pieces:
            yield Split(piece.split.path or "input", piece.split.start, max(int(piece.size), 1), piece)

    def __reduce__(self) -> tuple[Any, ...]:
        return Portion, (self._whole, ())  # The pieces travel in the splits.

    def _parts(self, split: Split) -> Iterator[Split]:
        inner, _, wanted = split.detail
        if wanted is None:
            for part in self._whole._parts(inner):
                yield Split(part.path or "input", part.start, max(part.size, 1), Piece(part, part.size))
        else:
            yield split

    def read(self, split: Split) -> Iterable[Pair]:
        inner, _, wanted = split.detail
        if wanted is None:
            return self._whole.read(inner)
        return islice(_records(self._whole, inner), wanted.start, wanted.stop)

    def batches(self, split: Split) -> Iterator[Any]:
        inner, _, wanted = split.detail
        start, stop = (0, 1 << 62) if wanted is None else (wanted.start, wanted.stop)
        for part in [inner] if wanted is None else self._whole._parts(inner):
            for batch in self._whole.batches(part):
                if start < len(batch):
                    yield batch[start:stop]
                start, stop = max(start - len(batch), 0), stop - len(batch)
                if stop <= 0:
                    return


def _records(input: Input, split: Split) -> Iterator[Pair]:
    return chain.from_iterable(map(input.read, input._parts(split)))


class Sample(NamedTuple):
    sources: Sequence[MappedInput]
    pieces: Sequence[Sequence[Piece]]
    """Of each source."""
    input_size: float

    @property
    def size(self) -> float:
        return sum(piece.size for pieces in self.pieces for piece in pieces)

    def inputs(self) -> list[Mapped]:
        return [
            Mapped(Portion(source.input, pieces), **{"batch_mapper" if source.batched else "mapper": source.mapper})
            for source, pieces in zip(self.sources, self.pieces, strict=True)
        ]

    def part(self, fraction: float) -> "Sample":
        """About this fraction of each source's sample."""
        return self._replace(pieces=[_part(pieces, fraction) for pieces in self.pieces])

    def divided(self) -> "Sample":
        """The same records, in at least `PIECES` pieces for each source that has as many records."""
        return self._replace(
            pieces=[[part for piece in each for part in _cut(piece, -(-PIECES // len(each)))] for each in self.pieces]
        )


def draw(sources: Sequence[MappedInput], budget: int, patience: float = 0) -> Sample:
    """About `budget` bytes, shared among the sources by their size, and at least one record of each piece.

    For each source, up to `patience` seconds go to measuring the splits that are too large to take whole.
    """
    sizes = [source.input._size() if hasattr(source.input, "_size") else budget for source in sources]
    least, context = min(budget, SMALLEST_SPLIT), copy_context()
    context.run(hooks.bad_record.set, lambda *_: None)  # The tasks will report or skip it.
    drawn = [
        context.run(_draw, source.input, size, max(budget * size / max(sum(sizes), 1), least), patience)
        for source, size in zip(sources, sizes, strict=True)
    ]
    return Sample(sources, [pieces for pieces, _ in drawn], sum(size for _, size in drawn))


def _draw(input: Input, size: int, budget: float, patience: float) -> tuple[list[Piece], float]:
    """The pieces of one source, and the size of all of it."""
    split_size = max(int(min(budget, size) / PIECES), size // MOST_SPLITS, SMALLEST_SPLIT)
    splits = list(_quick_to_reach(input.splits(split_size)))
    if not splits:
        return [], 0
    stated = sum(split.size for split in splits)
    chosen = _spread(splits, max(round(len(splits) * budget / stated) if stated else 0, PIECES))
    if len(chosen) >= PIECES and 0 < sum(split.size for split in chosen) <= 1.5 * budget:
        return [Piece(split, split.size) for split in chosen], stated
    heads = [_head(input, split, budget / len(chosen), patience / len(chosen)) for split in chosen]
    return [head for head, _ in heads], stated or sum(whole for _, whole in heads) * len(splits) / len(chosen)


def _quick_to_reach(splits: Iterable[Split]) -> Iterator[Split]:
    """With each compressed file as one split, since reaching a later range may take decoding all before it."""
    for split in splits:
        members = split.detail if isinstance(split.detail, Members) else None
        part = members.part if members else split.detail
        if not isinstance(split, FileSplit) or part not in (RANGE, LAST_RANGE):
            yield split
        elif part == LAST_RANGE:
            yield Split(split.path, 0, split.start + split.size, Members(members.wanted) if members else WHOLE)


def _head(input: Input, split: Split, budget: float, seconds: float) -> tuple[Piece, float]:
    """The first `budget` bytes of a split's records, and the size of the whole split.

    What share of the split they are is known exactly if the rest can be counted in time, and otherwise guessed from
    the size of the records in memory.
    """
    records = _records(input, split)
    taken = size = 0
    for _, value in records:
        taken += 1
        size += len(value) + 1 if isinstance(value, str | bytes) else len(pickle.dumps(value))
        if size >= budget:
            break
    total, deadline = float(taken), time.monotonic() + seconds
    while more := sum(1 for _ in islice(records, 100)):
        total += more
        if time.monotonic() > deadline:
            total = max(total, taken * split.size / size)
            break
    whole = split.size or size * total / max(taken, 1)
    return Piece(split, whole * taken / total if total else whole, range(taken)), whole


def _part(pieces: Sequence[Piece], fraction: float) -> list[Piece]:
    if len(pieces) >= PIECES:
        return _spread(pieces, round(len(pieces) * fraction))
    return [_cut(piece, round(1 / fraction))[0] for piece in pieces]


def _cut(piece: Piece, count: int) -> list[Piece]:
    """A range of records as up to `count` ranges. A whole split stays whole."""
    records = len(piece.records or ())
    bounds = sorted({records * index // count for index in range(count + 1)})
    parts = [range(start, stop) for start, stop in pairwise(bounds)]
    return [Piece(piece.split, piece.size * len(part) / records, part) for part in parts] or [piece]


def _spread(items: Sequence[Any], count: int) -> list[Any]:
    """`count` of the items, evenly spaced; at least one if there is one."""
    count = min(max(count, 1), len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
