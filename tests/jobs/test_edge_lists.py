import gzip
import random

import pytest

import fastmr
from fastmr import jobs
from fastmr.jobs import edge_columns
from fastmr.jobs.edge_lists import checked_edge


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n10 2\n",
        "1\t2\r\n10\t2",
        "\ufeff1,2\n\n,,\n10, 2\n",
        "1;2;0,5\n10;2;1,5\n",
        "1 2\n10,2\n",
        "sep=;\r\nsource;target\r\n1;2\r\n10;2\r\n",
        "1.0,2.0\n10.0,2\n",
        "  1   2  0.5\n 10   2  1e-3 1699999999\n",
        "# Directed graph\n# FromNodeId\tToNodeId\n1\t2\n10\t2 # the last\n",
        "% sym unweighted\n1 2\n10 2\n",
        "%%MatrixMarket matrix coordinate pattern general\n% remark\n10 10 2\n1 2\n10 2\n",
        "Source,Target,Weight\n1,2,1\n10,2,1\n",
        '# exported\n"node_1","node_2"\n"1","2"\n"10","2"\n',
        "1 2 {'weight': 3, 'kind': 'road'}\n10 2 {}\n",
    ],
)
def test_published_forms_give_one_graph(answer, write, text):
    assert answer(jobs.backlinks, write("edges.txt", text)) == {2: [1, 10]}


@pytest.mark.parametrize(
    ("text", "links"),
    [
        ("New York,Boston\nOban,Boston\n", {"Boston": ["New York", "Oban"]}),
        ('"Oban, Argyll",Wick\n', {"Wick": ["Oban, Argyll"]}),
        ("a, b\tc d\t0.5\n", {"c d": ["a, b"]}),
        ("Washington,_D.C. USA\nOhio USA\n", {"USA": ["Ohio", "Washington,_D.C."]}),
        ("a b {'x': 1, 'y': 2}\n", {"b": ["a"]}),
        ("a b\nc,b\nd\tb\n", {"b": ["a", "c", "d"]}),
        ("7 1\n007 1\n7 1\n1.5 1\n", {1: [7, "007", "1.5"]}),
        ("a from\nfrom to\n", {"from": ["a"], "to": ["from"]}),
        ("9" * 5000 + " 1\n", {1: ["9" * 5000]}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_vertices_keep_their_spelling(answer, write, text, links):
    assert answer(jobs.backlinks, write("edges.txt", text)) == links


def test_each_file_has_its_own_header_whatever_the_split_size(answer, write, tmp_path):
    write("graph/a.csv", "# remark\nsource,target\n" + "".join(f"{n},0\n" for n in range(20_000)))
    write("graph/b.csv.gz", gzip.compress(b"source,target\n20000,0\n"))
    assert answer(jobs.backlinks, tmp_path / "graph", split_size=5) == {0: list(range(20_001))}


def test_a_first_row_that_may_be_a_header_is_not_guessed(answer, write):
    path = write("edges.txt", "citing cited\n1 2\n")
    with pytest.raises(fastmr.Error, match=r"edges\.txt starts with.*--header"):
        answer(jobs.backlinks, path)
    assert answer(jobs.backlinks, jobs.EdgeList(path, header=True)) == {2: [1]}
    assert answer(jobs.backlinks, jobs.EdgeList(path, header=False)) == {2: [1], "cited": ["citing"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# graph\r1 2\r3 4\r", "CR alone"),
        ("id,source,target\n0,1,2\n", "starts with source and target"),
        ("to,from\na,b\n", "starts with source and target"),
        ("source,target\n-,-\n1,2\n", "goes on with numbers"),
    ],
)
def test_what_would_be_misread_is_refused(answer, write, text, message):
    with pytest.raises(fastmr.Error, match=message):
        answer(jobs.backlinks, write("edges.txt", text))


@pytest.mark.parametrize("row", ["3", "3,,1", ",3"])
def test_half_an_edge_is_refused_or_skipped(answer, write, row):
    path = write("edges.txt", f"1,2\n{row}\n")
    with pytest.raises(fastmr.Error, match="An edge needs two vertices") as caught:
        answer(jobs.components, path)
    assert "edges.txt" in str(caught.value)
    assert "offset 4" in str(caught.value)
    assert answer(jobs.components, path, skip_bad_records=1) == {1: 1, 2: 1}


def edges_by_batch(source):
    """What the graph jobs get, and how many edges came as arrays."""
    edges, whole = [], 0
    for split in source.splits(1):
        for lines in source.batches(split):
            for columns in edge_columns.link_lines(lambda *ends: [ends], lines):
                whole += len(columns[0]) * hasattr(columns[0], "to_pylist")
                edges += map(list, zip(*(getattr(end, "to_pylist", end.__iter__)() for end in columns), strict=True))
    return edges, whole


def edges_by_row(source):
    return [checked_edge(row) for split in source.splits(1) for _, row in source.read(split)]


def outcome(function, source):
    try:
        return repr(function(source))
    except fastmr.InputError as error:
        return str(error)


NUMBERS = ["0", "7", "10", "123456", "98765432", "100000000", "1234567890123456789", str(2**63 - 1)]
NAMES = ["a", "é", "3fa", "1.5x", "-x", "a#b%20c", "http://x/{y}", "0x10"]
ODD = [
    "007",
    "00",
    "-3",
    "-0",
    "+4",
    "7.0",
    "1.5",
    str(2**63),
    "9" * 19,
    "1" * 20,
    "",
    " ",
    "a b",
    "1 2",
    '"q"',
    "#",
    "%c",
    "{}",
    "{a:",
]
ODD += ["a,b", "a;b", "a\tb", "a\xa0", "\x1fa", "\u2003", "a #b", "a\rb", "٣", "1e3", "source", "target", "1\x0b"]


def test_batches_give_the_edges_that_rows_give(write):
    chance, whole = random.Random(13), 0
    for _ in range(600):
        mark, usual = chance.choice(" \t,;"), chance.choice([NUMBERS, NAMES])
        rows = [chance.choices(usual, k=chance.choice([2, 2, 3])) for _ in range(chance.randrange(1, 4))]
        for _ in range(chance.randrange(3)):
            row = chance.choice(rows)
            row[chance.randrange(len(row)) : chance.choice([1, 2, 3])] = [chance.choice(ODD + NUMBERS + NAMES)]
        lines = [chance.choice([mark] * 20 + [" ", ", "]).join(row) for row in rows]
        source = jobs.EdgeList(write("edges", chance.choice(["\n", "\r\n"]).join(lines)))
        by_row = outcome(edges_by_row, source)
        assert outcome(lambda source: edges_by_batch(source)[0], source) == by_row, lines
        whole += by_row.startswith("[") and edges_by_batch(source)[1] > 0
    assert whole > 150


@pytest.mark.parametrize("row", ["{0},{1}\n", "v{0},New v{1},0.5\n"])
def test_a_long_opening_and_many_splits_give_the_same_edges(write, row):
    text = "# remark\n" * 3000 + "source,target\n" + "".join(row.format(n, n % 7) for n in range(20_000))
    source = jobs.EdgeList(write("edges", text))
    assert edges_by_batch(source) == (edges_by_row(source), 20_000)
