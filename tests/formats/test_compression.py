import bz2
import gzip
import lzma
import random
import tracemalloc
from functools import partial

import pyarrow as pa
import pytest
from support.reading import pairs_of, saved, skipping, values_of, write_part

import fastmr
from fastmr.formats.resolve import input_for

COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zst": partial(pa.compress, codec="zstd", asbytes=True),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
}
every_codec = pytest.mark.parametrize("suffix", COMPRESS)


@every_codec
def test_concatenated_members_are_all_read(tmp_path, suffix):
    noise = random.Random(1).randbytes(300_000).hex()
    members = [b"one\ntw", b"", b"o\n", f"{noise}\n".encode(), b"three"]
    path = saved(tmp_path, f"in.{suffix.upper()}", b"".join(map(COMPRESS[suffix], members)))
    assert pairs_of(fastmr.Text(path), 5) == [(0, "one"), (4, "two"), (8, noise), (600_009, "three")]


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
    (split,) = text.splits(1)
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
