import json
from collections import Counter

from support.command import fastmr_command
from support.gnu import awkward_files, joined_parts


def test_counts_the_bytes_between_ascii_whitespace(tmp_path):
    files = awkward_files(tmp_path / "in")
    fastmr_command("wordcount", tmp_path / "in", "-o", tmp_path / "out", "--reducers", 3, "--split-size", "9KB")
    expected = Counter(word for file in files for word in file.read_bytes().removeprefix(b"\xef\xbb\xbf").split())
    rows = [line.split(b"\t") for line in joined_parts(tmp_path / "out").split(b"\n")[:-1]]
    assert sorted((word, int(count)) for word, count in rows) == sorted(expected.items())


def test_other_output_formats_hold_words_as_text(tmp_path):
    text = "café\u00a0noir thé\fthé\n".encode()
    fastmr_command("wordcount", "-", "-o", tmp_path / "out", "--output-format", "jsonl", input=text)
    rows = [list(json.loads(line).values()) for line in joined_parts(tmp_path / "out").splitlines()]
    assert rows == [["café\u00a0noir", 1], ["thé", 2]]
