import json
import math
from dataclasses import dataclass

import pyarrow as pa
import pytest
from support.reading import batch_rows_of, pairs_of, saved, skipping, values_of, write_part

import fastmr


@dataclass
class Visit:
    page: str
    seconds: int


def test_every_split_size_of_a_file_as_windows_saves_it(tmp_path):
    content = '\ufeff{"a": 1}\r\n\r\n  \n["é\u2028"]\r\n7'.encode()
    lines = fastmr.JsonLines(saved(tmp_path, "in.jsonl", content))
    for split_size in range(1, len(content) + 1):
        assert pairs_of(lines, split_size) == [(0, {"a": 1}), (18, ["é\u2028"]), (29, 7)]


def test_whatever_the_json_module_writes_is_read(tmp_path):
    values = [{"x": math.inf}, "half \ud83d", 10**30, math.nan]
    path = saved(tmp_path, "in.jsonl", "\n".join(map(json.dumps, values)))
    assert repr(values_of(fastmr.JsonLines(path))) == repr(values)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"a": ', "not one JSON value"),
        (b'{"a": 1} {"a": 2}', "not one JSON value"),
        (b'{"a": "caf\xe9"}', "encoding="),
        (b"{}\r{}", "CR alone"),
        (b"[", "fastmr.WholeFiles"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(6),
)
def test_a_bad_line_is_named_or_lost_alone(tmp_path, line, reason):
    lines = fastmr.JsonLines(saved(tmp_path, "in.jsonl", b'{"a": 1}\n' + line + b'\n{"a": 3}\n'))
    with pytest.raises(fastmr.InputError, match=rf"in\.jsonl, offset 9: .*{reason}.*skip_bad_records"):
        pairs_of(lines)
    with skipping() as skipped:
        assert values_of(lines) == batch_rows_of(lines) == [{"a": 1}, {"a": 3}]
    assert [record[:2] for record in skipped] == [(9, line)] * 2


def test_typed_lines(tmp_path):
    path = saved(tmp_path, "in", '{"page": "/", "seconds": 2, "more": 0}\n{"page": "/", "seconds": "2"}\n')
    with skipping() as skipped:
        assert values_of(fastmr.JsonLines(path, type=Visit)) == [Visit("/", 2)]
    assert "$.seconds" in skipped[0][2]


def test_another_encoding(tmp_path):
    assert values_of(fastmr.JsonLines(saved(tmp_path, "in", '"é"'.encode("cp1252")), encoding="cp1252")) == ["é"]


def test_batches_keep_text_as_text_and_follow_a_schema(tmp_path):
    path = saved(tmp_path, "in", '{"day": "2024-01-02", "x": 1}\n{"x": "one", "n": 2}\n')
    with pytest.raises(fastmr.InputError, match="schema="):
        batch_rows_of(fastmr.JsonLines(path))
    lines = fastmr.JsonLines(path, schema=pa.schema({"day": pa.string(), "n": pa.int32()}))
    assert batch_rows_of(lines) == [{"day": "2024-01-02", "n": None}, {"day": None, "n": 2}]


@pytest.mark.parametrize(
    ("kind", "good", "bad"),
    [
        (pa.int64(), 20.0, 19.99),
        (pa.int8(), 127, 128),
        (pa.int64(), 1, True),
        (pa.string(), "1", 1),
        (pa.list_(pa.struct({"y": pa.int64()})), [{"y": 1}], [{"y": 0.5}]),
    ],
)
def test_a_line_that_the_schema_would_change_is_named_or_lost_alone(tmp_path, kind, good, bad):
    path = saved(tmp_path, "in", "\n".join(json.dumps({"x": x}) for x in (bad, good, None)))
    lines = fastmr.JsonLines(path, schema=pa.schema({"x": kind}))
    with pytest.raises(fastmr.InputError, match="offset 0: the line does not fit schema=: in 'x'"):
        batch_rows_of(lines)
    with skipping():
        assert batch_rows_of(lines) == [{"x": good}, {"x": None}]


def test_partition_folders(tmp_path):
    saved(tmp_path, "day=1/a.jsonl", '{"n": 1}\n{"n": [2], "day": "own"}\n')
    assert values_of(fastmr.JsonLines(tmp_path, partitions=True)) == [{"n": 1, "day": "1"}, {"n": [2], "day": "own"}]


def test_output(tmp_path):
    pairs = [(("a", 1), {"x": [1.5, None]}), ("line\nend", None)]
    assert write_part(tmp_path, "jsonl", pairs).read_text() == (
        '{"key":["a",1],"value":{"x":[1.5,null]}}\n{"key":"line\\nend","value":null}\n'
    )
    assert write_part(tmp_path, fastmr.JsonLinesOutput(values_only=True), pairs[:1]).read_text() == '{"x":[1.5,null]}\n'
