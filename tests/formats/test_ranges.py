"""One compressed file, shared among tasks, against the plain file."""

import bz2
import fcntl
import gzip
import lzma
import random
import struct
import subprocess
import zlib
from contextlib import suppress
from io import BytesIO

import pytest
from isal import igzip
from pyarrow import fs
from support.packing import COMPRESS, hadoop_snappy, zipped
from support.reading import pairs_of, saved

import fastmr
from fastmr.formats import hooks
from fastmr.formats.packed import bzip2, decoders, notes, ranges
from fastmr.formats.packed.feed import Damage, Feed, Point


def prose(size, seed=0):
    choose = random.Random(seed)
    words = [choose.randbytes(choose.randrange(1, 5)).hex() + choose.choice("    \n") for _ in range(3000)]
    return "".join(choose.choices(words, k=size // 6)).encode()


def in_members(compress, size):
    return lambda data: b"".join(compress(data[start : start + size]) for start in range(0, len(data), size))


def bgzf_member(data):
    body = zlib.compress(data, wbits=-15) + struct.pack("<II", zlib.crc32(data), len(data))
    return b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 17) + body


def flushed_gzip(data):
    """With empty and stored blocks between the others, as pigz writes."""
    compressor, packed = zlib.compressobj(wbits=31), b""
    for start in range(0, len(data), 30_000):
        packed += compressor.compress(data[start : start + 30_000]) + compressor.flush(zlib.Z_SYNC_FLUSH)
    return packed + compressor.flush()


def xz_blocks(data, size=50_000):
    command = ["xz", "-0", f"--block-size={size}"]
    try:
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout
    except FileNotFoundError:
        pytest.skip("needs the xz program")


LAYOUTS = COMPRESS | {
    "bz2": lambda data: bz2.compress(data, 1),
    "isal.gz": igzip.compress,
    "flushed.gz": flushed_gzip,
    "stored.gz": lambda data: gzip.compress(data, 0),
    "members.gz": in_members(lambda data: gzip.compress(data) + b"\0", 70_000),
    "bgz": lambda data: in_members(bgzf_member, 20_000)(data) + bgzf_member(b""),
    "members.bz2": in_members(bz2.compress, 130_000),
    "blocks.xz": xz_blocks,
    "members.xz": in_members(lambda data: lzma.compress(data, preset=0) + bytes(4), 70_000),
    "frames.zst": in_members(COMPRESS["zst"], 70_000),
    "frames.lz4": in_members(COMPRESS["lz4"], 70_000),
    "snappy": hadoop_snappy,
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS)
TEXT = prose(600_000)


@pytest.fixture
def host(tmp_path):
    """As in a task, with so little memory that long ranges are read ahead into scratch."""
    (tmp_path / "scratch").mkdir()
    tokens = hooks.shared_scratch.set(str(tmp_path / "scratch")), hooks.memory.set(400_000)
    yield tmp_path / "scratch"
    for token in tokens:
        token.var.reset(token)


def read_in_any_order(input, split_size, choose, read=None):
    """Some splits twice, and most in a slot that has not read the one before. Gives the records and their bytes."""
    splits, results = list(input.splits(split_size)), {}
    order = [*range(len(splits)), *choose.choices(range(len(splits)), k=2)]
    for index in order if choose.random() < 0.5 else choose.sample(order, len(order)):
        if choose.random() < 0.7:
            ranges._left.clear()
        records = [((read or list)(input.read(part)), input._bytes_read(part)) for part in input._parts(splits[index])]
        assert results.setdefault(index, records) == records
    parts = [part for index in range(len(splits)) for part in results[index]]
    return [record for records, _ in parts for record in records], sum(size for _, size in parts)


@every_layout
def test_ranges_give_the_plain_files_records(tmp_path, host, layout):
    expected, choose = pairs_of(fastmr.Text(saved(tmp_path, "plain", TEXT))), random.Random(layout)
    text = fastmr.Text(saved(tmp_path, f"in.{layout}", LAYOUTS[layout](TEXT)))
    for split_size in (choose.randrange(60_000, 90_000), len(TEXT) // 3):
        assert len(list(text.splits(split_size))) > 2
        assert read_in_any_order(text, split_size, choose) == (expected, len(TEXT))


@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        (fastmr.Text, b"\xef\xbb\xbfone\r\n\n" + b"long" * 5 + b"\nend"),
        (fastmr.JsonLines, b'{"a":1}\n\n[2]\n"three"\n'),
        (fastmr.Csv, b'a,b\n"1\n2,""\n",5" x\n"\n\n",\n3,"""\n"\n'),
        (lambda path: fastmr.Records(path, 3, 1), b"abcdefghijklmnopqr"),
    ],
    ids=["text", "jsonl", "csv", "records"],
)
def test_every_split_size(tmp_path, host, suffix, kind, content):
    expected, choose = pairs_of(kind(saved(tmp_path, "plain", content))), random.Random(1)
    input = kind(saved(tmp_path, f"in.{suffix}", in_members(COMPRESS[suffix], 11)(content)))
    assert len(list(input.splits(1))) > 5
    for split_size in range(1, len(content) // 2 + 2):
        assert read_in_any_order(input, split_size, choose)[0] == expected


@pytest.mark.parametrize("layout", ["gz", "bgz", "zst"])
def test_csv_with_line_ends_in_quotes_in_a_store(tmp_path, host, layout):
    choose = random.Random(2)
    fields = [TEXT[start : start + choose.randrange(900)] for start in choose.sample(range(500_000), 2000)]
    content = b"n,text\n" + b"".join(b'%d,"%s"\n' % row for row in enumerate(fields))
    table = fastmr.Csv(saved(tmp_path, f"in.{layout}", LAYOUTS[layout](content)), filesystem=fs.LocalFileSystem())
    assert read_in_any_order(table, 100_000, choose)[0] == pairs_of(fastmr.Csv(saved(tmp_path, "plain", content)))


@pytest.mark.parametrize("kind", [fastmr.Text, lambda path: fastmr.Csv(path, header=False, delimiter=";")])
def test_the_large_members_of_a_zip_archive(tmp_path, host, kind):
    members = {
        "0": b"",
        "1": TEXT[:400_000],
        "2": b"",
        "3": b"x\n",
        "4": TEXT[400_000:],
        "5.gz": gzip.compress(TEXT[:9000]),
    }
    for name, content in members.items():
        saved(tmp_path, f"plain/{name}", content)
    input = kind(saved(tmp_path, "in.zip", zipped(members)))
    assert len(list(input.splits(100_000))) == 9
    records, size = read_in_any_order(input, 100_000, random.Random(4))
    assert (records, size) == (pairs_of(kind(tmp_path / "plain")), len(TEXT) + 9002)


@pytest.mark.parametrize("expansion", [1, 30])
def test_a_wrong_guess_at_a_file_on_another_host(tmp_path, host, monkeypatch, expansion):
    content = TEXT[:50_000] if expansion == 1 else TEXT[:2000] * 100
    text = fastmr.Text(saved(tmp_path, "in.gz", gzip.compress(content)))
    monkeypatch.setattr(fastmr.Text, "_reachable", lambda *_: False)
    assert len(list(text.splits(3000))) > 2
    records, size = read_in_any_order(text, 3000, random.Random(3))
    assert (records, size) == (pairs_of(fastmr.Text(saved(tmp_path, "plain", content))), len(content))


@pytest.mark.parametrize("layout", ["gz", "bz2", "bgz", "blocks.xz", "frames.zst"])
def test_a_host_decodes_a_file_about_once(tmp_path, host, monkeypatch, layout):
    content, decoded = TEXT * 8, []
    packed = gzip.compress(content, 1) if layout == "gz" else LAYOUTS[layout](TEXT) * 8
    text = fastmr.Text(saved(tmp_path, f"in.{layout}", packed), binary=True)
    splits, advance = list(text.splits(len(content) // 4)), ranges.Range._advance

    def counted(self, decoder):
        before = decoder.end
        advance(self, decoder)
        decoded.append(decoder.end - before)

    monkeypatch.setattr(ranges.Range, "_advance", counted)
    for split in splits:
        ranges._left.clear()
        for _ in text._line_blocks(split):
            pass
    assert len(splits) >= 4
    assert len(content) <= sum(decoded) < 1.6 * len(content)


def decoded(codec, packed, point=None):
    point = point or Point()
    return list(decoders.decode(codec, Feed(BytesIO(packed), point.position, step=1), point))


def test_gzip_starts_from_a_block_at_every_bit():
    bits = set()
    for skipped in range(40):
        content = TEXT[skipped * 100 : 400_000]
        packed = gzip.compress(content, 1)
        point = next(item for item in decoded("gzip", packed) if isinstance(item, Point) and item.state)
        rest = decoders.decode("gzip", Feed(BytesIO(packed), point.position), point)
        assert b"".join(piece for piece in rest if isinstance(piece, bytes)) == content[point.offset :]
        bits.add(point.state.bit)
    assert bits == set(range(8))


def test_a_bzip2_mark_inside_a_block_is_not_taken_for_one(monkeypatch):
    content, marks = TEXT[:150_000] + bytes(5 << 20), bzip2._marks
    monkeypatch.setattr(bzip2, "_marks", lambda data, start: [*marks(data, start), *[8003] * (start == 0)])
    assert b"".join(item for item in decoded("bzip2", bz2.compress(content, 1)) if isinstance(item, bytes)) == content


@pytest.mark.parametrize("layout", ["gz", "bgz", "members.gz", "members.bz2", "blocks.xz", "members.xz"])
def test_damaged_bytes_give_the_right_records_or_a_refusal(tmp_path, host, layout):
    content, choose = TEXT[:140_000], random.Random(layout)
    sound = LAYOUTS[layout](content)
    places = [*choose.sample(range(40), 4), *choose.sample(range(len(sound)), 5), *choose.sample(range(-40, 0), 6)]
    cases = [sound[:-9], sound[: len(sound) // 3], sound + b"x"]
    for place in places:
        cases.append(bytearray(sound))
        cases[-1][place] ^= 1 << choose.randrange(8)
    refused = 0
    for case in cases:
        text = fastmr.Text(saved(tmp_path, f"in.{layout}", case), binary=True)
        try:
            assert [line for _, line in read_in_any_order(text, 60_000, choose)[0]] == content.splitlines()
        except fastmr.InputError:
            refused += 1
    assert refused >= 10


@pytest.mark.parametrize("codec", ["zstd", "lz4", "snappy", "gzip", "bzip2", "xz"])
def test_noise_after_a_sound_start_is_damage_and_no_other_error(codec):
    layout = {"zstd": "zst", "gzip": "bgz", "bzip2": "bz2"}.get(codec, codec)
    sound, choose = LAYOUTS[layout](TEXT[:500]), random.Random(codec)
    for _ in range(200):
        place = choose.randrange(len(sound))
        packed = sound[:place] + choose.randbytes(choose.randrange(4)) + sound[place + choose.randrange(4) :]
        with suppress(Damage):
            decoded(codec, packed, decoders.hop(codec, BytesIO(packed), Point(), choose.choice([0, 1000])))


def test_a_stopped_task_and_torn_notes_only_cost_time(tmp_path, host, monkeypatch):
    text = fastmr.Text(saved(tmp_path, "in.gz", gzip.compress(TEXT, 1)))
    first, *rest = text.splits(200_000)
    records = list(text.read(first))
    monkeypatch.setattr(notes, "_PATIENCE", 0.01)
    with next(host.iterdir()).open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.truncate(file.seek(0, 2) // 2)
        for split in rest:
            ranges._left.clear()
            records += text.read(split)
    assert records == pairs_of(fastmr.Text(saved(tmp_path, "plain", TEXT)))


def test_files_that_keep_the_slots_busy_by_their_number_stay_whole(tmp_path):
    for number in range(6):
        saved(tmp_path, f"{number}.gz", gzip.compress(TEXT, 1))
    assert len(list(fastmr.Text(tmp_path).splits(50_000))) == 6


def test_a_job_on_one_file_in_two_slots(tmp_path):
    path = saved(tmp_path, "in.gz", gzip.compress(TEXT * 4, 1))
    job = fastmr.Job(fastmr.Grep(b"a"))
    options = {"reducers": 0, "output_format": fastmr.RawOutput(), "split_size": "300KB", "workers": 2}
    result = job.run(fastmr.Text(path, binary=True), tmp_path / "out", **options)
    assert len(result.files) == 8
    assert [line for _, line in pairs_of(fastmr.Text(result, binary=True))] == [
        line for line in (TEXT * 4).splitlines() if b"a" in line
    ]
    assert result.counters["map.input_bytes"] == 4 * len(TEXT)
