import gzip
import random

import pytest
from support.command import fastmr_command, refusal
from support.gnu import awkward_files, gnu, joined_parts


@pytest.mark.parametrize(
    "flags",
    [[], ["--reducers", 7, "--split-size", "5KB"], ["--workers", 1, "--reducers", 1], ["--inline", "--reducers", 3]],
    ids=str,
)
def test_equals_gnu_sort(tmp_path, flags):
    files = awkward_files(tmp_path / "in")
    done = fastmr_command("sort", tmp_path / "in", "-o", tmp_path / "out", *flags)
    assert joined_parts(tmp_path / "out") == gnu("sort", *files)
    assert done.stdout == b""


def test_standard_input_files_and_compressed_files_together(tmp_path):
    (tmp_path / "plain").write_bytes(b"d\nb\n")
    (tmp_path / "packed.gz").write_bytes(gzip.compress(b"e\na"))
    fastmr_command("sort", "plain", "-o", "out", "-", "packed.gz", input=b"f\nc\n", cwd=tmp_path)
    assert joined_parts(tmp_path / "out") == b"a\nb\nc\nd\ne\nf\n"


def test_empty_input_gives_empty_output(tmp_path):
    fastmr_command("sort", "-", "-o", tmp_path / "out", input=b"")
    assert joined_parts(tmp_path / "out") == b""


@pytest.mark.parametrize("key_size", [None, 1, 10])
def test_records_sort_stably_by_their_key(tmp_path, key_size):
    choose = random.Random(3)
    records = [bytes(choose.choices(b"\0\n\xff", k=23)) for _ in range(3000)]
    (tmp_path / "in").write_bytes(b"".join(records))
    flags = ["--record-size", 23, "--reducers", 4, "--split-size", "10KB"]
    fastmr_command("sort", "in", "-o", "out", *flags, *(["--key-size", key_size] if key_size else []), cwd=tmp_path)
    assert joined_parts(tmp_path / "out") == b"".join(sorted(records, key=lambda record: record[:key_size]))


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["in", "--key-size", 3], "--record-size"),
        (["in", "--record-size", 3], "in"),
        (["in", "--record-size", 0], "0"),
        (["in", "--record-size", 2, "--key-size", 3], "3"),
        (["in", "--reducers", 0], "reducer"),
        (["in", "--memory", "lots"], "lots"),
        (["in", "--workers", "two"], "two"),
        (["in", "--reverse"], "--reverse"),
        (["missing"], "missing"),
        (["*.log"], "*.log"),
    ],
    ids=str,
)
def test_a_mistake_gets_one_message_and_no_output(tmp_path, arguments, named):
    (tmp_path / "in").write_bytes(b"b\na\n")
    message = refusal("sort", *arguments, "-o", "out", cwd=tmp_path)
    assert named in message
    assert "Traceback" not in message
    assert not (tmp_path / "out" / "_SUCCESS").exists()


def test_earlier_output_is_replaced_only_on_request(tmp_path):
    fastmr_command("sort", "-", "-o", tmp_path / "out", input=b"first\n")
    assert "--overwrite" in refusal("sort", "-", "-o", tmp_path / "out", input="second\n")
    assert joined_parts(tmp_path / "out") == b"first\n"
    fastmr_command("sort", "-", "-o", tmp_path / "out", "--overwrite", input=b"second\n")
    assert joined_parts(tmp_path / "out") == b"second\n"


def test_a_file_named_twice_counts_twice(tmp_path):
    (tmp_path / "in").write_bytes(b"b\na\n")
    fastmr_command("sort", "in", "./in", "-o", "out", cwd=tmp_path)
    assert joined_parts(tmp_path / "out") == b"a\na\nb\nb\n"
