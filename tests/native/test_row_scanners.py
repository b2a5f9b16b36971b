"""The JSON and CSV scanners give what the libraries give, for sound bytes and for damaged ones."""

import io
import json
import random
import struct
from datetime import date
from itertools import product

import msgspec
import pytest
from support.reading import batch_rows_of, saved, skipping

import fastmr
from fastmr._native.arrays import ArrayReader, DictRecords, Kind
from fastmr._native.jsonscan import JsonRecords
from fastmr._native.lines import LineBlocks
from fastmr.formats.csv.parsing import Parser

NAMES = ["a", "b", "é", "", 'a "long" name of many bytes', "longer than eight"]
ODD_BYTES = [
    bytes([byte]) for byte in b'"\\,:{}[]0123456789.eE+-ntfu \t\r\n\0\x1f\x7f\x80\xbf\xc0\xc3\xe0\xed\xf0\xf4\xff'
]


def number(chance):
    digits = "".join(chance.choices("0123456789", k=chance.choice([1, 2, 5, 15, 16, 17, 18, 19, 20, 25])))
    cut = chance.randrange(len(digits) + 1)
    return chance.choice(["", "-"]) + chance.choice(
        [
            str(int(digits)),
            f"{int(digits[:cut] or 0)}.{digits[cut:] or 0}",
            f"0.{'0' * chance.randrange(12)}{digits}",
            f"{int(digits)}{chance.choice(['e', 'E+', '.5e', 'e-'])}{chance.choice([0, 1, 7, 22, 23, 27, 28, 400])}",
            repr(chance.random() * 10 ** chance.randrange(-12, 20)),
            chance.choice(["0", "0.0", "9223372036854775807", "9223372036854775808", "9007199254740993.0"]),
        ]
    )


def json_text(chance, depth):
    space = chance.choice(["", "", "", " ", "\t "])
    if depth == 2 or (depth and chance.random() < 0.1):
        names = (
            json.dumps(name, ensure_ascii=chance.random() < 0.1)
            for name in chance.choices(NAMES, k=chance.randrange(5))
        )
        return (
            "{"
            + f",{space}".join(f"{name}{space}:{space}{json_text(chance, depth - 1)}" for name in names)
            + space
            + "}"
        )
    if depth and chance.random() < 0.1:
        return f"[{space}" + ",".join(json_text(chance, depth - 1) for _ in range(chance.randrange(3))) + "]"
    text = "".join(chance.choices('plain textplain text\x7fé€😀"\n', k=chance.randrange(12)))
    word = chance.choice(["null", "true", "false"])
    return chance.choice([number(chance), number(chance), json.dumps(text, ensure_ascii=chance.random() < 0.2), word])


def damaged(chance, data):
    at = chance.randrange(len(data) + 1)
    return data[:at] + chance.choice([b"", *ODD_BYTES]) + data[at + chance.randrange(2) :]


def json_records(data, **options):
    def unusual(offset, line):
        try:
            return [json.loads(line.decode())]
        except ValueError:
            return ["refused"]

    return list(JsonRecords(LineBlocks(io.BytesIO(data), "in"), msgspec.json.decode, unusual, **options))


@pytest.mark.parametrize("seed", range(4))
def test_json_scanner_agrees_with_the_library(seed):
    chance = random.Random(seed)
    lines = [json_text(chance, 2).encode() for _ in range(2500)]
    lines = [damaged(chance, line) if chance.random() < 0.4 else line for line in lines]
    data = b"\n{}\n".replace(b"{}", b'{"a":1}\n{"a":1}').join(lines)  # Plain lines keep the scanner from resting.
    expected = json_records(data, typed=True)
    assert list(map(repr, json_records(data))) == list(map(repr, expected))
    for fields in (set(), {"a", "é"}):
        kept, expected_kept = (
            [(at, {name: v[name] for name in v if name in fields} if type(v) is dict else v) for at, v in records]
            for records in (json_records(data, fields=fields), expected)
        )
        assert list(map(repr, kept)) == list(map(repr, expected_kept))


def test_a_string_that_is_not_wanted_must_still_be_utf8():
    edges = b"\x7f\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xef\xf0\xf4\xf5"
    texts = [bytes(text) + end for text in product(edges, repeat=3) for end in (b"", b"\x80")]
    data = b"".join(b'{"x":"%s"}\n{"x":1}\n{"x":1}\n' % text for text in texts)
    refused = [value == "refused" for _, value in json_records(data, fields=set())[::3]]
    assert refused == [text.decode(errors="ignore").encode() != text for text in texts]


def test_json_scanner_builds_only_what_is_wanted():
    assert json_records(b'{"a":[1],"b":{"c":"\\n"},"d":1}', fields={"a"}) == [(0, {"a": [1]})]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["jsonl", "csv"])
def test_a_dict_is_filled_again_only_if_that_cannot_be_seen(tmp_path, kind, seed):
    chance = random.Random(seed)
    names = ["abc"] * 20 + (["ab", "acb", "abcd"] if kind == "jsonl" else [])
    rows = [dict.fromkeys(chance.choice(names), str(n)) for n in range(1000)]
    if kind == "jsonl":
        source = fastmr.JsonLines(saved(tmp_path, "in", "\n".join(map(json.dumps, rows))))
    else:
        source = fastmr.Csv(saved(tmp_path, "in", "a,b,c\n" + "\n".join(",".join(row.values()) for row in rows)))
    changes = [dict.clear, dict.popitem, lambda row: row.update(a=row.pop("a")), lambda row: row.update(z=1)]
    kept = []
    for (_, row), expected in zip(source.read(*source.splits(1 << 20)), rows, strict=True):
        assert repr(row) == repr(expected)
        if chance.random() < 0.1:
            kept.append((row.items(), expected.items()))
        elif chance.random() < 0.1:
            chance.choice(changes)(row)
    assert all(items == expected for items, expected in kept)


def test_batches_of_lines_with_differing_names(tmp_path):
    chance = random.Random(0)
    kinds = {"n": 1, "s": "é", "b": True, "list": [1.5], "mixed": 1}
    rows = [{name: kinds[name] for name in chance.sample(list(kinds), chance.randrange(6))} for _ in range(300)]
    rows[200]["mixed"] = 0.5
    source = fastmr.JsonLines(saved(tmp_path, "in", "\n".join(map(json.dumps, rows))))
    assert batch_rows_of(source) == [{name: row.get(name) for name in kinds} for row in rows]
    assert batch_rows_of(fastmr.JsonLines(saved(tmp_path, "in", "{}\n{}"))) == [{}, {}]


def test_json_scanner_past_its_limits():
    values = [{f"name {n}": n} for n in range(1500)] + [{"n" * 300: 1}, {"b": json.loads("[" * 50 + "]" * 50)}]
    data = "\n".join(map(json.dumps, values)).encode()
    assert [value for _, value in json_records(data)] == values
    assert json_records(b'{"b":' + b"1" * 5000 + b"}", fields=set()) == [(0, "refused")]


def csv_rows(source, fields=None):
    with skipping() as skipped:
        return [repr(row) for split in source.splits(150) for row in source._read_fields(split, fields)], skipped


@pytest.mark.parametrize("seed", range(3))
def test_csv_scanner_agrees_with_the_library(tmp_path, monkeypatch, seed):
    chance = random.Random(seed)
    delimiter, mark = chance.choice([",.", ";,", "\t."])
    lines = []
    for _ in range(150):
        text = "".join(chance.choices(["plain", "é", " ", "\0", '"', delimiter, "\n"], k=chance.randrange(3)))
        fields = [str(chance.randrange(-(10**18), 10**18)), repr(chance.gauss()).replace(".", mark), "2024-03-14"]
        fields = [chance.choice([field] * 9 + ["", "NA", f'"{field}"']) for field in fields]
        fields[1] = number(chance).replace(".", mark) if chance.random() < 0.1 else fields[1]
        line = delimiter.join([*fields, '"{}"'.format(text.replace('"', '""')), "text"]).encode()
        line += chance.choice([b"\n", b"\n", b"\r\n", b"\r", b"\n \n"])
        lines.append(damaged(chance, line) if chance.random() < 0.1 else line)
    path = saved(tmp_path, "in", delimiter.join("nxdqt").encode() + b"\n" + b"".join(lines))
    source = fastmr.Csv(path, types={"n": int, "x": float, "d": date}, nulls=["NA"], decimal=mark)

    taken, scan = [], Parser._scanned
    monkeypatch.setattr(Parser, "_scanned", lambda *arguments: taken.append(scan(*arguments)) or taken[-1])
    whole, some = csv_rows(source), csv_rows(source, {"q"})
    assert sum(map(bool, taken)) > len(taken) / 2
    monkeypatch.setattr(Parser, "_scanned", lambda *arguments: None)
    assert (whole, some) == (csv_rows(source), csv_rows(source, {"q"}))
    assert whole[1] == some[1]


@pytest.mark.parametrize(
    ("kind", "buffers"),
    [
        (Kind.INT, [None, bytes(15)]),
        (Kind.BOOL, [None, b""]),
        (Kind.FLOAT, [None]),
        (Kind.TEXT, [None, struct.pack("<3i", 0, 2, 1), b"ab"]),
        (Kind.TEXT, [None, struct.pack("<3i", 0, 1, 3), b"ab"]),
        (Kind.BYTES, [None, struct.pack("<3i", -1, 1, 2), b"ab"]),
    ],
)
def test_buffers_that_do_not_hold_the_array_are_refused(kind, buffers):
    with pytest.raises(ValueError, match="the array's"):
        ArrayReader(kind, 2, buffers)


def test_text_that_is_not_utf8_is_named():
    column = ArrayReader(Kind.TEXT, 1, [None, struct.pack("<2i", 0, 1), b"\xff"])
    with pytest.raises(fastmr.InputError, match="in, row 7: the text in the column 'a' is not UTF-8"):
        list(DictRecords(iter([([7], ["a"], [column])]), "in"))
