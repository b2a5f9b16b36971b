"""A store that throttles, refuses or is slow."""

import bz2
import errno
import gzip
import io
import lzma
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from support.reading import saved
from support.throttling import Throttling

import fastmr
from fastmr.formats import store_errors
from fastmr.storage import destination as folders
from fastmr.storage.store_folder import destination
from fastmr.storage.upload import PART

LINES = b"".join(b'{"n": %d}\n' % n for n in range(3))
count = fastmr.Job(lambda *_: [("records", 1)], sum)


def parquet():
    pq.write_table(pa.table({"n": range(3)}), sink := io.BytesIO())
    return sink.getvalue()


FILES = {
    "a.txt": lambda: LINES,
    "a.jsonl": lambda: LINES,
    "a.csv": lambda: b"n\n0\n1\n2\n",
    "a.parquet": parquet,
    "a.txt.gz": lambda: gzip.compress(LINES),
    "a.jsonl.bz2": lambda: bz2.compress(LINES),
    "a.txt.xz": lambda: lzma.compress(LINES),
    "a.csv.zst": lambda: pa.compress(b"n\n0\n1\n2\n", "zstd", asbytes=True),
    "a.txt.lz4": lambda: pa.compress(LINES, "lz4", asbytes=True),
}
FORMATS = {"txt": fastmr.Text, "jsonl": fastmr.JsonLines, "csv": fastmr.Csv, "parquet": fastmr.Parquet}


@pytest.fixture
def throttled(tmp_path, monkeypatch):
    """Gives the input for one of `FILES`."""
    monkeypatch.setattr(store_errors, "_FIRST_PAUSE", 0.001)

    def input(name, fails):
        monkeypatch.setattr(Throttling, "reads", 0)
        monkeypatch.setattr(Throttling, "fails", fails)
        return FORMATS[name.split(".")[1]](saved(tmp_path, name, FILES[name]()), filesystem=Throttling())

    return input


@pytest.mark.parametrize("name", FILES)
def test_a_read_is_repeated_in_every_format(throttled, name):
    input = throttled(name, lambda number: number % 3)
    assert list(count.collect(input, inline=True, skip_bad_records=5)) == [("records", 3)]


@pytest.mark.parametrize("name", FILES)
def test_throttling_without_end_is_neither_damage_nor_a_bad_record(throttled, monkeypatch, name):
    monkeypatch.setattr(store_errors, "PATIENCE_SECONDS", 0)
    list(count.collect(throttled(name, lambda _: False), inline=True))
    for first in range(1, Throttling.reads + 1):
        input = throttled(name, lambda number, first=first: number >= first)
        with pytest.raises((fastmr.Error, OSError), match="SLOW_DOWN") as raised:
            list(count.collect(input, inline=True, skip_bad_records=5))
        assert name in str(raised.value)
        assert "leave it out" not in str(raised.value)


@pytest.mark.parametrize(
    ("error", "passing"),
    [
        (OSError("AWS Error UNKNOWN (HTTP status 503) during HeadObject operation: No response body."), True),
        (OSError("AWS Error NETWORK_CONNECTION during GetObject operation: curlCode: 28, Timeout was reached"), True),
        (OSError("AWS Error NETWORK_CONNECTION during GetObject operation: curlCode: 60, SSL peer"), False),
        (OSError("AWS Error UNKNOWN (HTTP status 301) during HeadObject operation: No response body."), False),
        (pa.ArrowCapacityError("google::cloud::Status(RESOURCE_EXHAUSTED: rate exceeded)"), True),
        (OSError("Azure Error: [] Fail to get a new connection for: https://a/b?sv=1&sig=hush"), True),
        (OSError("Azure Error: [] 400 Bad Request"), False),
        (OSError(errno.EBUSY, "Please reduce your request rate."), True),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (KeyError("anything"), False),
    ],
)
def test_kinds_of_error(error, passing):
    with pytest.raises(store_errors.StoreError) as raised, store_errors.classified("s3://b/k"):
        raise error
    assert raised.value.passing == passing
    assert raised.value.errno
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    "requests",
    ["^HEAD .*/in$", "^GET .*prefix=in/", "^GET .*/in/a", "^PUT .*partNumber", "^PUT .*/out/part-", "_SUCCESS"],
)
def test_a_job_outlasts_the_patience_of_the_s3_client(s3, monkeypatch, requests):
    monkeypatch.setattr("fastmr.formats.stores._PART_TRIES", 1)
    place = {"region": "us-east-1", "endpoint_override": f"http://{s3.proxy.address}"}
    once = fs.S3FileSystem(**place, retry_strategy=fs.AwsStandardS3RetryStrategy(1))
    monkeypatch.setattr("fastmr.formats.stores._connect", lambda *_: (once, s3.name))
    s3.put("in/a.gz", gzip.compress(LINES))
    s3.proxy.spoil(requests, status=503, code="SlowDown", times=1)
    count.run(s3.url("in"), s3.url("out"), inline=True)
    assert s3.proxy.seen()["matched"] > 1
    stored = s3.objects("out")
    assert (stored["part-00000"], stored["_SUCCESS"]) == (b"records\t3\n", b"")


@pytest.mark.parametrize(("requests", "place"), [("^GET .*prefix=in/", "in"), ("^GET .*/in/a", "in/a"), ("^P", "out")])
def test_a_refusal_ends_the_job_with_its_cause(bucket, requests, place):
    bucket.put("in/a.gz", gzip.compress(os.urandom(500).hex().encode()))  # S3's client needs room for the refusal.
    bucket.proxy.spoil(requests, status=403, code="AccessDenied")
    with pytest.raises((fastmr.Error, OSError), match=r"(?i)denied") as raised:
        count.run(bucket.url("in"), bucket.url("out"), inline=True, skip_bad_records=5)
    assert bucket.public(place) in str(raised.value)
    assert "sig=" not in str(raised.value)
    assert bucket.proxy.seen()["matched"] <= 5


def test_a_task_is_run_again_when_the_store_fails_it(s3):
    s3.put("in/a.gz", gzip.compress(os.urandom(500).hex().encode()))
    s3.proxy.spoil("^GET .*/in/a", status=400, code="ExpiredToken", times=1)
    assert list(count.collect(s3.url("in"), workers=1, skip_bad_records=5)) == [("records", 1)]
    s3.proxy.spoil("^GET .*/in/a", status=403, code="AccessDenied")
    with pytest.raises(fastmr.JobError, match=f"{s3.public('in/a.gz')} could not be used: .*ACCESS_DENIED"):
        list(count.collect(s3.url("in"), workers=1, skip_bad_records=5))


def test_uploads_wait_for_a_slow_store(s3):
    out, piece = destination(s3.url("out")), os.urandom(1 << 20)
    s3.proxy.spoil("^PUT .*partNumber", delay=0.1)
    before, held = pa.total_allocated_bytes(), 0
    with out.create("large") as large, out.create("beside") as beside:
        for number in range(45):
            large.write(piece)
            beside.write(piece[: 1 << 18] if number else piece)
            held = max(held, pa.total_allocated_bytes() - before)
    assert s3.proxy.seen()["most"] <= 3  # One part of the first, and the two of the other as it closes.
    assert held < 4 * PART  # Two, and one that has been sent and is not yet freed.
    assert (out.read("large"), out.size("beside")) == (piece * 45, 12 << 20)


def test_uploads_count_against_memory(s3, tmp_path):
    job = fastmr.Job(lambda *_: ((n, "x" * 1000) for n in range(5000)), lambda key, values: [(key, len(list(values)))])
    local, stored = (
        job.run(fastmr.Items([0]), out, memory="8MB", inline=True).counters.get("spill.files", 0)
        for out in (tmp_path / "out", s3.url("out"))
    )
    assert stored > local


def test_a_large_upload(bucket):
    out, content = destination(bucket.url("out")), os.urandom(1 << 20) * 21
    with out.create("large") as file:
        file.write(content)
    assert out.read("large") == content


def staged(out, count):
    out.make_folder("staged")
    for number in range(count):
        with out.create(f"staged/{number}") as file:
            file.write(b"%d" % number)
    return {f"staged/{number}": f"part-{number}" for number in range(count)}


def test_publishing_is_parallel_and_waits_for_a_silent_copy(s3):
    targets = staged(out := destination((fs.SubTreeFileSystem(s3.name, s3.filesystem), "out")), 4)
    s3.proxy.spoil("^PUT .*/out/part-", delay=4.5)
    out.move_all(targets)
    assert s3.proxy.seen()["matched"] == 4
    assert s3.proxy.seen()["most"] > 1
    assert s3.objects("out") == {f"part-{number}": b"%d" % number for number in range(4)}


def test_an_object_that_the_store_will_not_copy_is_moved_all_the_same(s3):
    targets = staged(out := destination((fs.SubTreeFileSystem(s3.name, s3.filesystem), "out")), 1)
    s3.proxy.spoil("^PUT .*/out/part-0$", status=400, code="InvalidRequest")  # S3's answer above 5 GB.
    out.move_all(targets)
    assert s3.objects("out") == {"part-0": b"0"}


def check_moves_can_be_repeated(out):
    targets = staged(out, 3)
    out.move("staged/0", "part-0")
    with out.create("part-1") as half:
        half.write(b"of an interrupted copy")
    out.move_all(targets)
    out.move_all(targets)
    assert [out.read(name) for name in targets.values()] == [b"0", b"1", b"2"]
    assert out.names("staged") == []
    with pytest.raises(FileNotFoundError):
        out.move_all({"staged/3": "part-3"})


def test_moves_in_a_store_can_be_repeated(bucket):
    check_moves_can_be_repeated(destination(bucket.url("out")))


def test_moves_in_a_folder_can_be_repeated_and_need_no_sync(tmp_path, monkeypatch):
    def fsync(_):
        raise OSError(failure, os.strerror(failure))

    monkeypatch.setattr(os, "fsync", fsync)
    out, failure = folders.Folder(str(tmp_path / "out"), fsync=True), errno.EINVAL
    check_moves_can_be_repeated(out)
    check_moves_can_be_repeated(destination(f"file://{tmp_path}/other"))
    out.sync()
    failure = errno.EIO
    with pytest.raises(OSError, match="Input/output"):
        out.sync()
