"""Text, fixed-size records and whole files."""

import gzip

import pytest
from support.reading import batch_rows_of, pairs_of, saved, skipping, values_of

import fastmr

LINES = {
    "LF": (b"one\ntwo\n\nthree\n", [(0, "one"), (4, "two"), (8, ""), (9, "three")]),
    "CRLF": (b"one\r\ntwo\r\n\r\nx\r\n", [(0, "one"), (5, "two"), (10, ""), (12, "x")]),
    "no final newline": (b"one\ntwo", [(0, "one"), (4, "two")]),
    "long line": (b"a\n" + b"b" * 60 + b"\nc\n", [(0, "a"), (2, "b" * 60), (63, "c")]),
    "empty": (b"", []),
    "only line ends": (b"\n\n", [(0, ""), (1, "")]),
    "byte-order mark": (b"\xef\xbb\xbfa\n\xef\xbb\xbfb\n", [(0, "a"), (5, "\ufeffb")]),
    "not line ends": ("a\u2028b\fc\0d\re\x85\nf".encode(), [(0, "a\u2028b\fc\0d\re\x85"), (14, "f")]),
}


@pytest.mark.parametrize(("content", "expected"), LINES.values(), ids=LINES)
def test_every_split_size_gives_each_line_once(tmp_path, content, expected):
    text = fastmr.Text(saved(tmp_path, "in.txt", content))
    for split_size in range(1, len(content) + 2):
        assert pairs_of(text, split_size) == expected
        assert batch_rows_of(text, split_size) == [{"offset": offset, "line": line} for offset, line in expected]


def test_binary_lines_lose_only_their_line_feed(tmp_path):
    text = fastmr.Text(saved(tmp_path, "in", b"\xff\xfea\r\n\n\x80"), binary=True)
    assert pairs_of(text) == [(0, b"\xff\xfea\r"), (5, b""), (6, b"\x80")]
    assert [row["line"] for row in batch_rows_of(text)] == values_of(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "gb18030", "cp500", "utf-8-sig"])
def test_other_encodings(tmp_path, encoding):
    text = fastmr.Text(saved(tmp_path, "in", "café\r\nnaïve\nx".encode(encoding)), encoding=encoding)
    assert values_of(text, 3) == [row["line"] for row in batch_rows_of(text, 3)] == ["café", "naïve", "x"]


@pytest.mark.parametrize("read", [pairs_of, batch_rows_of])
def test_an_undecodable_line(tmp_path, read):
    path = saved(tmp_path, "in.txt", b"good\ncaf\xe9\nfine\n")
    with pytest.raises(fastmr.InputError, match=r"in\.txt, offset 5.*encoding"):
        read(fastmr.Text(path))
    with skipping() as skipped:
        assert len(read(fastmr.Text(path))) == 2
    assert [record[:2] for record in skipped] == [(5, b"caf\xe9")]
    assert "caf\ufffd" in str(read(fastmr.Text(path, errors="replace")))


@pytest.mark.parametrize("kind", [fastmr.Text, fastmr.JsonLines, fastmr.Csv, fastmr.WholeFiles])
@pytest.mark.parametrize("name", ["in", "in.gz"])
def test_a_record_past_the_limit_is_refused(tmp_path, kind, name):
    content = b"1" * 1_000_000
    path = saved(tmp_path, name, gzip.compress(content) if name.endswith(".gz") else content)
    with pytest.raises(fastmr.InputError, match="max_record_size"):
        pairs_of(kind(path, max_record_size="500KB"))


def test_records_at_every_split_size(tmp_path):
    records = fastmr.Records(saved(tmp_path, "in", b"aa1bb2\n\n3"), size=3, key_size=2)
    for split_size in range(1, 11):
        assert pairs_of(records, split_size) == [(b"aa", b"1"), (b"bb", b"2"), (b"\n\n", b"3")]
    assert batch_rows_of(records)[1] == {"key": b"bb", "value": b"2"}


@pytest.mark.parametrize(("name", "content"), [("in", b"aaabbbc"), ("in.gz", gzip.compress(b"aaabbbc", mtime=0))])
def test_a_partial_record_is_refused_with_its_offset(tmp_path, name, content):
    with pytest.raises(fastmr.InputError, match=f"{name}.*offset 6"):
        pairs_of(fastmr.Records(saved(tmp_path, name, content), size=3, key_size=1))


def test_whole_files(tmp_path):
    packed = gzip.compress(b"inside")
    paths = [str(saved(tmp_path, *file)) for file in [("a", b"\0\xff\n"), ("b", b""), ("c.gz", packed)]]
    assert pairs_of(fastmr.WholeFiles(tmp_path), 1) == list(zip(paths, [b"\0\xff\n", b"", b"inside"], strict=True))
    assert values_of(fastmr.WholeFiles(tmp_path, decompress=False))[2] == packed
