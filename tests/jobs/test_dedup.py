import gzip
import io
import json
import random
import tarfile
from itertools import accumulate, count
from math import sqrt
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.command import fastmr_command, refusal
from support.corpus import json_lines, planted, side_rows, survivors, words

import fastmr
from fastmr import jobs
from fastmr.cli.main import main
from fastmr.jobs import duplicate_buckets, duplicate_check, row_blocks

TEXTS, SOURCES = planted(random.Random(1), 300)
LINES = json_lines(TEXTS)
ORIGINALS = [n for n, source in enumerate(SOURCES) if n == source]
EXPECTED = b"".join(LINES[n] for n in ORIGINALS)
HAN, THAI = range(0x4E00, 0x5200), range(0xE01, 0xE2F)


@pytest.fixture
def dedup(tmp_path):
    """Runs the job inline, and returns its output folder."""
    numbers = count()

    def dedup(input, output=None, **options):
        output = output or tmp_path / f"out-{next(numbers)}"
        jobs.dedup(input, output, **{"inline": True, "fsync": False, "scratch": tmp_path / "scratch", **options})
        return output

    return dedup


@pytest.fixture
def kept(dedup, write):
    """The indexes of the texts that survive."""

    def kept(texts, **options):
        output = dedup(write("texts.jsonl", b"".join(json_lines(texts))), **options)
        return [json.loads(line)["id"] for line in survivors(output).splitlines()]

    return kept


def report(output):
    return json.loads((output / "_report.json").read_text())


@pytest.mark.parametrize("options", [{}, {"split_size": "9KB", "reducers": 3}, {"split_size": "30KB", "verify": 0.9}])
def test_the_first_of_each_cluster_survives_and_the_others_are_listed(dedup, write, options):
    paths = [str(write(f"in/{name}.jsonl", b"".join(part))) for name, part in (("a", LINES[:150]), ("b", LINES[150:]))]
    output = dedup(paths[::-1], **options)
    assert survivors(output) == EXPECTED

    def place(n):
        return {"file": paths[n >= 150], "offset": sum(map(len, LINES[150 * (n >= 150) : n]))}

    copies = [n for n, source in enumerate(SOURCES) if n != source]
    assert side_rows(output, "removed") == [place(n) | {"survivor": place(SOURCES[n])} for n in copies]
    clusters = sorted({SOURCES[n] for n in copies}, key=lambda n: (-SOURCES.count(n), n))
    assert side_rows(output, "clusters") == [{"documents": SOURCES.count(n)} | place(n) for n in clusters]
    assert side_rows(output, "files") == [
        {"file": paths[0], "documents": 150, "removed": sum(n < 150 for n in copies)},
        {"file": paths[1], "documents": len(LINES) - 150, "removed": sum(n >= 150 for n in copies)},
    ]
    counters = [report(output)["counters"][f"dedup.{name}"] for name in ("documents", "removed", "clusters")]
    assert counters == [len(LINES), len(copies), len(clusters)]


def test_a_line_keeps_its_bytes(dedup, write):
    lines = [
        b'{ "text" : "caf\\u00e9",  "n": 1.10, "big": 123456789012345678901234567890 }\r\n',
        b'{"n": NaN, "text": "lone \\ud800"}\n',
        '{"text":"one\u2028line"}\t\n'.encode(),
    ]
    copies = '{"text": "café"}\n{"text": "lone \\ud800"}'.encode()
    output = dedup(write("a.jsonl", b"\xef\xbb\xbf" + b"".join(lines) + b"\n \r\n" + copies))
    assert survivors(output) == b"".join(lines)


def test_exact_compares_the_text_as_it_is(kept):
    assert kept([TEXTS[0], TEXTS[0].upper(), TEXTS[0] + " ", TEXTS[0], "", ""], exact=True) == [0, 1, 2, 4]


@pytest.mark.parametrize("verify", [None, 1])
def test_texts_shorter_than_a_shingle_match_only_their_exact_copies(kept, verify):
    texts = ["", " ", "!!", "??", "a b c d", "A b c d", "a b c d e", "", "!!", "a b c d", "A b c, d e"]
    assert kept(texts, verify=verify) == [0, 1, 2, 3, 4, 5, 6]


def test_scripts_without_spaces(kept):
    rng = random.Random(2)
    han, thai = (["".join(map(chr, rng.choices(letters, k=300))) for _ in range(2)] for letters in (HAN, THAI))
    changed = [text[:100] + text[101:] for text in (han[0], thai[1])]
    assert kept([*han, *thai, *changed]) == [0, 1, 2, 3]


def test_the_share_of_pairs_found_follows_the_formula(kept):
    rng, pairs, percents, texts = random.Random(3), 400, (30, 50, 60, 70, 80, 90, 95), []
    for percent in percents:
        for _ in range(pairs):
            both = words(rng, 104)  # 100 shingles
            texts += " ".join(both[: 54 + percent // 2]), " ".join(both[50 - (percent + 1) // 2 :])
    left = set(kept(texts))
    assert left >= set(range(0, len(texts), 2))
    for index, percent in enumerate(percents):
        found = len(set(range(2 * pairs * index, 2 * pairs * (index + 1))) - left)
        chance = 1 - (1 - (percent / 100) ** 8) ** 14
        assert abs(found - chance * pairs) <= 3.5 * sqrt(pairs * chance * (1 - chance)) + 1, percent


def test_a_chain_is_one_cluster_unless_each_removal_is_verified(kept, tmp_path, caplog, monkeypatch):
    rng = random.Random(4)
    long = words(rng, 700)
    chain = [" ".join(long[start : start + 104]) for start in range(0, 500, 2)]
    assert kept(chain, split_size="20KB") == [0]
    assert "One cluster has 250 of the 250 documents" in caplog.text and "--verify" in caplog.text

    caplog.clear()
    monkeypatch.setattr(duplicate_check, "MOST_COMPARED", 2)
    assert kept([*chain, chain[18]], verify=0.7) == list(range(0, 250, 9))  # 9 steps apart: 82 shingles of 118
    starts = [0, *accumulate(map(len, json_lines(chain)))]
    listed = [
        (starts.index(row["offset"]), starts.index(row["survivor"]["offset"]))
        for row in side_rows(tmp_path / "out-1", "removed")
    ]
    assert listed == [(n, n - n % 9) for n in range(250) if n % 9] + [(250, 18)]
    assert report(tmp_path / "out-1")["counters"]["dedup.spared"] == 27
    assert not caplog.text


def test_a_hot_bucket_costs_the_shuffle_one_row_for_each_block(kept, tmp_path, monkeypatch):
    monkeypatch.setattr(duplicate_buckets, "BLOCK_BYTES", 100 * 14 * 16)
    assert kept([TEXTS[0]] * 1000) == [0]
    rounds = {each["name"]: each["counters"] for each in report(tmp_path / "out-0")["rounds"]}
    assert 10 * 14 * 24 < rounds["buckets"]["shuffle.bytes"] < 11 * 14 * 24
    assert rounds["sign"]["dedup.edge_bytes"] + rounds["buckets"]["dedup.edge_bytes"] == 999 * 16
    assert side_rows(tmp_path / "out-0", "clusters")[0]["documents"] == 1000


@pytest.mark.parametrize("range_bytes", [100, 1 << 20])
def test_the_survivors_do_not_depend_on_the_sizes_of_blocks_and_ranges(dedup, write, monkeypatch, range_bytes):
    monkeypatch.setattr(duplicate_buckets, "BLOCK_BYTES", 500)
    monkeypatch.setattr(row_blocks, "RANGE_BYTES", range_bytes)
    assert survivors(dedup(write("a.jsonl", b"".join(LINES * 2)), split_size="30KB", reducers=3)) == EXPECTED


@pytest.mark.parametrize("size", [0, 1, 5000])
@pytest.mark.parametrize("scale", [1, 1 << 42, -1 << 57])
def test_rows_find_the_first_with_their_key_and_keep_their_order_in_pieces(size, scale):
    keys = np.random.default_rng(5).integers(0, 60, (size, 2)) * scale
    rows, seen = np.column_stack([keys, np.arange(size)]), {}
    assert row_blocks.first_rows(rows).tolist() == [seen.setdefault((a, b), n) for a, b, n in rows.tolist()]
    for ranges in 1, 256, 100_000:
        places, pieces = row_blocks.pieces(rows, ranges)
        own = row_blocks.hashed(rows, 0, ranges)
        assert places.tolist() == sorted(set(own.tolist())) and places.max(initial=0) < ranges
        assert pieces.to_pylist() == [rows[own == place].tobytes() for place in places]


def test_one_compressed_file_is_split_and_written_compressed(dedup, write):
    output = dedup(write("a.jsonl.gz", gzip.compress(b"".join(LINES))), split_size="20KB")
    assert len(list(output.glob("part-*.jsonl.gz"))) > 3
    assert gzip.decompress(survivors(output)) == EXPECTED


def test_output_format_chooses_another_compression(dedup, write, tmp_path):
    path = write("a.jsonl.gz", gzip.compress(b"".join(LINES)))
    assert (dedup(path, output_format="jsonl") / "part-00000.jsonl").read_bytes() == EXPECTED
    quick, small = (survivors(dedup(path, output_format=name)) for name in (None, "jsonl.gz:9"))
    assert gzip.decompress(small) == EXPECTED and len(small) < len(quick)
    pq.write_table(pa.table({"text": TEXTS}), path := tmp_path / "a.pq")
    stored = pq.read_metadata(dedup(path, output_format="parquet.zstd") / "part-00000.parquet")
    assert (stored.num_rows, stored.row_group(0).column(0).compression) == (len(ORIGINALS), "ZSTD")


def test_members_of_an_archive_keep_their_order_and_may_share_a_name(dedup, tmp_path):
    with tarfile.open(tmp_path / "all.tar", "w") as archive:
        for name, lines in ("z.jsonl", LINES[:100]), ("z.jsonl", LINES[100:200]), ("a.jsonl", LINES[200:]):
            member = tarfile.TarInfo(name)
            member.size = sum(map(len, lines))
            archive.addfile(member, io.BytesIO(b"".join(lines)))
    assert survivors(dedup(tmp_path / "all.tar")) == EXPECTED


@pytest.mark.parametrize("given", [str, fastmr.Parquet])
def test_parquet_keeps_its_schema_and_the_order_of_its_rows(dedup, tmp_path, given):
    ids = pa.array(range(len(TEXTS)), pa.int16())
    table = pa.table({"id": ids, "body": pa.array(TEXTS, pa.large_string())}, metadata={"from": "a test"})
    (tmp_path / "in").mkdir()
    pq.write_table(table[:300], tmp_path / "in/a.parquet", row_group_size=40)
    pq.write_table(table[300:], tmp_path / "in/b.parquet")
    output = dedup(given(tmp_path / "in"), field="body", split_size="20KB")
    assert len(list(output.glob("part-*"))) > 3
    assert pq.read_table(output).equals(table.take(ORIGINALS), check_metadata=True)
    first = next(n for n, source in enumerate(SOURCES) if n != source)
    place = {"file": str(tmp_path / "in/a.parquet")}
    assert side_rows(output, "removed")[0] == place | {"row": first, "survivor": place | {"row": SOURCES[first]}}


BAD = {
    b'{"body": "x"}\n': "has no field 'text', only 'body'",
    b'{"text": null}\n': "not a string, but None",
    b'{"text": ["x"]}\n': "not a string",
    b'["text"]\n': "must be a JSON object.*a line of its own",
    b"[\n": "not one JSON value.*a line of its own",
    b'{"text": "x"}\r{"text": "y"}\n': "not in CR alone",
    b'{"text": "cut\n': "not one JSON value",
    b'{"text": "\xe9"}\n': "not UTF-8",
    b'{"text": "x", "deep": ' + b"[" * 100_000 + b"\n": "not one JSON value",
}


@pytest.mark.parametrize("line", BAD, ids=range(len(BAD)))
def test_a_bad_record_is_named_by_file_and_offset(dedup, write, line):
    with pytest.raises(fastmr.InputError, match=rf"a\.jsonl, offset {len(LINES[0])}.*{BAD[line]}.*skip-bad-records"):
        dedup(write("a.jsonl", LINES[0] + line))


def test_bad_records_are_skipped_and_counted_once(dedup, write):
    path = write("a.jsonl", b"".join([*LINES[:50], *BAD, *LINES[50:]]))
    output = dedup(path, skip_bad_records=len(BAD), verify=0.5, split_size="50KB")
    assert survivors(output) == EXPECTED
    offsets = [json.loads(line)["offset"] for line in (output / "_skipped.jsonl").read_bytes().splitlines()]
    assert offsets == list(accumulate(map(len, [*LINES[:50], *BAD])))[49:-1]
    with pytest.raises(fastmr.Error, match="More records are bad"):
        dedup(path, skip_bad_records=len(BAD) - 1)


def test_a_null_text_or_a_missing_column_in_parquet(dedup, tmp_path):
    pq.write_table(pa.table({"text": ["a", None, "a", "b"]}), path := tmp_path / "a.parquet")
    with pytest.raises(fastmr.InputError, match=r"a\.parquet, row 1.*not a string"):
        dedup(path)
    with pytest.raises(fastmr.InputError, match=r"a\.parquet has no column 'body'"):
        dedup(path, field="body")
    assert pq.read_table(dedup(path, skip_bad_records=1))["text"].to_pylist() == ["a", "b"]


@pytest.mark.parametrize("content", [b"", b"\n", LINES[0]], ids=["empty", "blank", "one"])
def test_nothing_to_remove(dedup, write, content):
    output = dedup(write("no-suffix", content), verify=0.5)
    assert survivors(output) == content.lstrip()
    assert (output / "_SUCCESS").exists()


def before_the_last_pass(monkeypatch, action):
    finish = fastmr.Pipeline.finish
    monkeypatch.setattr(fastmr.Pipeline, "finish", lambda *given, **named: (action(), finish(*given, **named))[1])


@pytest.mark.parametrize("change", [Path.unlink, lambda path: path.write_bytes(path.read_bytes().replace(b"f", b"0"))])
def test_input_that_changes_between_the_passes_is_refused(dedup, write, monkeypatch, tmp_path, change):
    last = [write(f"in/{name}.jsonl", b"".join(LINES[:20])) for name in "ab"][-1]
    before_the_last_pass(monkeypatch, lambda: change(last))
    with pytest.raises(fastmr.InputError, match="has changed since dedup first read it"):
        dedup(last.parent, split_size=last.stat().st_size, skip_bad_records=100)
    assert not (tmp_path / "out-0/_SUCCESS").exists()


def test_an_interrupted_run_resumes_without_signing_again(dedup, write, monkeypatch, tmp_path):
    path, output = write("a.jsonl", b"".join(LINES)), tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        before_the_last_pass(patch, lambda: 1 / 0)
        dedup(path, output, verify=0.8)
    with pytest.raises(fastmr.UsageError):
        dedup(path, output, verify=0.8, bands=20, resume=True)
    for _ in range(2):
        rounds = report(dedup(path, output, verify=0.8, resume=True))["rounds"]
        assert [each["name"] for each in rounds if not each["resumed"]] == ["dedup"]
        assert survivors(output) == EXPECTED


def test_it_can_be_a_step_of_a_pipeline(write):
    with fastmr.Pipeline(inline=True) as pipeline:
        lines = pipeline.read(jobs.dedup(write("a.jsonl", b"".join(LINES)), pipeline))
        assert b"".join(line + b"\n" for _, line in lines) == EXPECTED


@pytest.mark.parametrize(
    "options", [{"verify": 0}, {"verify": 80}, {"verify": 1, "exact": True}, {"rows": 0}, {"output_format": "csv"}]
)
def test_unusable_options_are_refused(dedup, write, options):
    with pytest.raises(fastmr.UsageError, match=next(iter(options))):
        dedup(write("a.jsonl", LINES[0]), **options)


def test_the_command(write, tmp_path):
    path = write("a\x1b[2J.jsonl", b"".join(LINES + LINES[:1] * 100))
    printed = fastmr_command("dedup", path, "-o", tmp_path / "out", "--workers", 2, "--split-size", "50KB").stderr
    assert survivors(tmp_path / "out") == EXPECTED
    removed = len(LINES) + 100 - len(ORIGINALS)
    assert f"Removed {removed} of {len(LINES) + 100} documents".encode() in printed
    assert b"One cluster has" in printed and b"The files that lost most" in printed and b"\x1b" not in printed
    assert "--exact takes no --bands" in refusal("dedup", path, "-o", tmp_path / "other", "--exact", "--bands", 3)
    assert "reads JSON Lines and Parquet" in refusal("dedup", write("a.csv", "text\na"), "-o", tmp_path / "other")


@pytest.mark.parametrize("command", ["dedup", "shuffle"])
def test_the_commands_take_the_flags_that_their_messages_name(write, tmp_path, capsys, command):
    pq.write_table(pa.table({"text": ["a", "b"]}), path := tmp_path / "000000_0")
    words = [command, "-o", str(tmp_path / "out"), "--inline", "--quiet", "--no-fsync"]
    assert main([*words, str(path)]) == 2 and "--input-format parquet" in capsys.readouterr().err
    assert main([*words, str(path), "--input-format", "parquet", "--output-format", "parquet.gz"]) == 0
    assert sorted(pq.read_table(tmp_path / "out")["text"].to_pylist()) == ["a", "b"]
    write("in/README.md", "About")
    folder = write("in/a.JSONL.gz", gzip.compress(LINES[0])).parent
    assert main([*words, str(folder), "--overwrite"]) == 2 and "as with '*.JSONL.gz'" in capsys.readouterr().err


def test_the_command_reads_standard_input_in_another_encoding(tmp_path):
    flags = "--encoding", "utf-16", "--field", "body", "--exact", "--inline", "--quiet"
    done = fastmr_command("dedup", "-", "-o", tmp_path, *flags, input='{"body": "é"}\n{"body": "é"}'.encode("utf-16"))
    assert (survivors(tmp_path).decode(), done.stderr) == ('{"body": "é"}\n', b"")
