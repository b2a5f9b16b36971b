import os
import pickle
import re

import pytest
from support.reading import saved, values_of

import fastmr
from fastmr.formats.listing import list_files
from fastmr.formats.resolve import as_inputs, as_output, pack_splits

TREE = [
    "b.txt",
    "a.txt",
    "a.log",
    "sub/c.txt",
    "sub/deep/d.txt",
    "_SUCCESS",
    ".hidden.txt",
    "_side/e.txt",
    ".git/f.txt",
]


@pytest.fixture
def listed(tmp_path):
    root = tmp_path / "año [2024] data"
    for name in TREE:
        saved(root, name, "x\n")
    return lambda *patterns: [os.path.relpath(f.path, root) for f in list_files([f"{root}/{p}" for p in patterns])]


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        ([""], ["a.log", "a.txt", "b.txt", "sub/c.txt", "sub/deep/d.txt"]),
        (["*"], ["a.log", "a.txt", "b.txt", "sub/c.txt", "sub/deep/d.txt"]),
        (["**"], ["a.log", "a.txt", "b.txt", "sub/c.txt", "sub/deep/d.txt"]),
        (["*.txt"], ["a.txt", "b.txt"]),
        (["[ab].t?t"], ["a.txt", "b.txt"]),
        (["*/*.txt"], ["sub/c.txt"]),
        (["**/*.txt"], ["a.txt", "b.txt", "sub/c.txt", "sub/deep/d.txt"]),
        (["b.txt", "*.txt"], ["a.txt", "b.txt"]),
        (["_side", ".hidden.txt"], [".hidden.txt", "_side/e.txt"]),
        (["_s*/*"], ["_side/e.txt"]),
    ],
)
def test_patterns(listed, patterns, expected):
    assert listed(*patterns) == expected


def test_a_name_that_exists_is_not_a_glob(tmp_path):
    saved(tmp_path, "a1.txt", "matched\n")
    assert values_of(fastmr.Text(saved(tmp_path, "a[1].txt", "named\n"))) == ["named"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    saved(tmp_path, "elsewhere/b", "b\n")
    saved(tmp_path, "in/sub/a", "a\n")
    (tmp_path / "in/sub/loop").symlink_to(tmp_path / "in")
    (tmp_path / "in/to").symlink_to(tmp_path / "elsewhere")
    assert values_of(fastmr.Text(tmp_path / "in")) == ["a", "b"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("absent", "absent does not exist"),
        ("*.csv", r"\*\.csv matches no files"),
        ("empty", "empty holds no files"),
        ("pipe", "pipe is a pipe or a device"),
        ("links", "broken is a link to a file that does not exist"),
        ("running", "job that has not finished"),
    ],
)
def test_refusals(tmp_path, pattern, message):
    saved(tmp_path, "empty/.keep", "")
    saved(tmp_path, "running/_temporary/x", "")
    saved(tmp_path, "running/part-00000", "")
    saved(tmp_path, "links/good", "")
    (tmp_path / "links/broken").symlink_to("nowhere")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(fastmr.InputError, match=message):
        list_files([str(tmp_path / "links/good"), str(tmp_path / pattern)])


def test_an_output_without_parts_is_an_empty_input(tmp_path):
    saved(tmp_path, "_SUCCESS", "")
    assert list_files([str(tmp_path)]) == []


def test_hidden_names_that_may_hold_data_are_named(tmp_path, caplog):
    notes = ["_SUCCESS", "_report.json", "_side/x", ".a.csv.crc", "._a.csv", ".DS_Store", "_committed_17"]
    for name in ["a.csv", "_year=2024/b.csv", "_c.csv", ".old/d.csv", ".e.txt", *notes]:
        saved(tmp_path, name, "x\n")
    for pattern, hidden in [("", [".e.txt", ".old", "_c.csv"]), ("**/*.csv", [".old", "_c.csv"])]:
        caplog.clear()
        assert [os.path.basename(file.path) for file in list_files([f"{tmp_path}/{pattern}"])] == ["b.csv", "a.csv"]
        assert re.findall(r"/([^/']+)'", caplog.text) == hidden


def test_an_output_whose_data_is_all_hidden_is_not_empty(tmp_path):
    for name in ("_SUCCESS", "_data.csv"):
        saved(tmp_path, name, "x\n")
    with pytest.raises(fastmr.InputError, match=r"holds no files.*_data\.csv"):
        list_files([str(tmp_path)])


@pytest.mark.parametrize("pattern", ["", "table", "table/*", "**/*.parquet", "table/data", "table/data/day=1/*"])
@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_with_a_log_is_refused_but_its_files_can_be_named(tmp_path, log, kind, pattern):
    saved(tmp_path, f"table/{log}", "{}")
    data = str(saved(tmp_path, "table/data/day=1/a.parquet", "x"))
    with pytest.raises(fastmr.InputError, match=f"table is an? {kind} table"):
        list_files([f"{tmp_path}/{pattern}"])
    assert [file.path for file in list_files([data])] == [data]


@pytest.mark.skipif(not os.path.exists("/proc/self"), reason="needs /proc")
def test_a_descriptor_names_its_file_and_a_false_size_is_refused(tmp_path):
    with saved(tmp_path, "a", "1\n").open() as file:
        name = f"/dev/fd/{file.fileno()}"
        assert [found.path for found in list_files([name])] == [file.name]
        os.remove(file.name)
        with pytest.raises(fastmr.InputError, match="only in this process"):
            list_files([name])
    with pytest.raises(fastmr.InputError, match="size reads as 0"):
        list_files(["/proc/self/status"])


def test_each_run_lists_afresh_and_the_listing_is_not_pickled(tmp_path):
    saved(tmp_path, "a", "1\n")
    text = fastmr.Text(tmp_path)
    size = len(pickle.dumps(text))
    assert values_of(text) == ["1"]
    assert len(pickle.dumps(text)) == size
    saved(tmp_path, "b", "2\n")
    assert values_of(*as_inputs(text)) == ["1", "2"]


def test_a_file_that_shrinks_after_listing_is_refused(tmp_path):
    text = fastmr.Text(saved(tmp_path, "a", "1\n2\n"))
    (split,) = text.splits(100)
    saved(tmp_path, "a", "1\n")
    with pytest.raises(fastmr.InputError, match="has shrunk"):
        text.read(split)


def test_small_splits_share_tasks_in_order():
    sizes = [40, 40, 40, 500, 10, 0, 10, 10]
    tasks = pack_splits([(0, fastmr.Split("file", index, size)) for index, size in enumerate(sizes)], 100)
    assert [[split.start for _, split in task] for task in tasks] == [[0, 1], [2], [3], [4], [5], [6, 7]]


def test_items_spread_over_tasks_and_stay_out_of_the_program():
    items = fastmr.Items(letter * 1000 for letter in "abcde")
    assert len(pack_splits([(0, split) for split in items.splits(1 << 20)], 1 << 20)) == 5
    assert len(pickle.dumps(items)) < 200
    assert values_of(items) == [letter * 1000 for letter in "abcde"]
    assert [len(split.detail) for split in fastmr.Items(range(10), per_task=4).splits(1)] == [4, 4, 2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: as_inputs([]), "list of inputs is empty"),
        (lambda: as_inputs([1, 2]), "fastmr.Items"),
        (lambda: as_inputs(""), "takes a path"),
        (lambda: as_output("xml"), "not an output format"),
        (lambda: as_output("csv.zip"), "not a compression"),
        (lambda: as_output("parquet.xz"), "Parquet has no compression"),
        (lambda: fastmr.Text("a", encoding="klingon"), "unknown encoding"),
        (lambda: fastmr.Text("a", errors="shrug"), "unknown error handler"),
        (lambda: fastmr.Text("a", filesystem="s3")._list(), "pyarrow or fsspec"),
        (lambda: fastmr.Records("a", size=4, key_size=5), "larger than the record size"),
        (lambda: fastmr.Csv("a", delimiter="::"), "one ASCII character"),
        (lambda: fastmr.Csv("a", header=0), "skip_rows"),
        (lambda: fastmr.Csv("a", types={"a": list}), "not a column type"),
        (lambda: fastmr.CsvOutput(key="a", value=["a"]), "'a' twice"),
        (lambda: fastmr.ParquetOutput(types={"count": int}), "no column 'count'"),
    ],
)
def test_bad_options(mistake, message):
    with pytest.raises(fastmr.UsageError, match=message):
        mistake()
