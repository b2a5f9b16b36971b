"""One run's hold on an output folder: claiming it, publishing into it, and giving it up.

Earlier output is not touched until all the new files are staged. From then on `_SUCCESS` is absent until the new
output is whole, and every step can be repeated, also by a resumed run. Only what fastmr wrote is ever removed.
Methods raise `OSError`, which `trouble` explains.
"""

import errno
import os
import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

import msgspec
from xxhash import xxh3_64_hexdigest

from fastmr.errors import JobError, OutputExists, UsageError
from fastmr.formats.stores import is_url
from fastmr.status import log
from fastmr.storage import locks, names, partitions
from fastmr.storage.destination import TEMPORARY, Destination, Folder, marker_name

_LEFT_BY_FAILURE = {TEMPORARY, names.REPORT, names.LOG, names.FAILED_REPORT, names.FAILED_LOG}
_STATE = {"lock", "journal", "printed"}
_SUBFOLDERS = {names.SIDE: names.SIDE_FILE, names.READ_ROUNDS: names.READ_PART}


def destination_of(output: Any, fsync: bool) -> Destination:
    if isinstance(output, str | bytes | os.PathLike) and not is_url(path := os.fsdecode(output)):
        if not path:
            raise UsageError("The output is an empty name. Name a folder.")
        return Folder(os.path.expanduser(path), fsync)
    from fastmr.storage.store_folder import destination

    return destination(output)


def trouble(destination: Destination, error: OSError) -> str:
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    cure = "Free some space there, or choose another output (-o)." if full else "Choose another output folder (-o)."
    return f"The output {destination.location} cannot be written on {os.uname().nodename}: {error}. {cure}"


class OutputCommitter:
    """While it is locked, no other run on this file system (for a store: from this machine) can use the output."""

    def __init__(self, destination: Destination, scratch: str) -> None:
        self.destination = destination
        self.token = ""
        self._is_folder = isinstance(destination, Folder)
        digest = xxh3_64_hexdigest(os.fsencode(destination.location))
        elsewhere = os.path.join(scratch, f"fastmr-journal-{os.geteuid()}-{digest}")
        self._state = os.path.join(destination.location, TEMPORARY) if self._is_folder else elsewhere
        """Where the lock and the journal are. A store can do neither, so there they stay on this machine."""
        self.journal_path = os.path.join(self._state, "journal")
        self._printed = os.path.join(self._state, "printed")
        self._lock: IO[bytes] | None = None
        self._existed = not self._is_folder or os.path.exists(destination.location)

    # Claiming.

    def refuse_own_input(self, inputs: Iterable[str]) -> None:
        location = self.destination.location
        real = os.path.realpath if self._is_folder else str
        inside = real(location).rstrip("/") + "/"
        for path in inputs if self.destination.names() else ():
            if real(path).startswith(inside):
                raise UsageError(f"The output {location} contains the input {path}. Choose another output folder.")

    def check_room(self, overwrite: bool | str) -> None:
        if not overwrite and (present := set(self.destination.names()) - _LEFT_BY_FAILURE):
            some = ', or some of it with overwrite="partitions"' if self.has_partitions() else ""
            raise OutputExists(
                f"The output {self.destination.location} already exists and holds {min(present)}. "
                f"Choose another folder, or replace earlier output with overwrite=True (--overwrite){some}."
            )

    def has_partitions(self) -> bool:
        """Whether an earlier run wrote here with `partition_by`."""
        return "partition_by" in self._earlier_report() or self.destination.size(names.REPLACING) is not None

    def check_partitions(self, partition_by: Sequence[str]) -> None:
        """Make sure that new partitions by these columns can stand beside what the output holds."""
        earlier = self._earlier_report().get("partition_by", partition_by)
        loose = any(name.startswith("part-") for name in self.destination.names())
        if loose or list(earlier) != list(partition_by):
            state = "not partitioned" if loose else f"partitioned by {earlier}"
            raise UsageError(
                f"The output {self.destination.location} is {state}, so partitions by {list(partition_by)} do not "
                "fit it. To replace it all, use overwrite=True (--overwrite)."
            )

    def complete_report(self) -> dict[str, Any] | None:
        """If the output is complete: its report, or an empty one."""
        return None if self.destination.size(names.SUCCESS) is None else self._earlier_report()

    def lock(self) -> None:
        refusal = f"Another run is writing to {self.destination.location}. Wait for it, or choose another folder."
        self._lock = self._lock or locks.lock(self._state, refusal, private=not self._is_folder)

    def is_staging(self, token: str) -> bool:
        return self.destination.size(marker_name(token)) is not None

    def stage(self, token: str, *, may_displace: bool) -> None:
        """Make room for this run's files, and remove what other runs have staged."""
        destination = self.destination
        others = set(destination.names(TEMPORARY)) - _STATE - {token}
        if others and not (may_displace or self._is_folder):
            raise UsageError(
                f"Another run is writing to {destination.location}, or was interrupted on another machine. "
                "If none is running, start afresh with overwrite=True (--overwrite)."
            )
        for name in others:
            destination.remove(f"{TEMPORARY}/{name}")
        if not self.is_staging(token):
            with suppress(FileNotFoundError):
                os.unlink(self._printed)
            destination.make_folder(f"{TEMPORARY}/{token}")
            destination.create(marker_name(token)).close()
        self.token = token

    def note_printed(self, heading: str, stdout: str, stderr: str) -> None:
        for stream, text in (("stdout", stdout), ("stderr", stderr)):
            if text:
                with suppress(OSError), open(self._printed, "a", encoding="utf-8") as file:
                    file.write(f"==> {heading}, {stream} <==\n{text.removesuffix(chr(10))}\n")

    # Publishing.

    def check_staged(self, staged: Iterable[str] = ()) -> None:
        """Make sure that the output is still this run's, and that these staged files are there and durable."""
        if not self.is_staging(self.token):
            raise JobError(f"{self.destination.location} was removed, or taken by another run, while this one worked.")
        folder = f"{TEMPORARY}/{self.token}"
        if gone := set(staged) - {f"{folder}/{name}" for name in self.destination.names(folder)}:
            raise JobError(f"{self.destination.location}/{min(gone)} was removed while the run worked. Run it again.")
        self.destination.sync(folder)

    def check_replacing(self, files: Collection[str], *, keeps_others: bool) -> None:
        """Raise if these files cannot take their places in partitions."""
        if written := _partitions_of(files):
            partitions.refuse_alike(self.destination, self.token, written, keeps_others=keeps_others)
        if keeps_others:
            partitions.refuse_unfinished(self.destination, written)

    def move_into_place(
        self, files: Mapping[str, str], suffix: str, inside: Collection[str] = (), *, keeps_others: bool = False
    ) -> None:
        """Replace earlier output with these files: name -> staged name. `inside` are other outputs of this run.

        With `keeps_others`, a partition that gets none of the files is not touched.
        """
        destination, written = self.destination, _partitions_of(files)
        folders = partitions.with_parents({os.path.dirname(name) for name in files} - {""})
        present = set(destination.names()) - {TEMPORARY}
        partitioned = bool(written or keeps_others or (present and self.has_partitions()))
        if present:
            destination.remove(names.SUCCESS)
        if partitioned:
            partitions.note_replacing(destination, written, keeps_others=keeps_others)
        if present or partitioned:
            destination.sync()
        earlier = set(filter(names.PARTITION.fullmatch, present)) if partitioned else set()
        self._remove_earlier(present - files.keys() - earlier, files, suffix, inside)
        keep, is_stale = {*files, *folders}, partial(_is_part, suffix=suffix, listed=())
        for folder in () if keeps_others else sorted(earlier):
            partitions.remove_parts(destination, folder, is_stale, keep)
        for folder in folders:
            destination.make_folder(folder)
        destination.move_all({staged: name for name, staged in files.items()})
        for folder in sorted(written) if keeps_others else ():  # Only now, so that none is ever gone without a trace.
            partitions.remove_parts(destination, folder, is_stale, keep)
        for folder in folders:
            destination.sync(folder)

    def _remove_earlier(self, present: set[str], files: Collection[str], suffix: str, inside: Collection[str]) -> None:
        destination = self.destination
        listed = self._earlier_report().get("files", ())
        for name in sorted(present):
            if name in _SUBFOLDERS:
                members = destination.names(name)
                own = [f"{name}/{member}" for member in members if _SUBFOLDERS[name].fullmatch(member)]
                for stale in [name] if own and len(own) == len(members) and not set(own) & set(files) else own:
                    if stale not in files:
                        destination.remove(stale)
            elif name in (names.SUCCESS, names.REPORT, names.REPLACING):
                pass  # The earlier report names the earlier parts for as long as one may be left.
            elif name in (names.SKIPPED, *_LEFT_BY_FAILURE) or _is_part(name, suffix, listed):
                destination.remove(name)
            elif not any(f"{other}/".startswith(f"{destination.location}/{name}/") for other in inside):
                log.warning("%s in %s is not fastmr's, and was left there.", name, destination.location)

    def _earlier_report(self) -> dict[str, Any]:
        if self.destination.size(names.REPORT) is not None:
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(self.destination.read(names.REPORT), type=dict[str, Any])
        return {}

    def complete(self, report: dict[str, Any], skipped: str) -> None:
        if skipped:
            self._write(names.SKIPPED, skipped.encode())
        self._write_report(report, names.REPORT, names.LOG)
        self.destination.remove(names.REPLACING)
        self.destination.sync()
        self._write(names.SUCCESS, b"")
        self.destination.sync()

    # Giving it up.

    def release(self, *, keep: bool, failure: dict[str, Any] | None = None) -> None:
        """Leave the report of a `failure`. `keep` also leaves what is committed, for a resumed run. Raises nothing."""
        destination, lock, self._lock = self.destination, self._lock, None
        if lock is None:
            return
        if not keep and self.token:
            with suppress(OSError):  # Attempts that are being killed may still add files.
                destination.remove(f"{TEMPORARY}/{self.token}" if self._is_folder else TEMPORARY)
        if failure:
            with suppress(OSError):
                beside = self._earlier_report().get("files") or self.has_partitions()
                beside = beside or destination.size(names.SUCCESS) is not None
                self._write_report(
                    failure, *(names.FAILED_REPORT, names.FAILED_LOG) if beside else (names.REPORT, names.LOG)
                )
        with lock:
            if not keep and (self.token or os.listdir(self._state) == ["lock"]):
                shutil.rmtree(self._state, ignore_errors=True)
        if not keep:
            # NFS keeps a file that is open, and an attempt that was being killed may have added one.
            if self.token:
                shutil.rmtree(os.path.join(self._state, self.token), ignore_errors=True)
            with suppress(OSError):
                os.rmdir(self._state)
            if not self._existed:
                with suppress(OSError):
                    os.rmdir(destination.location)

    def _write_report(self, report: dict[str, Any], report_name: str, log_name: str) -> None:
        if os.path.exists(self._printed):
            with open(self._printed, "rb") as printed, self.destination.create(log_name) as copy:
                shutil.copyfileobj(printed, copy)
        self._write(report_name, msgspec.json.encode(report) + b"\n")

    def _write(self, name: str, content: bytes) -> None:
        with self.destination.create(name) as file:
            file.write(content)


def _partitions_of(files: Iterable[str]) -> set[str]:
    return {os.path.dirname(name) for name in files if names.in_partition(name)}


def _is_part(name: str, suffix: str, listed: Collection[str]) -> bool:
    """By the earlier report, or by having the very name that this run's format or a built-in one gives a part."""
    return name.startswith("part-") and (
        name in listed or bool(names.BUILT_IN_PART.fullmatch(name.removesuffix(suffix)))
    )
