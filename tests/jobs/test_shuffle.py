import gzip
import json
import shutil
from collections import Counter
from itertools import count, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fastmr
from fastmr import jobs
from fastmr.cli.main import main


@pytest.fixture
def shuffled(tmp_path):
    """Gives the parts, by name."""
    numbers = count()

    def shuffled(input, **options):
        result = jobs.shuffle(input, tmp_path / f"out-{next(numbers)}", **{"inline": True, "fsync": False, **options})
        return {Path(path).name: Path(path).read_bytes() for path in result.files}

    return shuffled


def numbers_in(parts):
    return [int(line) for part in parts.values() for line in part.split()]


def lines(numbers):
    return "".join(f"{number:07}\n" for number in numbers)


def is_by_chance(counts, freedom):
    """Pearson's statistic for equal shares lies within four standard deviations of its mean, on either side."""
    counts = np.ravel(counts)
    return abs(((counts - counts.mean()) ** 2).sum() / counts.mean() - freedom) < 4 * (2 * freedom) ** 0.5


def test_the_order_is_uniform(write, shuffled):
    size, files = 48_000, 4
    for file in range(files):  # Lines of one length, at the same offsets in each file: the hardest case for a hash.
        folder = write(f"in/{file}.txt", lines(range(file * size // files, (file + 1) * size // files))).parent
    order, other = (np.array(numbers_in(shuffled(folder, seed=seed, reducers=3))) for seed in (1, 2))
    assert sorted(order) == list(range(size))
    place, other_place, before = np.argsort(order), np.argsort(other), np.arange(size)
    tables = {
        "old and new place": (before, place),
        "two seeds": (place, other_place),
        "neighbours in the output": (order[::2], order[1::2]),
        "neighbours in the input": (place[::2], place[1::2]),
        "one offset in two files": (place[: size // 2], place[size // 2 :]),
    }
    for name, (rows, columns) in tables.items():
        assert is_by_chance(np.histogram2d(rows, columns, bins=20, range=[(0, size)] * 2)[0], 19 * 19), name
    orders_of_five = Counter(map(tuple, np.argsort(place.reshape(-1, 5))))
    assert len(orders_of_five) == 120 and is_by_chance(list(orders_of_five.values()), 119)


def test_the_bytes_depend_only_on_the_seed_and_the_input(write, shuffled, tmp_path):
    write("in/a.gz", gzip.compress(lines(range(20_000)).encode()))
    folder = write("in/b", lines(range(20_000, 23_000))).parent
    expected = shuffled(folder, part_size="16KB")
    assert len(expected) > 3
    assert shuffled(folder, part_size="16KB", split_size="9KB", memory="128KB") == expected
    assert shuffled(shutil.move(folder, tmp_path / "moved"), part_size="16KB", inline=False, workers=2) == expected
    assert shuffled(tmp_path / "moved", part_size="16KB", seed=1) != expected


def test_the_order_is_that_of_a_dataset_however_many_parts_there_are(write, shuffled):
    path = write("in.txt", lines(range(500)))
    expected = fastmr.read(path, inline=True, reducers=2).shuffle(7).map(int).collect()
    assert numbers_in(shuffled(path, seed=7)) == numbers_in(shuffled(path, seed=7, reducers=7)) == expected
    assert sum(b == a + 1 for a, b in pairwise(expected)) < 10


def test_parts_are_about_equal_and_within_their_size(write, shuffled):
    sizes = list(map(len, shuffled(write("in.txt", lines(range(20_000))), part_size=20_000).values()))
    assert len(sizes) == 9 and min(sizes) > 16_000 and max(sizes) <= 20_000


def test_json_lines_keep_their_bytes_and_their_compression(write, shuffled):
    rows = [json.dumps({"n": n, "text": "é"}, indent=0).replace("\n", " ").encode() for n in range(50)]
    ((name, part),) = shuffled(path := write("in.jsonl.gz", gzip.compress(b"\n\n".join(rows)))).items()
    found = gzip.decompress(part).splitlines()
    assert name == "part-00000.jsonl.gz" and found != rows and sorted(found) == sorted(rows)
    assert shuffled(path, output_format="jsonl") == {"part-00000.jsonl": gzip.decompress(part)}


def test_csv_rows_stay_whole_under_their_header(write, shuffled):
    rows = [f'{n},"two\nlines"'.encode() for n in range(50)]
    parts = shuffled(write("in.csv", b"\r\n".join([b"n,note", *rows])), reducers=2, split_size=100)
    found = [part.split(b"\r\n")[:-1] for part in parts.values()]
    assert [part[0] for part in found] == [b"n,note"] * 2
    assert sorted(found[0][1:] + found[1][1:]) == sorted(rows)


def test_parquet_keeps_its_schema(tmp_path, shuffled):
    table = pa.table({"n": pa.array(range(300), pa.int16()), "at": pa.array(range(300), pa.timestamp("ns", "UTC"))})
    pq.write_table(table, path := tmp_path / "in.parquet", row_group_size=50)
    parts = shuffled(path, reducers=2)
    found = pa.concat_tables(pq.read_table(pa.BufferReader(part)) for part in parts.values())
    assert found != table and found.sort_by("n") == table
    assert shuffled(path, reducers=2, split_size=500) == parts


def test_the_command(write, tmp_path, capsys):
    path, output = write("in.csv", "".join(f"{n};é\n" for n in range(20)).encode("cp1252")), tmp_path / "out"
    command = ["shuffle", "-o", str(output), "--inline", "--quiet", "--no-fsync", "--seed", "3", "--no-header"]
    assert main([*command, str(path), "--encoding", "cp1252"]) == 0
    found = (output / "part-00000.csv").read_bytes()
    assert found != path.read_bytes() and sorted(found.split()) == sorted(path.read_bytes().split())
    assert main([*command, str(write("in.txt", "a\n"))]) == 2
    assert "header does not apply" in capsys.readouterr().err


def test_a_file_of_one_line_gets_a_warning(write, shuffled, caplog):
    assert shuffled(write("two.jsonl", "[1]\n[1]\n")) and not caplog.text
    assert shuffled(write("array.json", "[1, 2, 3]")) and "nothing has moved" in caplog.text


def test_what_cannot_be_shuffled_is_refused(write, shuffled):
    assert shuffled(write("empty.txt", "")) == {"part-00000": b""}
    with pytest.raises(fastmr.Error, match="one JSON document"):
        shuffled(write("whole.json", json.dumps([{"a": 1}], indent=2)))
    with pytest.raises(fastmr.UsageError, match="not made of lines"):
        shuffled(write("crawl.warc", "WARC/1.0\r\n"))
    with pytest.raises(fastmr.UsageError, match="format of their input"):
        shuffled(write("in.txt", "a\n"), output_format="csv")
