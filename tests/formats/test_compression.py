import gzip
import io
import random
import tracemalloc
import zlib
from contextlib import suppress
from contextvars import copy_context

import pytest
from support.packing import COMPRESS, hadoop_snappy, tarred, zipped
from support.reading import pairs_of, saved, skipping, values_of, write_part

import fastmr
from fastmr.formats import hooks
from fastmr.formats.resolve import input_for

every_codec = pytest.mark.parametrize("suffix", COMPRESS)


@every_codec
def test_concatenated_members_are_all_read(tmp_path, suffix):
    noise = random.Random(1).randbytes(300_000).hex()
    members = [b"one\ntw", b"", b"o\n", f"{noise}\n".encode(), b"three"]
    path = saved(tmp_path, f"in.{suffix.upper()}", b"".join(map(COMPRESS[suffix], members)))
    assert pairs_of(fastmr.Text(path), 100_000) == [(0, "one"), (4, "two"), (8, noise), (600_009, "three")]


@every_codec
def test_a_file_cut_anywhere_inside_a_member_is_refused_by_name(tmp_path, suffix):
    member = COMPRESS[suffix](b"line\n" * 50)
    for length in set(range(2 * len(member))) - {len(member)}:
        path = saved(tmp_path, f"cut.{suffix}", (member * 2)[:length])
        with skipping(), pytest.raises(fastmr.InputError, match=f"cut.{suffix} is cut short"):
            values_of(fastmr.Text(path))


@every_codec
def test_a_damaged_later_member_is_not_taken_for_the_end(tmp_path, suffix):
    member = COMPRESS[suffix](b"line\n")
    with pytest.raises(fastmr.InputError, match="damaged"):
        values_of(fastmr.Text(saved(tmp_path, f"in.{suffix}", member + b"X" + member[1:])))


@pytest.mark.parametrize("kind", [fastmr.Text, fastmr.Csv, fastmr.JsonLines, fastmr.WholeFiles])
def test_a_job_counts_the_bytes_of_the_content(tmp_path, kind):
    for name in ("a.gz", "c.gz"):
        saved(tmp_path, f"in/{name}", gzip.compress(b"1\n" * 1000))
    saved(tmp_path, "in/b", b"1\n")
    result = fastmr.Job().run(kind(tmp_path / "in"), tmp_path / "out", output_format="pairs", inline=True)
    assert result.counters["map.input_bytes"] == 4002


@every_codec
def test_content_is_streamed(tmp_path, suffix):
    text = fastmr.Text(saved(tmp_path, f"in.{suffix}", COMPRESS[suffix]((b"x" * 999 + b"\n") * 1000) * 40))
    (split,) = text.splits(1 << 30)
    tracemalloc.start()
    try:
        assert sum(1 for _ in text.read(split)) == 40_000
        assert tracemalloc.get_traced_memory()[1] < 16_000_000
    finally:
        tracemalloc.stop()


@every_codec
@pytest.mark.parametrize("name", ["text", "jsonl", "csv", "pairs"])
@pytest.mark.parametrize("count", [0, 3000])
def test_compressed_output_reads_back_and_repeats_its_bytes(tmp_path, suffix, name, count):
    pairs = [(f"key {number:04}", number) for number in range(count)]
    plain, packed = write_part(tmp_path, name, pairs), write_part(tmp_path, f"{name}.{suffix}", pairs)
    assert packed.name == f"{plain.name}.{suffix}"
    assert values_of(fastmr.WholeFiles(packed)) == [plain.read_bytes()]
    assert len(values_of(input_for(f"{name}.{suffix}", [packed]))) == count
    assert packed.read_bytes() == write_part(tmp_path, f"{name}.{suffix}", pairs).read_bytes()


LINES = b"".join(b"line %d\n" % number for number in range(30_000))
READ = COMPRESS | {
    "snappy": hadoop_snappy,
    "deflate": zlib.compress,
    "twice": lambda data: gzip.compress(gzip.compress(data)),
}


@pytest.mark.parametrize("codec", READ)
def test_compressed_data_is_read_under_any_name(tmp_path, codec):
    for content in (LINES, b"a\n"):
        packed = READ[codec](content)
        for name in ["in", "in.log.gz.1", "in.bgz", "in.zst", "in.snappy"]:
            text = fastmr.Text(saved(tmp_path, name, packed), binary=True)
            assert values_of(text, 50_000) == content.splitlines()


def test_a_file_that_planning_did_not_open_is_read_whole_by_its_first_split(tmp_path, monkeypatch):
    text = fastmr.Text(saved(tmp_path, "in", gzip.compress(LINES)), binary=True)
    monkeypatch.setattr(fastmr.Text, "_reachable", lambda *_: False)
    splits = list(text.splits(20_000))
    assert len(splits) > 2
    assert values_of(text, 20_000) == [line for split in splits for _, line in text.read(split)] == LINES.splitlines()


NOT_TEXT = {
    "Parquet": b"PAR1\x15\x04\x15",
    "7z archive": b"7z\xbc\xaf\x27\x1c\0\x04",
    "Avro": b"Obj\x01\x04\x14avro",
    "UTF-16 text": "a\nb\n".encode("utf-16"),
    "is UTF-16": "no mark here\n".encode("utf-16-be"),
    "UTF-32": "a\n".encode("utf-32"),
}


@pytest.mark.parametrize("what", NOT_TEXT)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_what_is_not_text_is_refused_by_name_even_as_bytes_or_while_skipping(tmp_path, what, pack):
    path = saved(tmp_path, "in", pack(NOT_TEXT[what]))
    for input in (fastmr.Text(path, binary=True), fastmr.Text(path, errors="replace"), fastmr.Csv(path)):
        with skipping(), pytest.raises(fastmr.InputError, match=what):
            values_of(input)


@pytest.mark.parametrize("start", [b"BZh9 is", b"PAR1 is", b"ORC\tis", b"x^2", b"x\xda\x80", b"PK", bytes(600)])
def test_text_that_starts_like_a_signature_is_text(tmp_path, start):
    assert values_of(fastmr.Text(saved(tmp_path, "in", start + b"\nb"), binary=True)) == [start, b"b"]


def test_zstd_with_the_longest_window(tmp_path):
    frame = b"\x28\xb5\x2f\xfd\0" + bytes([21 << 3]) + (2 << 3 | 1).to_bytes(3, "little") + b"a\n"
    assert values_of(fastmr.Text(saved(tmp_path, "in.zst", frame))) == ["a"]


@every_codec
def test_a_flipped_bit_in_compressed_output_is_noticed(tmp_path, suffix):
    choose = random.Random(2)
    path = write_part(tmp_path, f"text.{suffix}", [(choose.randbytes(8).hex(), 1) for _ in range(300)])
    sound, content = path.read_bytes(), values_of(fastmr.WholeFiles(path))
    for place in choose.sample(range(len(sound)), 150):
        path.write_bytes(sound[:place] + bytes([sound[place] ^ 1 << choose.randrange(8)]) + sound[place + 1 :])
        with suppress(fastmr.InputError):
            assert values_of(fastmr.WholeFiles(path)) == content


@pytest.mark.parametrize("name", [*READ, "zip", "tar"])
def test_a_passing_error_of_the_stream_is_not_called_damage(tmp_path, name):
    class Throttled(io.BytesIO):
        def read(self, size=-1):
            if size < 0 or self.tell() + size > 600:
                raise OSError("slow down")
            return super().read(size)

    packed = {"zip": zipped, "tar": tarred}[name]({"a": LINES}) if name in ("zip", "tar") else READ[name](LINES)
    text = fastmr.Text(saved(tmp_path, f"in.{name}", packed))
    context = copy_context()
    context.run(hooks.open_input.set, lambda path: Throttled(packed))
    with pytest.raises(OSError, match="slow down"):
        context.run(values_of, text)
