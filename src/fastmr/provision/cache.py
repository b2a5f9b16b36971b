"""A host's cache of what drivers have sent it. It imports only the standard library, as it runs before fastmr is there.

    v1/entries/ID/files/...     a parcel
    v1/entries/ID/entry.json    {"label": text, "files": {path: size}}
    v1/entries/ID/users/RUN     an empty file for each run that uses the entry
    v1/runs/RUN/lease           the name of the run's machine. It is locked and touched while the run lives.
    v1/runs/RUN/ID/             an entry that is arriving
    v1/claims/ID                a link to the RUN that is receiving it, so that others who share the folder wait

Hosts may share the folder, and nothing relies on a lock being seen by another host. An entry appears by one rename,
whole. It is removed only by whoever could remove its `users` folder, which fails while any run has a file there.
"""

import fcntl
import json
import os
import shutil
import threading
import time
from contextlib import suppress
from typing import NamedTuple

VERSION = "v1"
FILES, MANIFEST, PYTHON = "files", "entry.json", "bin/python"

TOUCH_SECONDS = 5
DEAD_SECONDS = 600
"""After which a silent run on another host counts as dead."""
CLAIM_SECONDS = 20
SPARE_BYTES = 16 << 20
"""Left free on the disk, since Python can leave a broken `.pyc` file on one that is full."""
_REMOVED = ".removed-"


class CacheError(Exception):
    """The message has the cause and the cure."""


class Entry(NamedTuple):
    id: str
    label: str
    size: int
    used: float
    in_use: bool


class Cache:
    def __init__(self, folder: str, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._root = f"{folder}/{VERSION}"
        self._run = os.urandom(8).hex()
        self.own = f"{self._root}/runs/{self._run}"
        """After `open`, a folder that lasts for as long as this run."""
        self._lease: int | None = None
        self._held: set[str] = set()
        self._closed = threading.Event()

    def open(self) -> None:
        """Begin a run, which can hold and add entries."""
        if self._lease is not None:
            return
        os.makedirs(self.folder, 0o700, exist_ok=True)
        os.makedirs(self._root, 0o700, exist_ok=True)
        if os.stat(self._root).st_uid != os.geteuid():
            raise CacheError(foreign(self.folder))
        for name in ("entries", "claims", "runs", f"runs/{self._run}"):
            os.makedirs(f"{self._root}/{name}", 0o700, exist_ok=True)
        lease = self._lease = os.open(f"{self.own}/lease", os.O_RDWR | os.O_CREAT, 0o600)
        with suppress(OSError):  # Without a lock, the lease names no machine, and is judged by its age.
            fcntl.flock(lease, fcntl.LOCK_EX)
            os.write(lease, _machine())
        threading.Thread(target=self._touch_lease, name="fastmr-lease", daemon=True).start()
        self._sweep()

    def close(self) -> None:
        self._closed.set()
        for id in self._held:
            with suppress(OSError):
                os.unlink(f"{self._entry(id)}/users/{self._run}")
        if self._lease is not None:
            self._trim(self.limit)
            os.close(self._lease)
            self._lease = None
        shutil.rmtree(self.own, ignore_errors=True)

    def files(self, id: str) -> str:
        return f"{self._entry(id)}/{FILES}"

    def has(self, id: str) -> bool:
        return os.path.isdir(f"{self._entry(id)}/users") and _is_whole(self._entry(id))

    def hold(self, id: str) -> bool:
        """Keep the entry until `close`, if it is there and whole."""
        if id not in self._held:
            try:
                _create(f"{self._entry(id)}/users/{self._run}")
            except FileNotFoundError:
                return False
            if not _is_whole(self._entry(id)):  # A crash of the machine, or a tool that cleans up, has damaged it.
                self._discard(id)
                return False
            self._held.add(id)
        return True

    def claim(self, id: str) -> bool:
        """False while another run is receiving this entry. It only saves traffic."""
        path = f"{self._root}/claims/{id}"
        with suppress(OSError):
            if self._lives(os.readlink(path), CLAIM_SECONDS):
                return False
            os.unlink(path)
        try:
            os.symlink(self._run, path)
        except FileExistsError:
            return False
        return True

    def release_claim(self, id: str) -> None:
        with suppress(OSError):
            os.unlink(f"{self._root}/claims/{id}")

    def make_room(self, size: int) -> bool:
        """Remove the unused entries that were used longest ago. False if the disk cannot take `size` more bytes."""
        self._trim(self.limit - size)
        if (short := size + SPARE_BYTES - shutil.disk_usage(self._root).free) > 0:
            entries = self.entries()
            if sum(entry.size for entry in entries if not entry.in_use) >= short:
                self._trim(sum(entry.size for entry in entries) - short)
        return shutil.disk_usage(self._root).free >= size + SPARE_BYTES

    def add(self, id: str, arrived: str) -> None:
        """Make an entry of the folder `arrived`, and hold it. If another run was quicker, its entry is held."""
        try:
            if not _is_whole(arrived):
                raise CacheError(f"{id} did not arrive whole. Run the job again.")
            os.mkdir(f"{arrived}/users", 0o700)
            _create(f"{arrived}/users/{self._run}")
            for tries in range(40):
                try:
                    os.rename(arrived, self._entry(id))
                except OSError:
                    if not os.path.isdir(self._entry(id)):
                        continue
                    if self.hold(id):
                        return
                    if tries == 20:  # Whoever began to remove it has died.
                        self._discard(id)
                    time.sleep(0.05)
                else:
                    self._held.add(id)
                    return
            raise CacheError(f"{self._entry(id)} cannot be replaced. Remove it, or name another folder with cache=.")
        finally:
            shutil.rmtree(arrived, ignore_errors=True)

    def entries(self) -> list[Entry]:
        """Those used longest ago come first."""
        found = []
        for id in _listing(f"{self._root}/entries"):
            if not id.startswith(_REMOVED):
                users, manifest = f"{self._entry(id)}/users", _manifest(self._entry(id)) or (id, {})
                in_use = any(map(self._lives, _listing(users)))
                found.append(Entry(id, manifest[0], sum(manifest[1].values()), _modified(users), in_use))
        return sorted(found, key=lambda entry: entry.used)

    def clear(self) -> None:
        """Remove all that no run uses. This needs no room on the disk."""
        self._sweep()
        for entry in self.entries():
            self._remove(entry.id)

    def _trim(self, size: int) -> None:
        entries = self.entries()
        total = sum(entry.size for entry in entries)
        for entry in entries:
            if total > size and self._remove(entry.id):
                total -= entry.size

    def _remove(self, id: str) -> bool:
        users = f"{self._entry(id)}/users"
        try:
            for run in _listing(users):
                if not self._lives(run):
                    os.unlink(f"{users}/{run}")
            os.rmdir(users)
        except OSError:
            if os.path.isdir(users) or self._now() - _modified(self._entry(id)) < DEAD_SECONDS:
                return False  # It is in use, or another run is removing it.
        self._discard(id)
        return True

    def _discard(self, id: str) -> None:
        with suppress(OSError):
            os.rename(self._entry(id), removed := self._entry(_REMOVED + os.urandom(8).hex()))
            shutil.rmtree(removed, ignore_errors=True)

    def _sweep(self) -> None:
        """Remove what dead runs have left."""
        for run in _listing(f"{self._root}/runs"):
            if not self._lives(run):
                shutil.rmtree(f"{self._root}/runs/{run}", ignore_errors=True)
        for name in _listing(f"{self._root}/entries"):
            if name.startswith(_REMOVED):
                shutil.rmtree(self._entry(name), ignore_errors=True)
        for id in _listing(f"{self._root}/claims"):
            with suppress(OSError):
                if not self._lives(os.readlink(f"{self._root}/claims/{id}")):
                    self.release_claim(id)

    def _lives(self, run: str, patience: float = DEAD_SECONDS) -> bool:
        if run == self._run:
            return True
        folder = f"{self._root}/runs/{run}"
        try:
            with open(f"{folder}/lease", "rb") as lease:
                if lease.read() == _machine():
                    fcntl.flock(lease, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    return False
                return self._now() - os.fstat(lease.fileno()).st_mtime < patience
        except BlockingIOError:
            return patience == DEAD_SECONDS or self._now() - _modified(f"{folder}/lease") < patience
        except OSError:  # It has gone, is just starting, or is an interpreter that tar is unpacking.
            return self._now() - _modified(folder) < patience

    def _now(self) -> float:
        """By the file server's clock where possible, since the hosts' own may differ."""
        return time.time() if self._lease is None else os.fstat(self._lease).st_mtime

    def _touch_lease(self) -> None:
        while not self._closed.wait(TOUCH_SECONDS):
            with suppress(OSError):
                os.utime(f"{self.own}/lease")

    def _entry(self, id: str) -> str:
        return f"{self._root}/entries/{id}"


def foreign(folder: str) -> str:
    return f"The cache in {folder} belongs to another user. Name a folder of your own with cache= in the hosts file."


def _machine() -> bytes:
    with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
        return os.fsencode(os.uname().nodename) + b" " + boot.read()


def _manifest(entry: str) -> tuple[str, dict[str, int]] | None:
    with suppress(OSError, ValueError, KeyError), open(f"{entry}/{MANIFEST}", "rb") as file:
        manifest = json.load(file)
        return manifest["label"], manifest["files"]
    return None


def _is_whole(entry: str) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        if manifest := _manifest(entry):
            return all(os.path.getsize(f"{entry}/{FILES}/{name}") == size for name, size in manifest[1].items())
    return False


def _create(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0.0
