import csv
import io
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from support.reading import batch_rows_of, pairs_of, saved, skipping, values_of, write_part

import fastmr
from fastmr.formats.resolve import input_for

CLEAN = [{"name": "Zoë", "city": "Oslo"}, {"name": "Al", "city": ""}]


@pytest.fixture
def table(tmp_path):
    return lambda content, name="in.csv", **options: fastmr.Csv(saved(tmp_path, name, content), **options)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("007,1.50", ["007", "1.50"]),
        ('"Quay 4, Bergen",x', ["Quay 4, Bergen", "x"]),
        ('"",', ["", ""]),
        ('"the ""Gull""",""""', ['the "Gull"', '"']),
        ('"{""at"": [60.4, 5.3]}",x', ['{"at": [60.4, 5.3]}', "x"]),
        ('"cod\nling","hake\r\n""ray""\n"', ["cod\nling", 'hake\r\n"ray"\n']),
        ("Tromsø,漁🐟", ["Tromsø", "漁🐟"]),
    ],
)
def test_each_kind_of_field_in_the_middle_and_at_the_end(table, line, fields, end):
    row = dict(zip("ab", fields, strict=True))
    for last in ("", end):
        source = table(end.join(["a,b", line, "1,2", line]) + last)
        for split_size in (1, 3, 7, 1000):
            assert values_of(source, split_size) == [row, {"a": "1", "b": "2"}, row]


def test_quoted_line_ends_at_every_split_size(table):
    rows = ['1,"x\n2,y\n3,z"\n', '"\n","\n"\r\n', '5" nail,"""\n"",\n"\n', '",",""\n', '6,"end\r\n"']
    content = '"a\n1",b\n' + "".join(rows)
    expected = [(content.index(row), dict(zip(["a\n1", "b"], *csv.reader([row]), strict=True))) for row in rows]
    for split_size in range(1, len(content) + 1):
        assert pairs_of(table(content), split_size) == expected


@pytest.mark.parametrize("seed", range(6))
def test_random_tables_read_as_the_csv_module_wrote_them(table, seed):
    chance = random.Random(seed)
    pieces = ['"', ",", "\n", "\r\n", "é", "a", "\0", " ", "plain " * 2000, "\n,\n" * 500]
    rows = [[f"{n}", *("".join(chance.choices(pieces, k=chance.randrange(4))) for _ in "bc")] for n in range(150)]
    rows[70][1] = "no,quote\n" * 70_000
    text = io.StringIO()
    csv.writer(text).writerows([["a", "b", "c"], *rows])
    for split_size in (chance.randrange(20_000, 200_000), 1 << 30):
        assert [list(row.values()) for row in values_of(table(text.getvalue()), split_size)] == rows


@pytest.mark.parametrize("seed", range(4))
def test_even_broken_files_give_one_result_at_any_split_size(table, seed):
    chance = random.Random(seed)
    for _ in range(25):
        broken = table("a,b\n" + "".join(chance.choices('"",,\n\n\rx', k=40)))
        results = []
        for split_size in (100, chance.randrange(1, 20)):
            with skipping() as skipped:
                results.append((pairs_of(broken, split_size), sorted(skipped)))
        assert results[0] == results[1]


def test_a_large_file_is_split(table):
    assert len(list(table("a,b\n" + '1,"x\ny"\n' * 10_000).splits(10_000))) == 8


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffname,city\nZoë,Oslo\nAl,\n",
        '\ufeff"name","city"\r\n"Zoë","Oslo"\r\n"Al",""\r\n',
        "name,city\rZoë,Oslo\rAl,\r",
        "name,city\nZoë,Oslo\nAl,",
        "\n,\nname,city\n\nZoë,Oslo\n,\n  \nAl,\n\n,\n",
        "name ,city \nZoë,Oslo\nAl,\n",
        "name,city,,\nZoë,Oslo,,\nAl,,,\n",
        "name;city\nZoë;Oslo\nAl;\n",
        ';\n"name";"city"\n"Zoë";"Oslo"\nAl;\n',
        "name\tcity\nZoë\tOslo\nAl\t\n",
        "name|city\nZoë|Oslo\nAl|\n",
        "name, city\nZoë, Oslo\nAl, \n",
        '"name"; "city"\n"Zoë"; "Oslo"\n"Al";  ""\n',
        "sep=;\nname;city\nZoë;Oslo\nAl;\n",
        '\ufeff"sep=:"\r\nname:city\r\nZoë:Oslo\r\nAl:\r\n',
        "sep=,\nname,city\nZoë,Oslo\nAl,\n",
    ],
)
def test_files_as_people_save_them(table, content):
    assert values_of(table(content)) == values_of(table(content), 4) == batch_rows_of(table(content)) == CLEAN


@pytest.mark.parametrize(
    ("content", "message", "cure"),
    [
        (
            "Name, first;City;\nZoë;Oslo;\nAl;;\n",
            "delimiter=';'",
            {"delimiter": ";", "names": ["name", "city", "x"], "columns": ["name", "city"]},
        ),
        ("name,city\nZoë,Oslo\nAl,\n".encode("cp1252"), "offset 10.*encoding=", {"encoding": "cp1252"}),
        ("name,city\nZoë,Oslo\nAl,\n".encode("utf-16"), "encoding='utf-16'", {"encoding": "utf-16"}),
        ("People\n\nname,city\nZoë,Oslo\nAl,\n", "title.*skip_rows=2", {"skip_rows": 2}),
        ("# From: us\n# To: you\nname,city\nZoë,Oslo\nAl,\n", "skip_rows=2", {"skip_rows": 2}),
        ("Who,,Where\nname,city,\nZoë,Oslo,\nAl,,\n", "skip_rows=1", {"skip_rows": 1}),
        (",\nPeople,\nname,city\nZoë,Oslo\nAl,\n", "title.*skip_rows=2", {"skip_rows": 2}),
        ("People\nname;city\nZoë;Oslo\nAl;\n", "delimiter=';'", {"delimiter": ";", "skip_rows": 1}),
        ("sep=;\nPeople\nname;city\nZoë;Oslo\nAl;\n", "skip_rows=2", {"skip_rows": 2}),
        ("name,city\nZoë,Oslo\nAl,\n".encode("utf-16-le"), "encoding='utf-16-le'", {"encoding": "utf-16-le"}),
        ("name,city\nZoë,Oslo\nAl\n", "offset 20.*ragged=True", {"ragged": True}),
        ("name,city\nZoë,Oslo,,\nAl,\n", "offset 10.*ragged=True", {"ragged": True}),
        ("name,name\nZoë,Oslo\nAl,\n", "'name' more than once.*names=", {"names": ["name", "city"]}),
    ],
)
def test_an_ambiguous_file_names_the_option_that_cures_it(table, content, message, cure):
    with pytest.raises(fastmr.InputError, match=message):
        values_of(table(content))
    assert values_of(table(content, **cure), 5) == CLEAN


def test_options(table):
    assert values_of(table("name\tcity\nZoë\tOslo\nAl\t\n", "in.TSV")) == CLEAN
    assert values_of(table("Zoë,Oslo\nAl,\n", header=False, names=["name", "city"]), 3) == CLEAN
    assert values_of(table("a,b\n", header=False)) == [{"0": "a", "1": "b"}]
    assert values_of(table(",a\n1,2\n")) == [{"0": "1", "a": "2"}]
    assert values_of(table('a,b\n"x,y\n', quote=None), 2) == [{"a": '"x', "b": "y"}]
    assert values_of(table("a,b,c\n1,2,3\n", columns=["c", "a"])) == [{"c": "3", "a": "1"}]
    assert values_of(table("note\nso; what\nplain\n")) == [{"note": "so; what"}, {"note": "plain"}]
    assert values_of(table("")) == values_of(table("a,b")) == []
    assert table("a,b").columns() == ["a", "b"]
    with pytest.raises(fastmr.InputError, match=r"no column 'c'\. Its columns are 'a', 'b'"):
        values_of(table("a,b\n1,2\n", types={"c": int}))


def test_decimal_commas_are_not_taken_for_delimiters(table):
    assert values_of(table("a;b\n1,5;2,5\n")) == [{"a": "1,5", "b": "2,5"}]
    assert values_of(table("1;2\n3,5;4\n", header=False)) == [{"0": "1", "1": "2"}, {"0": "3,5", "1": "4"}]
    with pytest.raises(fastmr.InputError, match="delimiter=';'"):
        values_of(table("1,5;2,5\n3,5;4,5\n", header=False))


def test_a_value_in_a_column_without_a_name_is_not_dropped(table):
    with pytest.raises(fastmr.InputError, match="does not name"):
        values_of(table("a,b,\n1,2,\n1,2,3\n"))


def test_what_the_user_says_of_the_top_still_holds(table):
    assert values_of(table("sep=;\nname;city\nZoë;Oslo\nAl;\n", delimiter=";", skip_rows=1)) == CLEAN
    assert values_of(table("a;b\n1;2\n", delimiter=",")) == [{"a;b": "1;2"}]
    assert values_of(table("a, b\n1, 2\n", strip=False)) == [{"a": "1", "b": " 2"}]


def test_quoted_line_ends_split_exactly_in_a_dialect_that_was_not_given(table):
    content = 'a; b; c\n1; "x;\n2; y; 3"; 1.5\n4; "\n"; \n'
    for split_size in range(1, len(content) + 1):
        assert values_of(table(content, types={"c": float}), split_size) == [
            {"a": "1", "b": "x;\n2; y; 3", "c": 1.5},
            {"a": "4", "b": "\n", "c": None},
        ]


def test_backslash_escapes_as_spark_writes_them(table):
    content = '"a\\"",b\n' + r'"say \"hi\" now",C:\\dir\new' + '\n"\\"\n1,2","\\\\"\n' + r'"\"","\\\",\x"' + "\n"
    rows = [['say "hi" now', r"C:\\dir\new"], ['"\n1,2', "\\"], ['"', r"\",\x"]]
    for split_size in range(1, len(content) + 1):
        assert values_of(table(content, escape="\\"), split_size) == [{'a"': a, "b": b} for a, b in rows]
    with pytest.raises(fastmr.InputError, match=r"pass escape='\\\\'"):
        values_of(table('a,b\n1,"say \\"hi\\" now"\n'))


def test_names_in_another_letter_case_come_as_the_user_spelled_them(table):
    assert values_of(table("City,UNITS\nOslo,2\n", types={"units": int})) == [{"City": "Oslo", "units": 2}]
    rows = table("City,UNITS\nOslo,2\n", columns=["Units", "city"], types={"units": int})
    assert values_of(rows) == batch_rows_of(rows) == [{"Units": 2, "city": "Oslo"}]
    assert values_of(table("n,N\n1,2\n", types={"N": int})) == [{"n": "1", "N": 2}]
    with pytest.raises(fastmr.InputError, match="no column 'aB'"):
        values_of(table("ab,AB\n1,2\n", columns=["aB"]))


def test_a_column_that_an_older_file_lacks_is_none(tmp_path):
    saved(tmp_path, "year=2023/a.csv", "n\n1\n")
    saved(tmp_path, "year=2024/a.csv", "n,tip\n2,3\n")
    rows = fastmr.Csv(tmp_path, columns=["year", "n", "tip"], types={"tip": int})
    expected = [{"year": "2023", "n": "1", "tip": None}, {"year": "2024", "n": "2", "tip": 3}]
    assert values_of(rows) == batch_rows_of(rows) == expected
    assert values_of(fastmr.Csv(tmp_path, partitions=True))[0] == {"n": "1", "year": "2023"}
    with pytest.raises(fastmr.InputError, match="no column 'tips'"):
        values_of(fastmr.Csv(tmp_path, columns=["n", "tips"]))


NOON = datetime(2024, 3, 14, 12)
SPELLINGS = {
    int: {"+5": 5, "1.0": 1, "-2.00": -2, " 7 ": 7, "007": 7, "1.5": ..., "1.000": ..., "1e3": ..., "+-1": ...},
    float: {"\N{MINUS SIGN}1.5": -1.5, "+.5": 0.5, "1E3": 1000, "1_0": ..., "$1": ...},
    pa.decimal128(3, 1): {"1.50": Decimal("1.5"), "-7": Decimal(-7), "1.55": ..., "100": ...},
    bool: {"TRUE": True, "yes": True, "N": False, "0": False, "maybe": ...},
    date: {"2024/03/14": NOON.date(), "2024-03-14 00:00:00": NOON.date(), "2024-03-14 12:00": ..., "01/02/2024": ...},
    datetime: {
        "2024-03-14 12:00": NOON,
        "2024-03-14T12:00:00Z": NOON.replace(tzinfo=UTC),
        "2024-03-14T14:00:00+02:00": NOON.replace(tzinfo=UTC),
        "2024-03-14 07:00:00 -0500": NOON.replace(tzinfo=UTC),
        "2024-03-14 12:00:00 UTC": NOON.replace(tzinfo=UTC),
        "2024-03-14T12:00:00.0000000": NOON,
        "2024-03-14T12:00:00.0000001": ...,
    },
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_a_spelling_with_one_meaning_is_read_whatever_rows_stand_beside_it(table, kind):
    rows = table("x,y\n" + "".join(f"{text},\n" for text in SPELLINGS[kind]), types={"x": kind})
    for split_size in (1, 1000):
        with skipping() as skipped:
            values = [row["x"] for row in values_of(rows, split_size)]
        assert values == [value for value in SPELLINGS[kind].values() if value is not ...]
        assert [row for _, row, _ in skipped] == [f"{t},".encode() for t, v in SPELLINGS[kind].items() if v is ...]


def test_date_format(table):
    content, types = "day;at\n14.03.2024;3/14/24 12:00 PM\n;3/14/24 12:00 PM\n", {"day": date, "at": datetime}
    with pytest.raises(fastmr.InputError, match=r"'14\.03\.2024' is not.*date_format="):
        values_of(table(content, types=types))
    formats = {"day": "%d.%m.%Y", "at": "%m/%d/%y %I:%M %p"}
    rows = values_of(table(content, types=types, date_format=formats))
    assert rows == [{"day": NOON.date(), "at": NOON}, {"day": None, "at": NOON}]
    with pytest.raises(fastmr.InputError, match=r"offset 4: .*'31\.02\.2024' is not a valid %d"):
        values_of(table("day\n31.02.2024\n", types={"day": date}, date_format="%d.%m.%Y"))
    with pytest.raises(fastmr.UsageError, match="types="):
        table(content, date_format="%d.%m.%Y")


def test_fields_are_text_unless_typed(table):
    content = "id;n;x;ok;day;at;cost\n007;7;1,5;true;2024-01-02;2024-01-02 03:04;1,10\nNA;NA;;0;;;\n"
    types = {"n": int, "x": float, "ok": bool, "day": date, "at": datetime, "cost": pa.decimal128(5, 2)}
    rows = values_of(table(content, delimiter=";", types=types, nulls=["NA"], decimal=","))
    assert [list(row.values()) for row in rows] == [
        ["007", 7, 1.5, True, date(2024, 1, 2), datetime(2024, 1, 2, 3, 4), Decimal("1.10")],
        ["NA", None, None, False, None, None, None],
    ]


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (b"2,x,y", "3 fields where 2"),
        (b"\xef\xbb\xbfn,s", "repeats the header"),
        (b"two,x", "column 'n'.*'two'"),
        (b"2,caf\xe9", "not utf-8"),
        (b'2,"open', "quote is not closed"),
        (b'2,"closed" early', "text follows"),
    ],
)
@pytest.mark.parametrize("after", [b"3,c\n4,d\n", b'3,c\n4,"d"\n'])
def test_a_bad_row_is_named_or_lost_alone(table, row, reason, after):
    rows = table(b"n,s\n1,a\n" + row + b"\n" + after, types={"n": int})
    with pytest.raises(fastmr.InputError, match=rf"in\.csv, offset 8: .*{reason}"):
        values_of(rows)
    for split_size in (1, 9, 100):
        with skipping() as skipped:
            assert values_of(rows, split_size) == [{"n": 1, "s": "a"}, {"n": 3, "s": "c"}, {"n": 4, "s": "d"}]
        assert [record[:2] for record in skipped] == [(8, row)]


def test_an_unclosed_quote_is_refused_at_the_limit(table):
    rows = table('a,b\n1,"open\n' + "2,plain\n" * 500_000, max_record_size=600_000)
    with skipping(), pytest.raises(fastmr.InputError, match="offset 4: a quote is not closed within 600,000 bytes"):
        values_of(rows, 100_000)


def test_output_reads_back(tmp_path):
    pairs = [('say "a,b"\r\n', 1.5), ("cr\r", None), ("", None), (("t", 1), {"x": True}), (date(2024, 1, 2), b"bytes")]
    rows = values_of(input_for("csv", [write_part(tmp_path, "csv", pairs)]))
    assert [(row["key"], row["value"]) for row in rows] == [
        ('say "a,b"\r\n', "1.5"),
        ("cr\r", ""),
        ("", ""),
        ('["t",1]', '{"x":true}'),
        ("2024-01-02", "bytes"),
    ]


def test_output_spreads_tuples_and_dicts(tmp_path):
    output = fastmr.CsvOutput(key=["year", "city"], value=["low", "high"], delimiter=";")
    path = write_part(tmp_path, output, [((2024, "Oslo"), (-3, 9)), ((2024, "Rome"), {"high": 30}), ((1, 2), None)])
    assert path.read_bytes() == b"year;city;low;high\r\n2024;Oslo;-3;9\r\n2024;Rome;;30\r\n1;2;;\r\n"
    with pytest.raises(ValueError, match="a tuple of 2, not 'ab'"):
        write_part(tmp_path, output, [("ab", None)])


def test_escaped_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    risky = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1", "  =1"]
    pairs = [(text, -1.5) for text in [*risky, "a=b"]]
    path = write_part(tmp_path, fastmr.CsvOutput(key="=name", escape_formulas=True), pairs)
    with path.open(newline="") as file:
        assert list(csv.reader(file)) == [["'=name", "value"], *([f"'{t}", "-1.5"] for t in risky), ["a=b", "-1.5"]]
