import gzip
import json
import random
import zlib
from functools import reduce
from itertools import pairwise

import pytest
from support.command import fastmr_command, refusal
from support.gnu import joined_parts

from fastmr._native import gensort
from fastmr.bench.records import Survey, validate


def test_published_ascii_checksum_before_and_after_sorting(tmp_path):
    fastmr_command("bench", "gen", "--records", 163_840, "--split-size", "3MB", "-o", "in", cwd=tmp_path)
    assert json.loads((tmp_path / "in/_report.json").read_text())["counters"]["output.records"] == 163_840
    assert len(list(tmp_path.glob("in/part-*"))) == 6
    assert joined_parts(tmp_path / "in") == gensort.generate(0, 163_840)
    before = fastmr_command("bench", "validate", "in", cwd=tmp_path, status=1, text=True).stdout
    assert before == "records: 163840\nchecksum: 1400fed7bb2c2\norder: not sorted, first at record 2\n"
    fastmr_command("sort", "in", "-o", "out", "--reducers", 3, cwd=tmp_path)
    after = fastmr_command("bench", "validate", "out", cwd=tmp_path, text=True).stdout
    assert after == "records: 163840\nchecksum: 1400fed7bb2c2\nduplicate keys: 0\norder: sorted\n"


def test_published_binary_checksum(tmp_path):
    fastmr_command("bench", "gen", "--records", 10**6, "--binary", "--no-fsync", "-o", tmp_path / "in")
    assert b"checksum: 7a0e0d4868cd4\n" in fastmr_command("bench", "validate", tmp_path / "in", status=1).stdout


@pytest.mark.parametrize("seed", range(40))
def test_joined_surveys_equal_a_survey_of_the_whole(seed):
    choose = random.Random(seed)
    records = sorted(bytes([choose.randrange(20)]) * 10 + choose.randbytes(90) for _ in range(12))
    if seed % 4:
        records.insert(choose.randrange(12), records.pop(choose.randrange(12)))
    cuts = [0, *sorted(choose.choices(range(13), k=5)), 12]
    survey = reduce(Survey.then, (Survey.of(b"".join(records[start:end])) for start, end in pairwise(cuts)))
    keys = [record[:10] for record in records]
    disorder = next((n for n in range(1, 12) if keys[n] < keys[n - 1]), None)
    duplicates = sum(a == b for a, b in pairwise(keys))
    assert survey == (12, sum(map(zlib.crc32, records)), duplicates, disorder, keys[0], keys[-1])


def test_disorder_between_sorted_parts_is_found(tmp_path):
    (tmp_path / "part-0").write_bytes(b"a" * 100 + b"c" * 100)
    (tmp_path / "part-1").write_bytes(b"")
    (tmp_path / "part-2.gz").write_bytes(gzip.compress(b"b" * 100 + b"d" * 100))
    assert validate(tmp_path, inline=True).disorder == 2


def test_the_pattern_selects_each_record_once(tmp_path):
    records = [b"xyzxyz".ljust(100), b"xy z".ljust(100), b"xyz".rjust(100), b"xyz".ljust(100)]
    (tmp_path / "in").write_bytes(b"".join(records))
    survey = validate(tmp_path / "in", b"xyz", inline=True)
    assert (survey.records, survey.checksum) == (3, sum(zlib.crc32(record) for record in records if b"xyz" in record))


@pytest.mark.parametrize(("name", "pack"), [("in", bytes), ("in.gz", gzip.compress)])
def test_a_partial_record_is_refused_with_its_offset(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack(bytes(250)))
    assert f"{name}, offset 200" in refusal("bench", "validate", tmp_path / name)
