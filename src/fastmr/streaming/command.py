"""`Command`, a program as one of a job's functions, and `Pipe`, a program as a step of a dataset."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from io import BytesIO
from itertools import chain, islice
from operator import itemgetter
from typing import Any

from fastmr._native.lines import LineRecords
from fastmr._native.piping import Cutter, item_blocks, record_blocks
from fastmr._native.streams import CallingSink, Sink, Source, emit
from fastmr._native.text import TextWriter, to_json
from fastmr.errors import UsageError
from fastmr.formats.base import Pair, Split
from fastmr.streaming.child import Launch
from fastmr.streaming.exchange import Exchange, Pour
from fastmr.task.context import context

Words = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class _Program:
    def __init__(self, command: Words, taker: str) -> None:
        words = [command] if isinstance(command, str | os.PathLike) or not isinstance(command, Iterable) else [*command]
        if not words or not command or not all(isinstance(word, str | os.PathLike) for word in words):
            raise UsageError(
                f"{taker} takes a command line, or a list of a program and its arguments, not {command!r}."
            )
        self._command = command if isinstance(command, str) else tuple(map(os.fsdecode, words))
        if "\0" in "".join(self._command):
            raise UsageError(f"A command cannot hold a NUL character, as {command!r} does.")

    def _exchange(self) -> Exchange:
        command, task = self._command, context()
        launch = Launch(("/bin/sh", "-c", command), command) if isinstance(command, str) else None
        files = {name: task.file(name) for name in task._side_files}
        return Exchange(launch or Launch(command, shlex.join(command)), files or None)


class Pipe(_Program):
    def __init__(self, command: Words) -> None:
        super().__init__(command, "pipe")

    def __call__(self, items: Iterable[Any]) -> Iterator[str]:
        with closing(self._exchange().pull(item_blocks(items, str))) as blocks:
            for block in blocks:
                yield from str(block[:-1], "utf-8", "surrogateescape").split("\n")


class Command(_Program):
    """A program as a job's mapper, combiner or reducer, started once in each task. A str is run by the shell.

    A mapper reads a line for each record's value, or with `keys` reads `key<TAB>value`. A combiner or reducer reads
    such lines in key order. Each line that it writes is cut at the first tab, into a pair of str; or (line, None).

    >>> fastmr.Job(fastmr.Command("cut -f 3"), fastmr.Command("uniq -c"))
    """

    def __init__(self, command: Words, *, keys: bool = False) -> None:
        super().__init__(command, "Command")
        self._keys = bool(keys)

    def __repr__(self) -> str:
        return f"Command({self._command!r})"

    def __call__(self, records: Iterable[Pair], /, *others: Any) -> Iterator[Pair]:
        """Map records as one task would."""
        if others:
            raise UsageError("A Command takes a whole task. Give it to Job as the mapper, combiner or reducer.")
        return self._pairs(records)

    def _pairs(self, records: Iterable[Pair]) -> Iterator[Pair]:
        pairs: list[Pair] = []
        cutter = _cutter(CallingSink(lambda *pair: pairs.append(pair)))
        with closing(self._exchange().pull(self._blocks(records))) as blocks:
            for block in blocks:
                cutter.cut(block)
                yield from pairs
                pairs.clear()

    def _blocks(self, records: Iterable[Pair]) -> Iterator[bytes]:
        if self._keys:
            return _pair_blocks(records)
        if isinstance(records, LineRecords):
            return record_blocks(records)
        return item_blocks(
            map(itemgetter(1), records), lambda value: value if isinstance(value, str) else to_json(value)
        )

    def _map_splits(self, splits: Iterable[tuple[Split, Source]], sink: Sink) -> None:
        cutter, given = _cutter(sink), chain.from_iterable(self._blocks(records) for _, records in splits)
        with closing(self._exchange().pull(given)) as blocks:
            for block in blocks:
                cutter.cut(block)

    def _take_all(self, pour: Pour, sink: Sink) -> None:
        self._exchange().push(pour, TextWriter, _cutter(sink))


def _cutter(sink: Sink) -> Cutter:
    return Cutter(sink, b"\t", 1, text=True)


def _pair_blocks(records: Iterable[Pair]) -> Iterator[bytes]:
    records = iter(records)
    while True:
        emit(islice(records, 1000), writer := TextWriter(stream := BytesIO()))
        writer.close()
        if not writer.records:
            return
        yield stream.getvalue()
