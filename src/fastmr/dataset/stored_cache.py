"""`cache(folder)`: a source whose items are kept between runs, file by file.

Each of the dataset's inputs takes one round, which is also where the hosts say what files they have. It maps the files
that have no entry, a split to a task, and repeats the counts and skipped records of those that have one. The driver
stores its parts, so only the driver needs to see the folder. The next round reads the entries in input order.

The first round's identity is that of the code and all the files, whatever is cached, so that a run can be resumed.
"""

import json
import logging
import os
import pickle
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from copy import copy
from typing import IO, TYPE_CHECKING, Any

from xxhash import xxh3_128_hexdigest

from fastmr._native.pairs import PairsWriter
from fastmr.dataset.cache_folder import CacheFolder, Entry
from fastmr.dataset.graph import KEEP, Branch, Kept, Read, Round
from fastmr.dataset.steps import KEPT
from fastmr.engine import file_identity, mapping_digest
from fastmr.errors import UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Input, Pair, Split, Writer
from fastmr.formats.compression import CompressingWriter
from fastmr.formats.files import FileInfo, FileInput
from fastmr.formats.pairs import Pairs, PairsOutput
from fastmr.formats.stores import is_url
from fastmr.job import Job, Mapped
from fastmr.result import Result
from fastmr.task.context import context, counter

if TYPE_CHECKING:
    from fastmr.dataset.execution import Execution

_log = logging.getLogger("fastmr")
_held: "weakref.WeakKeyDictionary[Execution, dict[Any, Any]]" = weakref.WeakKeyDictionary()
"""What lasts as long as an execution: its open folders, and the rounds whose parts a resumed run would need."""


def cached_in(folder: Any, branches: tuple[Branch, ...]) -> tuple[Branch, ...]:
    """Branches with the same items."""
    if not isinstance(folder, str | os.PathLike) or not os.fspath(folder) or is_url(os.fsdecode(folder)):
        raise UsageError(f"cache takes a folder on this machine, not {folder!r:.200}.")
    path = os.path.abspath(os.path.expanduser(os.fsdecode(folder)))
    if not all(map(_reads_files, branches)):
        _log.warning(
            "cache(%r) keeps only what item steps make of input files, so the rest is computed on every run. "
            "Put it before any step by key, sort, shuffle, distinct or other cache.",
            os.fsdecode(folder),
        )
    return tuple(
        Branch(StoredCache(path, branch, number, len(branches))) if _reads_files(branch) else branch
        for number, branch in enumerate(branches)
    )


def _reads_files(branch: Branch) -> bool:
    """A subclass that makes its own splits may mix files in them."""
    input = branch.source.input if isinstance(branch.source, Read) else None
    return isinstance(input, FileInput) and type(input).splits.__module__.startswith("fastmr.formats.")


class StoredCache(Kept):
    """Branch `number` of the `count` that share the folder."""

    def __init__(self, folder: str, branch: Branch, number: int, count: int) -> None:
        super().__init__((branch,))
        assert isinstance(branch.source, Read)
        self._folder, self._number, self._count = folder, number, count
        self._branch, self._read = Branch(branch.source, (*branch.steps, KEEP)), branch.source

    def describe(self, numbers: dict[Round, int]) -> str:
        return f"{super().describe(numbers)}, cached in {self._folder}"

    def make(self, execution: "Execution") -> list[Read]:
        layout, number = self._read.layout, self._number
        if execution.placed and (not layout.numbered or self._branch.has_task_step()):
            _log.warning(
                "The cache in %s is not used: here sample, shuffle or cache() needs each item's place, which for this "
                "input, or after map_partitions or pipe, depends on the other files.",
                self._folder,
            )
            return super().make(execution)
        held, job, files = _held.setdefault(execution, {}), Job(name=self.round.name()), copy(self._read.input)
        options = execution._allowance({"reducers": 0, "split_size": execution.options.split_size})
        mapped = self._branch.mapped(Read(_Uncopied(files), layout), True)
        code = mapping_digest(job, mapped, execution.options)
        if self._folder not in held:
            with self._explained():
                held[self._folder] = CacheFolder(self._folder)
            weakref.finalize(execution, held[self._folder].close)
        folder = held[self._folder]
        stock = _Stock(folder, number, files, code, may_skip=options["skip_bad_records"] > 0)
        result = execution._counted(execution.run.step(job, [Mapped(stock), mapped], pairs=stock.output, **options))
        held[object()] = result
        parts = execution.run.fetch(result, hold=False) if stock.missing() else []
        with self._explained():
            stock.store(parts, resumed=execution.options.resume)
            folder.keep_only(number, self._count, stock.entries())
        pieces = [folder.piece_path(number, piece) for _, entry in stock.entries() for piece in entry.pieces]
        return [Read(_Pieces(pieces), KEPT)]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(
                f"The cache in {self._folder} cannot be written: {error}. Choose another folder."
            ) from None


class _Uncopied(Result):
    """Gives the engine this very input, where it would take a copy, so that its listing can be seen afterwards."""

    def __init__(self, input: FileInput) -> None:
        self.files, self._given = [], input

    def _input(self) -> Input:
        return self._given


class _Stock(Input):
    """Which of an input's files have entries. As an input it has no records, and repeats what those entries noted."""

    def __init__(self, folder: CacheFolder, branch: int, files: FileInput, code: str, *, may_skip: bool) -> None:
        self._folder, self._branch, self._files, self._code, self._may_skip = folder, branch, files, code, may_skip
        self._found: dict[FileInfo, tuple[str, Entry | None]] = {}
        self.output = _NotedPairs()
        files._choose = self._without_entry

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (_Stock,)

    def _identity(self) -> str:
        return "cache"

    def _size(self) -> int:
        return 0

    def splits(self, split_size: int) -> Iterator[Split]:
        self.output.missing = xxh3_128_hexdigest(json.dumps(self.missing()).encode())
        counters: Counter[str] = Counter()
        for _, entry in self.entries():
            counters.update(entry.counters)
        skipped = [record for _, entry in self.entries() for record in entry.skipped]
        if counters or skipped:
            yield Split(detail=(counters, skipped))

    def read(self, split: Split) -> list[Pair]:
        counters, skipped = split.detail
        for name, count in counters.items():
            counter(name).add(count)
        for record in skipped:
            hooks.bad(*record)
        return []

    def missing(self) -> list[FileInfo]:
        return self._without_entry(self._files._list())

    def entries(self) -> list[tuple[str, Entry]]:
        """In input order, with their keys."""
        return [(key, entry) for key, entry in map(self._found.__getitem__, self._files._list()) if entry]

    def store(self, parts: list[str], *, resumed: bool) -> None:
        """Make entries of the missing files from the round's parts."""
        missing = {file.path: file for file in self.missing()}
        made: defaultdict[str, list[tuple[str, dict[str, Any]]]] = defaultdict(list)
        for path in parts:
            with open(path, "rb") as part:
                notes, size = _NotedPairs.notes_in(part)
                if notes["file"] in missing:
                    made[notes["file"]].append((self._folder.add_piece(self._branch, part, size), notes))
        for path, file in missing.items():
            if resumed and file.size and not made[path]:
                raise UsageError(
                    f"{self._folder.path} has lost its entry for {path} since the run was interrupted. "
                    "Run it again without resume."
                )
            key, entry = self._found[file][0], Entry(path, [], Counter(), [])
            for piece, notes in made[path]:
                entry.pieces.append(piece)
                entry.counters.update(notes["counters"])
                entry.skipped.extend(notes["skipped"])
            if not any(notes["side"] for _, notes in made[path]):  # Or the next run would lack the side output.
                self._folder.add(self._branch, key, entry)
            self._found[file] = key, entry

    def _without_entry(self, listing: list[FileInfo]) -> list[FileInfo]:
        if new := [file for file in listing if file not in self._found]:
            if inside := [file.path for file in new if os.path.dirname(file.path) == self._folder.path]:
                raise UsageError(f"The input includes the cache's own {inside[0]}. Put the cache in another folder.")
            with ThreadPoolExecutor(8) as pool:
                self._found.update(zip(new, pool.map(self._find, new), strict=True))
        return [file for file in listing if self._found[file][1] is None]

    def _find(self, file: FileInfo) -> tuple[str, Entry | None]:
        changed = None  # Unlike the time of modification, this one cannot be set back.
        if not self._files._in_store(file.path):
            with suppress(OSError):
                changed = os.stat(file.path).st_ctime_ns
        key = xxh3_128_hexdigest(ascii((self._code, *file_identity(self._files, file), changed)).encode())
        entry = self._folder.find(self._branch, key)
        return key, None if entry and entry.skipped and not self._may_skip else entry


class _NotedPairs(PairsOutput):
    """A part is a `pairs` file, then the task's notes as JSON, and then the size of those as a u64."""

    missing = ""
    """A digest of the files to map. A round that was interrupted goes on only if they are the same."""

    def open(self, stream: IO[bytes]) -> Writer:
        return _NotedWriter(PairsWriter(stream), stream)

    @staticmethod
    def notes_in(part: IO[bytes]) -> tuple[dict[str, Any], int]:
        """And the size of the pairs, at whose start this leaves the stream."""
        end = part.seek(-8, os.SEEK_END)
        start = part.seek(end - int.from_bytes(part.read(8), "little"))
        notes = json.loads(part.read(end - start))
        part.seek(0)
        return notes, start


class _NotedWriter(CompressingWriter):
    def close(self) -> None:
        self.sink.close()
        task = context()
        ((_, split),) = pickle.loads(task._task.splits)
        skipped = [(each.file, each.offset, each.content, each.error) for each in task._skipped]
        notes = {"file": split.path, "counters": task._counts, "skipped": skipped, "side": task._has_side_output}
        text = json.dumps(notes).encode()
        self._target.write(text + len(text).to_bytes(8, "little"))


class _Pieces(Pairs):
    """In the order given, and as often as given: two files with the same items have the same piece."""

    def splits(self, split_size: int) -> Iterator[Split]:
        of_file = defaultdict(list)
        for split in super().splits(split_size):
            of_file[split.path].append(split)
        return (split for path in self._patterns for split in of_file[path])
