"""A host's cache, filled by a real `Supplier` without a connection between them."""

import multiprocessing
import os
import random
import shutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from fastmr.provision import cache as layout
from fastmr.provision.cache import Cache, CacheError
from fastmr.provision.catalog import Catalog
from fastmr.provision.parcel import PIECE_BYTES, Parcel
from fastmr.provision.receiving import Receiver
from fastmr.provision.supplier import Supplier

GOLDEN = Path(__file__).with_name("cache-v1")
MODULE = "lib/python3.11/site-packages/alpha.py"


class Host:
    def __init__(self, root):
        self.root, self.folder = root, root / "cache"
        self.reads = 0
        self.on_read = lambda: None

    def parcel(self, name, content=b"N = 7\n"):
        (path := self.root / f"{name}.py").write_bytes(content)
        return Parcel(name, "1.0", {MODULE.replace("alpha", name): str(path)})

    def obtain(self, *parcels, limit=1 << 30):
        """The open cache of a run that holds these."""
        supplier = Supplier(Catalog(), lambda *_: None, pytest.fail)

        def exchange(request):
            if request.startswith(b'["read"'):
                self.reads += 1
                self.on_read()
            return supplier.answer(request)

        cache = Cache(str(self.folder), limit)
        try:
            Receiver(cache, exchange).obtain(supplier.offer(parcels))
        except BaseException:
            cache.close()
            raise
        return cache

    def use(self, *parcels, **settings):
        """Whether a run that uses these is sent anything."""
        before = self.reads
        self.obtain(*parcels, **settings).close()
        return self.reads > before

    def labels(self):
        return sorted(entry.label.split()[0] for entry in Cache(str(self.folder), 0).entries())

    def files(self):
        return [path for path in self.folder.rglob("*") if not path.is_dir()]


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def large(seed=0):
    return random.Random(seed).randbytes(2 * PIECE_BYTES)


def entry_files(folder):
    paths = (path for path in folder.glob("v1/entries/**/*") if path.is_file() and path.parent.name != "users")
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def test_a_cache_of_version_1_is_used_listed_and_cleared(host):
    """A run that has died left its file in `users`."""
    shutil.copytree(GOLDEN, host.folder)
    [entry] = Cache(str(host.folder), 0).entries()
    assert (entry.label, entry.size, entry.in_use) == ("alpha 1.0", 6, False)
    assert not host.use(host.parcel("alpha"))
    Cache(str(host.folder), 0).clear()
    assert host.files() == []


def test_version_1_is_what_is_written(host):
    assert host.use(host.parcel("alpha"))
    assert entry_files(host.folder) == entry_files(GOLDEN) != {}
    assert host.folder.stat().st_mode & 0o077 == 0


def test_other_content_under_the_same_version_is_another_entry(host):
    assert host.use(host.parcel("alpha"))
    assert not host.use(host.parcel("alpha"))
    with closing(host.obtain(changed := host.parcel("alpha", b"N = 8\n"))) as cache:
        assert Path(cache.files(changed.id), MODULE).read_bytes() == b"N = 8\n"


@pytest.mark.parametrize("name", [f"files/{MODULE}", "entry.json"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 3)], ids=["deleted", "cut"])
def test_a_damaged_entry_is_sent_again(host, name, damage):
    host.use(alpha := host.parcel("alpha"))
    damage(host.folder / "v1/entries" / alpha.id / name)
    assert host.use(alpha)
    assert entry_files(host.folder) == entry_files(GOLDEN)


def test_the_limit_removes_what_was_used_longest_ago_and_nothing_in_use(host):
    a, b, c, d = (host.parcel(name, bytes(100)) for name in "abcd")
    host.use(a, b)
    os.utime(host.folder / "v1/entries" / b.id / "users", (1, 1))
    host.use(c, limit=250)
    assert host.labels() == ["a", "c"]
    with closing(host.obtain(a)):
        with closing(host.obtain(b, d, limit=1)):
            assert host.labels() == ["a", "b", "d"]
        assert host.labels() == ["a"]
    assert not host.use(a, limit=1)
    assert host.files() == []


@pytest.mark.parametrize("reads", [1, 2, 3])
def test_a_transfer_that_is_cut_leaves_nothing(host, reads):
    def cut():
        if host.reads == reads:
            raise ConnectionError

    host.on_read = cut
    with pytest.raises(ConnectionError):
        host.use(host.parcel("alpha", large()))
    assert host.files() == []


def test_a_package_that_changes_while_it_is_sent_leaves_nothing(host):
    alpha = host.parcel("alpha", large())
    host.on_read = lambda: host.parcel("alpha", large(host.reads))
    with pytest.raises(CacheError, match=r"alpha 1\.0 changed on the driver"):
        host.use(alpha)
    assert host.files() == []


def in_processes(*functions):
    processes = [multiprocessing.get_context("fork").Process(target=function) for function in functions]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_what_a_killed_run_left_is_removed_by_the_next(host):
    alpha = host.parcel("alpha", large())

    def killed():
        host.on_read = lambda: host.reads == 2 and os.kill(os.getpid(), signal.SIGKILL)
        host.use(alpha)

    assert in_processes(killed) == [-signal.SIGKILL]
    assert host.files() and not host.labels()
    assert host.use(alpha)
    assert sorted(path.name for path in host.files()) == ["alpha.py", "entry.json"]


def test_runs_that_add_and_remove_at_once_always_hold_whole_entries(host):
    parcels = {name: host.parcel(name, name.encode() * 100) for name in "abc"}

    def work(seed):
        for name in random.Random(seed).choices("abc", k=15):
            with closing(host.obtain(parcels[name], limit=100)) as cache:
                Cache(str(host.folder), 0).clear()
                path = Path(cache.files(parcels[name].id), MODULE.replace("alpha", name))
                assert path.read_text() == name * 100

    assert in_processes(*(lambda seed=seed: work(seed) for seed in range(4))) == [0] * 4


def test_a_run_on_another_host_keeps_its_entries_until_it_has_long_been_silent(host):
    host.use(alpha := host.parcel("alpha"))
    (run := host.folder / "v1/runs/0123456789abcdef").mkdir()
    (run / "lease").write_text("another-host its-boot-id")
    (host.folder / "v1/entries" / alpha.id / "users" / run.name).touch()
    Cache(str(host.folder), 0).clear()
    assert host.labels() == ["alpha"]
    silent_since = (run / "lease").stat().st_mtime - layout.DEAD_SECONDS - 1
    os.utime(run / "lease", (silent_since, silent_since))
    Cache(str(host.folder), 0).clear()
    assert host.files() == []


def test_another_users_cache_is_refused(host, monkeypatch):
    host.use(alpha := host.parcel("alpha"))
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(CacheError, match="belongs to another user"):
        host.use(alpha)


def test_a_folder_that_cannot_be_made_is_named_with_the_cure(host):
    host.folder.touch()
    with pytest.raises(CacheError, match=rf"alpha 1\.0 \(1 MB\) in {host.folder}: File exists. Name another folder"):
        host.use(host.parcel("alpha"))
