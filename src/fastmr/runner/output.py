"""One run's hold on its output folder: claiming it, publishing into it, and giving it up.

Earlier output is not touched until all the new files are staged. From then on `_SUCCESS` is absent until the new
output is whole, and every step can be repeated by a resumed run. Only names that fastmr writes are ever removed.
"""

import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from typing import IO, Any

import msgspec
from xxhash import xxh3_64_hexdigest

from fastmr.errors import JobError, UsageError
from fastmr.formats.stores import is_url
from fastmr.options import Options
from fastmr.runner import journal
from fastmr.status import log
from fastmr.storage.destination import TEMPORARY, Destination, Folder, marker_name, staged_name
from fastmr.worker import disposal, scratch

SUCCESS = "_SUCCESS"
REPORT = "_report.json"
FAILED_REPORT = "_failed_report.json"
SKIPPED = "_skipped.jsonl"
LOG = "_log.txt"
FAILED_LOG = "_failed_log.txt"
SIDE = "_side"

_LEFT_BY_FAILURE = {TEMPORARY, REPORT, LOG, FAILED_REPORT, FAILED_LOG}
_PART = re.compile(r"part-\d{5,}")


def destination_of(output: Any, options: Options) -> Destination:
    if isinstance(output, str | bytes | os.PathLike) and not is_url(path := os.fsdecode(output)):
        if not path:
            raise UsageError("The output is an empty name. Name a folder.")
        return Folder(os.path.expanduser(path), options.fsync)
    from fastmr.storage.store_folder import destination

    return destination(output)


@contextmanager
def temporary_folder(options: Options) -> Iterator[str]:
    try:
        folder = TemporaryDirectory(prefix="fastmr-", dir=scratch.prepare(options.scratch)[0])
    except OSError as error:
        raise UsageError(scratch.trouble("this machine", error)) from None
    with folder as path:
        yield path


def check_free(output: Any, options: Options) -> None:
    """Refuse now an output that a run with these options would refuse for certain."""
    destination = destination_of(output, options)
    with _explained(destination, UsageError):
        if not options.resume:
            _check_room(destination, options.overwrite)


def _check_room(destination: Destination, overwrite: bool) -> None:
    if not overwrite and (present := set(destination.names()) - _LEFT_BY_FAILURE):
        raise UsageError(
            f"The output {destination.location} already exists and holds {min(present)}. "
            "Choose another folder, or replace earlier output with overwrite=True (--overwrite)."
        )


@contextmanager
def _explained(destination: Destination, kind: type[Exception] = JobError) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise kind(output_trouble(destination, error)) from None


def output_trouble(destination: Destination, error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    cure = "Free some space there, or choose another output (-o)." if full else "Choose another output folder (-o)."
    return f"The output {destination.location} cannot be written on {os.uname().nodename}: {error}. {cure}"


class Claim:
    """While it is open, no other run on this file system (for a store: from this machine) can use the output."""

    def __init__(
        self, destination: Destination, options: Options, identity: journal.Identity, inputs: Iterable[str]
    ) -> None:
        self.destination = destination
        self.token = self.stale_token = ""
        self.finished: dict[str, Any] | None = None
        """The report of the same run, if `resume` finds it complete. Nothing else is set up in that case."""
        self.fingerprint = "-".join(msgspec.structs.astuple(identity))
        self._options = options
        with _explained(destination, UsageError):
            self._refuse_own_input(inputs)
            if TEMPORARY not in destination.names():
                self._check_earlier_output(options.overwrite)
                if self.finished:
                    return
            self._state = self._state_folder()
            self._lock = _lock(self._state, destination.location)
            try:
                self._open(identity)
            except BaseException:
                self._lock.close()
                raise

    def _open(self, identity: journal.Identity) -> None:
        destination, options = self.destination, self._options
        path = os.path.join(self._state, "journal")
        history = journal.read(path)
        if history and destination.size(marker_name(history.header.token)) is None:
            self.stale_token, history = history.header.token, None
        if history and options.resume:
            _check_identity(history.header.identity, identity, destination.location)
        else:
            self._check_earlier_output(options.overwrite)
            if self.finished:
                self._release(keep=False)
                return
            runs = [name for name in destination.names(TEMPORARY) if name not in ("lock", "journal", "printed")]
            if runs and not (history or options.overwrite or isinstance(destination, Folder)):
                raise UsageError(
                    f"Another run is writing to {destination.location}, or was interrupted on another machine. "
                    "If none is running, start afresh with overwrite=True (--overwrite)."
                )
            self.stale_token = history.header.token if history else self.stale_token
            for name in runs:
                destination.remove(f"{TEMPORARY}/{name}")
            with suppress(FileNotFoundError):
                os.unlink(self.printed_path)
            history = journal.History(journal.Header(journal.VERSION, os.urandom(8).hex(), identity, options.overwrite))
        self.token = history.header.token
        self.journal = journal.Journal(path, history)
        destination.make_folder(f"{TEMPORARY}/{self.token}")
        destination.create(marker_name(self.token)).close()

    @property
    def printed_path(self) -> str:
        """A local file that gathers what tasks print."""
        return os.path.join(self._state, "printed")

    def _refuse_own_input(self, inputs: Iterable[str]) -> None:
        location = self.destination.location
        real = os.path.realpath if isinstance(self.destination, Folder) else str
        if not self.destination.names():
            return
        inside = real(location).rstrip("/") + "/"
        for path in inputs:
            if real(path).startswith(inside):
                raise UsageError(f"The output {location} contains the input {path}. Choose another output folder.")

    def _check_earlier_output(self, overwrite: bool) -> None:
        destination = self.destination
        if self._options.resume and destination.size(SUCCESS) is not None:
            with suppress(FileNotFoundError, msgspec.DecodeError):
                report = msgspec.json.decode(destination.read(REPORT), type=dict[str, Any])
                if report.get("fingerprint") == self.fingerprint:
                    self.finished = report
                    return
            if not overwrite:
                raise UsageError(
                    f"{destination.location} is the complete output of a run with other code, input or options, so "
                    "there is nothing to resume. Choose another folder, or add overwrite=True (--overwrite)."
                )
        _check_room(destination, overwrite)

    def _state_folder(self) -> str:
        """Where the lock and the journal are. A store can do neither, so there they stay on this machine."""
        if isinstance(self.destination, Folder):
            return os.path.join(self.destination.location, TEMPORARY)
        name = xxh3_64_hexdigest(os.fsencode(self.destination.location))
        folder = os.path.join(scratch.prepare(self._options.scratch)[0], f"fastmr-journal-{os.geteuid()}-{name}")
        os.makedirs(folder, 0o700, exist_ok=True)
        if os.lstat(folder).st_uid != os.geteuid():
            raise UsageError(f"{folder} belongs to another user. Name another folder with scratch (--scratch).")
        return folder

    def move_into_place(self, files: Mapping[str, int]) -> None:
        """Replace earlier output with these files, each given with the serial of the attempt that staged it."""
        destination, repeated = self.destination, self.journal.history.publishing
        with _explained(destination):
            if destination.size(marker_name(self.token)) is None:
                raise JobError(f"{destination.location} was removed, or taken by another run, while this one worked.")
            destination.sync(f"{TEMPORARY}/{self.token}")
            self.journal.append(journal.Publishing())
            if self._options.fsync:
                self.journal.sync()
            if earlier := set(destination.names()) - {TEMPORARY}:
                destination.remove(SUCCESS)
                destination.sync()
                earlier.update(f"{SIDE}/{name}" for name in destination.names(SIDE))
            if any(name.startswith(f"{SIDE}/") for name in files):
                earlier.discard(SIDE)
                destination.make_folder(SIDE)
            for name in sorted(earlier - files.keys()):
                if name in (SUCCESS, SKIPPED, *_LEFT_BY_FAILURE) or name.startswith(SIDE) or _PART.match(name):
                    destination.remove(name)
                else:
                    log.warning("%s in %s is not fastmr's, and was left there.", name, destination.location)
            for name, serial in files.items():
                staged = staged_name(self.token, serial, name)
                if not repeated or destination.size(staged) is not None or destination.size(name) is None:
                    destination.move(staged, name)
            if SIDE in destination.names():
                destination.sync(SIDE)

    def finish(self, report: dict[str, Any], skipped: bytes) -> None:
        with _explained(self.destination):
            if skipped:
                self._write(SKIPPED, skipped)
            self._write_story(report, REPORT, LOG)
            self.destination.sync()
            self._write(SUCCESS, b"")
            self.destination.sync()
        self._release(keep=False)

    def abandon(self, report: dict[str, Any] | None, *, keep: bool) -> None:
        """Leave the report of the failure. `keep` also leaves what is committed, for a resumed run."""
        keep = keep or self.journal.history.publishing
        if not keep:
            with suppress(OSError):  # Attempts that are being killed may still add files.
                self.destination.remove(f"{TEMPORARY}/{self.token}")  # On a full disk, this makes room for the report.
        if report:
            with suppress(OSError):
                beside_output = self.destination.size(SUCCESS) is not None
                self._write_story(report, *((FAILED_REPORT, FAILED_LOG) if beside_output else (REPORT, LOG)))
        self._release(keep=keep)

    def _write_story(self, report: dict[str, Any], report_name: str, log_name: str) -> None:
        if os.path.exists(self.printed_path):
            with open(self.printed_path, "rb") as printed, self.destination.create(log_name) as copy:
                shutil.copyfileobj(printed, copy)
        self._write(report_name, msgspec.json.encode(report) + b"\n")

    def _write(self, name: str, content: bytes) -> None:
        with self.destination.create(name) as file:
            file.write(content)

    def _release(self, *, keep: bool) -> None:
        if not self.finished:
            self.journal.close()
        if not keep:
            with suppress(OSError):
                if not isinstance(self.destination, Folder):
                    self.destination.remove(TEMPORARY)
            disposal.remove(self._state)
        self._lock.close()
        if not keep:
            # NFS keeps a file that is open, and an attempt that was being killed may have added one.
            if self.token:
                disposal.remove(os.path.join(self._state, self.token))
            with suppress(OSError):
                os.rmdir(self._state)


def _lock(folder: str, location: str) -> IO[bytes]:
    path = os.path.join(folder, "lock")
    while True:
        os.makedirs(folder, exist_ok=True)
        lock = open(path, "ab", 0)  # noqa: SIM115
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            raise UsageError(f"Another run is writing to {location}. Wait for it, or choose another folder.") from None
        except OSError as error:
            log.warning("%s cannot be locked (%s), so a second run into it would not be noticed.", location, error)
        if os.fstat(lock.fileno()).st_nlink:  # Otherwise its holder has just finished, and removed it.
            return lock
        lock.close()


def _check_identity(earlier: journal.Identity, now: journal.Identity, location: str) -> None:
    names = {"code": "the job's code", "input": "the input", "layout": "the output format, reducers or split size"}
    if changed := [label for name, label in names.items() if getattr(earlier, name) != getattr(now, name)]:
        raise UsageError(
            f"The run into {location} cannot be resumed: {' and '.join(changed)} changed since it was interrupted. "
            "Run without resume (--resume) to start afresh."
        )
