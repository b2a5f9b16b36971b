"""The driver's own listing of a round's input, for hosts to compare with theirs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

from fastmr.coordinator import events as ev
from fastmr.errors import InputError
from fastmr.formats.files import FileInfo, FileInput, list_files
from fastmr.formats.kept import KeptPairs
from fastmr.formats.stores import is_url
from fastmr.spec import MappedInput
from fastmr.wire import messages as wire
from fastmr.worker.survey import held, probe


class DriverListing:
    def __init__(self, sources: list[MappedInput], *, distributed: bool, named_hosts: bool) -> None:
        """Raises if the driver finds nothing under a path, unless `named_hosts` may."""
        self._all = [source.input for source in sources if isinstance(source.input, FileInput)]
        self._inputs = [input for input in self._all if distributed and on_disk(input)]
        self._missing = ""
        for input in self._all:
            try:
                input._list()
            except InputError as error:
                if not (named_hosts and on_disk(input)):
                    raise
                self._missing = str(error)
                input._use(list_files(input._patterns, missing_ok=True))
        self._own = [input._list() for input in self._inputs]
        self._held = [[held(file) for file in files if not is_url(file.path)] for files in self._own]
        self.on_driver = {file.path: file for files in self._held for file in files}

    def paths(self) -> Iterator[str]:
        return (file.path for input in self._all for file in input._list())

    def opened(self, *, patient: bool) -> ev.RoundOpened:
        # Files that were named one by one, and are all here, cannot have more beside them.
        open_ended = not all(is_url(path) or os.path.isfile(path) for input in self._inputs for path in input._patterns)
        return ev.RoundOpened(listings=self._held, open_ended=open_ended, missing=self._missing, patient=patient)

    def question(self, round: int) -> wire.Survey:
        patterns = (
            [os.fsencode(_absolute(path)) for path in each._patterns if not is_url(path)] for each in self._inputs
        )
        return wire.Survey(round, list(zip(patterns, self._held, strict=True)))

    def answer(self, host: int, answer: wire.Surveyed) -> ev.Surveyed:
        probes = {}
        for file in (file for files in answer.other for file in files if file.path in self.on_driver):
            probes[file.path] = file.probe  # If the driver may not read its copy, the sizes have to do.
            with suppress(OSError):
                probes[file.path] = probe(self.on_driver[file.path])
        return ev.Surveyed(host, answer.same, answer.other, answer.error, probes)

    def extend(self, more: Sequence[Sequence[wire.HeldFile]]) -> None:
        """Give the inputs the files that only hosts have."""
        for input, own, others in zip(self._inputs, self._own, more, strict=True):
            files = [*own, *(FileInfo(os.fsdecode(file.path), file.size, file.modified) for file in others)]
            for pattern in input._patterns if self._missing else ():
                if not any(_may_name(pattern, file.path) for file in files):
                    list_files([pattern])  # Raises, unless it is the output of a job that wrote no parts.
            input._use(files)


def on_disk(input: object) -> bool:
    """Whether these are the user's files, which each host may or may not have. All can reach a store."""
    if not isinstance(input, FileInput) or isinstance(input, KeptPairs):
        return False
    return input._filesystem is None and not all(map(is_url, input._patterns))


def _absolute(pattern: str) -> str:
    return os.path.abspath(os.path.expanduser(pattern))


def _may_name(pattern: str, path: str) -> bool:
    start = _absolute(pattern)
    glob = start.replace("**/", "*")
    return (path + "/").startswith(start + "/") or fnmatchcase(path, glob) or fnmatchcase(path, glob + "/*")
