"""cache(folder): the answer of a run without it, from only the files that have changed."""

import gzip
import json
import operator
import os
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastmr
from fastmr._native.pairs import read_pairs
from fastmr.dataset.cache_folder import CacheFolder, Entry

QUICK = {"inline": True, "progress": False, "fsync": False}
GOLDEN = Path(__file__).parent / "cache-v1"


@pytest.fixture
def logs(tmp_path, monkeypatch):
    monkeypatch.setenv("SEEN", str(tmp_path / "seen"))
    (folder := tmp_path / "logs").mkdir()
    for day in range(3):
        (folder / f"{day}.txt").write_text("".join(f"{day * 100 + n}\n" for n in range(40)))
    return folder


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def parse(line):
    with open(os.environ["SEEN"], "a") as log:
        print(os.path.basename(fastmr.context().path), file=log)
    fastmr.counter("lines").add()
    return [int(line), -int(line)]


def seen():
    """The files that were parsed since the last call."""
    log = Path(os.environ["SEEN"])
    log.touch()
    names = set(log.read_text().split())
    log.unlink()
    return names


def numbers(logs, **options):
    return fastmr.read(logs, **QUICK | options).flat_map(parse)


def stored(cache, kind):
    return sorted(cache.glob(f"*/*.{kind}"))


def test_only_new_and_changed_files_are_computed_and_removed_ones_are_forgotten(logs, cache):
    def computed(**options):
        expected = numbers(logs).collect()
        seen()
        assert numbers(logs, **options).cache(cache).collect() == expected
        return seen()

    assert computed(split_size=50) == {"0.txt", "1.txt", "2.txt"}
    assert computed() == set()
    mine = [cache / "notes.tmp", cache / "fastmr-cache-1" / "0-mine.pairs"]
    for path in mine:
        path.write_text("mine")
    (logs / "0b.gz").write_bytes(gzip.compress(b"7\n8\n"))
    (logs / "empty").touch()
    with zipfile.ZipFile(logs / "1b.zip", "w") as archive:
        archive.writestr("z", "5\n")
        archive.writestr("a", "6\n")
    assert computed() == {"0b.gz", "z", "a"}
    before = (logs / "1.txt").stat()
    (logs / "1.txt").write_text((logs / "1.txt").read_text().replace("1", "9"))
    os.utime(logs / "1.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    (logs / "2.txt").unlink()
    assert computed() == {"1.txt"}
    assert len(stored(cache, "entry")) == 5
    assert all(path.exists() for path in mine)


def test_other_code_or_settings_compute_everything_again(logs, cache):
    for factor in (2, 3):
        dataset = numbers(logs).map(lambda number, factor=factor: number * factor)
        assert dataset.cache(cache).collect() == dataset.collect()
    assert len(stored(cache, "entry")) == len(stored(cache, "pairs")) == 3
    for binary, first in ((True, b"0"), (False, "0")):
        assert fastmr.read(fastmr.Text(logs, binary=binary), **QUICK).cache(cache).take(1) == [first]


@pytest.mark.parametrize("after", [lambda d: d.sample(0.5, seed=1), lambda d: d.shuffle(), lambda d: d.distinct(abs)])
def test_places_and_order_survive_in_a_union(logs, cache, after):
    def answer(keep):
        both = numbers(logs).sample(0.8).union(numbers(logs / "0.txt"))
        return after(keep(both).union(numbers(logs / "1.txt"))).collect()

    assert answer(lambda dataset: dataset.cache(cache)) == answer(lambda dataset: dataset)
    (logs / "00.txt").write_text("1\n2\n")
    assert answer(lambda dataset: dataset.cache(cache)) == answer(lambda dataset: dataset)


def test_files_with_the_same_items_and_other_formats(tmp_path, cache):
    for name in "ab":
        pq.write_table(pa.table({"n": [1, 2]}), tmp_path / f"{name}.parquet")
    for _ in range(2):
        rows = fastmr.read(fastmr.Parquet(tmp_path / "*.parquet"), **QUICK)
        assert rows.map_partitions(lambda rows: [row["n"] for row in rows]).cache(cache).collect() == [1, 2, 1, 2]
        files = fastmr.read(fastmr.WholeFiles(tmp_path / "*.parquet"), **QUICK)
        assert files.cache(tmp_path / "other").collect() == files.collect()


def test_what_cannot_be_kept_by_file_is_computed_with_a_warning(logs, cache, caplog):
    sums = numbers(logs).map(lambda number: (number % 3, number)).reduce_by_key(operator.add)
    files = fastmr.read(fastmr.WholeFiles(logs), **QUICK)
    assert sums.cache(cache).collect() == sums.collect()
    assert files.cache(cache).shuffle().collect() == files.shuffle().collect()
    assert "computed on every run" in caplog.text
    assert "is not used" in caplog.text
    with pytest.raises(fastmr.UsageError, match="folder on this machine"):
        files.cache("s3://bucket/cache")
    with pytest.raises(fastmr.UsageError, match="includes the cache's own"):
        numbers(logs).cache(logs / "cache").count()


def test_counters_and_skipped_records_count_in_every_run(logs, cache, tmp_path):
    (logs / "1b.txt").write_bytes(b"1\nbad\n\xff\n2\n")

    def run(dataset):
        result = dataset.write(tmp_path / "out", overwrite=True)
        return (
            result.counters["lines"],
            result.counters["skipped.records"],
            (tmp_path / "out/_skipped.jsonl").read_text(),
        )

    lenient = numbers(logs, skip_bad_records=2)
    assert run(lenient) == run(lenient.cache(cache))
    expected = run(lenient)
    seen()
    assert run(lenient.cache(cache)) == expected
    assert seen() == set()
    for limit in (1, 0):
        with pytest.raises(fastmr.Error, match=r"1b\.txt"):
            numbers(logs, skip_bad_records=limit).cache(cache).count()


def test_a_side_output_is_written_by_every_run(logs, cache, tmp_path):
    def noted(line):
        if line == "101":
            fastmr.context().side_output("odd").write(b"101")
        return line

    for name in "ab":
        fastmr.read(logs, **QUICK).map(noted).cache(cache).write(tmp_path / name)
        assert [path.read_text() for path in (tmp_path / name / "_side").iterdir()] == ["101"]


@pytest.mark.parametrize("kind", ["entry", "pairs"])
def test_a_damaged_entry_is_computed_again(logs, cache, kind):
    expected = numbers(logs).cache(cache).collect()
    flipped, short, gone = stored(cache, kind)
    flipped.write_bytes(bytes(byte ^ (at == 60) for at, byte in enumerate(flipped.read_bytes())))
    os.truncate(short, 20)
    gone.unlink()
    (left := flipped.with_name("0" * 32 + ".tmp")).touch()
    seen()
    for count in (3, 0):
        assert numbers(logs).cache(cache).collect() == expected
        assert len(seen()) == count
    assert not left.exists()


def test_nothing_is_removed_while_another_run_uses_the_folder(logs, cache):
    numbers(logs).cache(cache).count()
    other = CacheFolder(str(cache))
    assert numbers(logs / "0.txt").map(str).cache(cache).count() == 80
    assert len(stored(cache, "entry")) == 4
    other.close()
    numbers(logs).cache(cache).count()
    assert len(stored(cache, "entry")) == 3


def interrupted(number):
    if os.environ.get("INTERRUPT"):
        raise KeyboardInterrupt
    return number


def test_a_run_resumes_although_the_cache_has_filled_meanwhile(logs, cache, tmp_path, monkeypatch):
    dataset = numbers(logs).cache(cache).map(interrupted)
    monkeypatch.setenv("INTERRUPT", "1")
    with pytest.raises(KeyboardInterrupt):
        dataset.write(tmp_path / "out")
    monkeypatch.delenv("INTERRUPT")
    seen()
    for _ in range(2):
        result = dataset.write(tmp_path / "out", resume=True)
        assert (result.counters["lines"], result.counters["output.records"], seen()) == (120, 240, set())


def test_on_workers_and_into_partitions(logs, cache, tmp_path):
    with fastmr.Session(workers=1, progress=False, fsync=False) as session:
        rows = session.read(logs).flat_map(parse).map(lambda n: {"day": abs(n) // 100, "n": n}).cache(cache)
        rows.write(tmp_path / "out", "parquet", partition_by="day")
        (logs / "0.txt").unlink()
        (logs / "1.txt").write_text("150\n")
        seen()
        rows.write(tmp_path / "out", "parquet.zstd:3", partition_by="day", overwrite="partitions")
    assert seen() == {"1.txt"}
    assert len(stored(cache, "entry")) == 2
    days = pq.read_table(tmp_path / "out")["day"].to_pylist()
    assert [days.count(day) for day in range(3)] == [80, 2, 80]


def test_version_1_is_read_and_written(cache, tmp_path):
    old, new = CacheFolder(shutil.copytree(GOLDEN, cache)), CacheFolder(str(tmp_path / "new"))
    entry = old.find(0, "0123456789abcdef" * 2)
    assert entry == Entry("/logs/a.txt", entry.pieces, {"lines": 2}, [["/logs/a.txt", 2, "bad", "ValueError: no"]])
    (path,) = (old.piece_path(0, piece) for piece in entry.pieces)
    with open(path, "rb") as piece:
        assert [new.add_piece(0, piece, os.path.getsize(path))] == entry.pieces
        piece.seek(0)
        assert list(read_pairs(piece, path)) == [(-5, {"n": 1}), (6, ("two", 2.0))]
    new.add(0, "0123456789abcdef" * 2, entry)
    (written,), (golden,) = stored(tmp_path / "new", "entry"), stored(GOLDEN, "entry")
    assert (written.name, written.read_bytes()) == (golden.name, golden.read_bytes())
    assert json.loads(golden.read_text().splitlines()[0])["version"] == 1
    old.close()
    new.close()
