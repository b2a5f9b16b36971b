"""Jobs at the limits of memory, open files and disk."""

import os
import resource
import subprocess
import sys
from itertools import repeat

import pytest

import fastmr


def test_one_key_with_fifty_million_values_in_64_mb(tmp_path):
    def count(key, values):
        total = sum(values)
        # Not ru_maxrss, which is inherited from whatever started the process.
        with open("/proc/self/status") as status:
            peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        yield key, (total, peak << 10)

    job = fastmr.Job(lambda _, times: repeat(("key", 1), times), count)
    ((_, (total, peak)),) = job.collect(fastmr.Items([25_000_000] * 2), memory="64MB", workers=2, scratch=tmp_path)
    assert total == 50_000_000
    assert peak < 200 << 20  # A list of the values would take 400 MB.


def test_five_hundred_spills_with_64_open_files(tmp_path):
    script = """
import fastmr
count = lambda key, values: [(key, len(list(values)))]
job = fastmr.Job(lambda _, n: ((i * 7919 % n, "x" * 100) for i in range(n)), count)
result = job.run(fastmr.Items([4000] * 100, per_task=1), "out", memory="128KB", workers=2, reducers=2, fsync=False)
print(result.counters["spill.files"])
"""
    spills = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)),
    )
    assert int(spills) >= 500
    lines = [line for part in (tmp_path / "out").glob("part-*") for line in part.read_text().splitlines()]
    assert sorted(lines) == sorted(f"{key}\t100" for key in range(4000))


def test_records_around_and_beyond_the_size_of_every_buffer():
    sizes = [(1 << power) + step for power in range(12, 23) for step in (-17, -1, 0, 1)]
    job = fastmr.Job(lambda _, size: [(size % 3, bytes(size))], lambda key, values: [(key, [*map(len, values)])])
    pairs = job.collect(fastmr.Items(sizes, per_task=15), memory="1MB", workers=2)
    assert dict(pairs) == {key: [size for size in sizes if size % 3 == key] for key in range(3)}


def noise():
    return fastmr.Job(lambda _, count: ((index, os.urandom(50).hex()) for index in range(count)))


def test_a_full_scratch_disk_is_named_with_its_cure(tmp_path, small_disk, out):
    with pytest.raises(fastmr.JobError) as failure:
        noise().run(fastmr.Items([20_000]), out, scratch=small_disk, workers=1, _host_timeout=2)
    for word in ("localhost", str(small_disk), "--scratch"):
        assert word in str(failure.value)
    assert not os.listdir(small_disk)
    assert not (out / "_SUCCESS").exists()


@pytest.mark.parametrize("records", [20_000, 2_500], ids=["while writing", "at close"])
def test_a_full_output_disk_is_named(tmp_path, small_disk, records):
    with pytest.raises(fastmr.JobError) as failure:
        noise().run(
            fastmr.Items([records]), small_disk / "out", scratch=tmp_path / "scratch", workers=1, _host_timeout=2
        )
    for word in ("localhost", f"{small_disk}/out", "No space left"):
        assert word in str(failure.value)
    assert os.listdir(small_disk / "out") == ["_report.json"]
    assert not os.listdir(tmp_path / "scratch")


def test_scratch_that_cannot_be_made_is_named(tmp_path, source, out):
    with pytest.raises(fastmr.Error, match=r"Not a directory.*--scratch"):
        fastmr.Job().run(source, out, scratch=source / "0.txt" / "below")


def test_several_scratch_folders_are_all_used(tmp_path, source):
    folders = [tmp_path / "a", tmp_path / "b"]
    job = fastmr.Job(None, lambda *_: [(0, [len(list(folder.glob("*/*/map-output"))) for folder in folders])])
    assert next(job.collect(source, scratch=folders, split_size=900, backup_tasks=False))[1] == [2, 2]
