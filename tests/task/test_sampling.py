"""`total_order` maps a few percent of its input to choose the parts, and they are balanced."""

import gzip
import random
from pathlib import Path

import pytest
from support.packing import COMPRESS, zipped
from support.reading import saved

import fastmr

COUNT = 40_000
LINES = {
    "txt": (fastmr.Text, b"", b"%06d some text\n"),
    "jsonl": (fastmr.JsonLines, b"", b'{"n":"%06d"}\n'),
    "csv": (fastmr.Csv, b"n,text\n", b'%06d,"x\n999999,y"\n'),
    "dat": (lambda paths: fastmr.Records(paths, 10, 6), b"", b"%06d...."),
}
PACK = {
    "": bytes,
    ".gz": lambda data: gzip.compress(data, 1),
    ".zst": COMPRESS["zst"],
    ".zip": lambda data: zipped({"a": data}),
}


def sort(input, folder, **options):
    """The share of the records that were mapped twice, and the number in each part."""
    calls = folder / "calls"

    class Keys:
        def setup(self):
            self.calls = 0

        def __call__(self, key, value):
            self.calls += 1
            yield value["n"] if isinstance(value, dict) else value[:6] if isinstance(value, str) else key, None

        def teardown(self):
            with calls.open("a") as file:
                print(self.calls, file=file)

    result = fastmr.Job(Keys(), total_order=True).run(input, folder / "out", reducers=4, inline=True, **options)
    parts = [Path(part).read_bytes().splitlines() for part in result.files]
    keys = [key for part in parts for key in part]
    assert keys == sorted(keys)
    return sum(map(int, calls.read_text().split())) / len(keys) - 1, list(map(len, parts))


@pytest.mark.parametrize("suffix", PACK)
@pytest.mark.parametrize("kind", LINES)
def test_sorted_input(tmp_path, kind, suffix):
    reader, header, line = LINES[kind]
    path = saved(tmp_path, f"in.{kind}{suffix}", PACK[suffix](header + b"".join(line % n for n in range(COUNT))))
    twice, sizes = sort(reader(path), tmp_path, split_size="200KB")
    assert twice < 0.05
    assert sum(sizes) == COUNT
    assert max(sizes) < 1.15 * COUNT / 4


def test_many_small_compressed_files_beside_a_large_one(tmp_path):
    for number in range(200):
        saved(tmp_path, f"in/{number:03}.gz", gzip.compress(b"".join(b"%03d%03d\n" % (number, n) for n in range(100))))
    numbers = random.Random(1).sample(range(500_000, 999_999), 20_000)
    saved(tmp_path, "in/large", b"".join(b"%d\n" % number for number in numbers))
    twice, sizes = sort(fastmr.Text(tmp_path / "in"), tmp_path)
    assert twice < 0.05
    assert max(sizes) < 1.3 * COUNT / 4


def test_few_long_records_are_sampled_more(tmp_path):
    path = saved(tmp_path, "in", b"".join(b"%06d%s\n" % (n, b"x" * 5000) for n in range(400)))
    assert sort(fastmr.Text(path), tmp_path)[1] == [100] * 4
