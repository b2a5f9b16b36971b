"""A job's identity changes with all that could change its output, and with nothing else."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import fastmr
from fastmr.code import fingerprint
from fastmr.code.packing import pack
from fastmr.code.walk import Walk
from fastmr.formats.resolve import as_output
from fastmr.spec import MappedInput, Program

SCRIPT = """
import dataclasses, functools, re, msgspec, fastmr, helper, settings
from fastmr.code.fingerprint import identity
from fastmr.code.packing import pack
from fastmr.spec import Program, MappedInput

STOP = {"a", "the", "of", "and", ("in", "on")}
PATTERN = re.compile("[a-z]+")
TABLE = fastmr.Broadcast({"x": {"y", "z"}})
settings.CHANGED = 5
settings.Options.wide = "yes"

class Row(msgspec.Struct):
    size: int = 7

@dataclasses.dataclass
class Limit:
    most: int = 3

    def __call__(self, key, values):
        yield key, min(self.most, sum(values), Row().size, settings.CHANGED, settings.Options.wide)

@functools.cache
def depth(n):
    return n and depth(n - 1)

def make(weight):
    def words(_, line):
        from package import late
        return [(helper.clean(w), weight + depth(2)) for w in PATTERN.findall(line) if w not in STOP and TABLE.value]
    return words

source = MappedInput(fastmr.Items(["one", {"two", "three", "four"}]), make(1))
print(identity(pack(Program(sources=[source], output=None, reducers=1, reducer=Limit())), 1))
"""
FILES = {
    "job.py": SCRIPT,
    "helper.py": "from deeper import clean\n",
    "deeper.py": """
import pathlib, threading, time
from settings import LEAST
HERE = pathlib.Path(__file__).parent
WORDS, LOCK, STARTED = set(open("words.txt")), threading.Lock(), time.time()
def clean(w): return HERE and LOCK and len(w) > LEAST and w not in WORDS and w.lower()
""",
    "settings.py": "LEAST = 11\nCHANGED = 0\nclass Options:\n    wide = 'no'\n",
    "words.txt": "apple\npear\n",
    "package/__init__.py": "",
    "package/late.py": "from . import later\n",
    "package/later.py": "LATER = 1\n",
    "package/unused.py": "UNUSED = 1\n",
}
CHANGES = {
    "make(1)": "make(2)",
    '"of"': '"off"',
    "[a-z]": "[a-y]",
    '"z"}': '"zz"}',
    "min(": "max(",
    "n - 1": "n - 2",
    "lower": "upper",
    '"one"': '"uno"',
    "= 7": "= 8",
    "LEAST = 11": "LEAST = 12",
    "LATER = 1": "LATER = 2",
    "apple": "mango",
    "CHANGED = 5": "CHANGED = 6",
    '"yes"': '"maybe"',
}
NO_CHANGES = {"STOP =": "\n\nSTOP =", "UNUSED = 1": "UNUSED = 2"}


def test_any_change_that_could_matter_shows_and_no_other(tmp_path):
    def digest(numbered):
        number, (old, new) = numbered
        (folder := tmp_path / str(number) / "package").mkdir(parents=True)
        for name, text in FILES.items():
            (folder.parent / name).write_text(text.replace(old, new))
        environment = {**os.environ, "PYTHONHASHSEED": str(number)}
        return old, subprocess.check_output([sys.executable, "job.py"], cwd=folder.parent, env=environment)

    with ThreadPoolExecutor(2) as pool:
        digests = dict(pool.map(digest, enumerate({"": "", **CHANGES, **NO_CHANGES}.items())))
    assert [old for old in digests if digests[old] != digests[""]] == list(CHANGES)


def identity(input, mapper=None, output="text", files=(), **roles):
    program = Program(sources=[MappedInput(input, mapper)], output=as_output(output), reducers=2, **roles)
    return fingerprint.identity(pack(program, files), 1 << 20)


def test_the_stored_format():
    assert identity(fastmr.Items(["a", 1.5], per_task=1), fastmr.Words(), reducer=sum) == fingerprint.Identity(
        "0460d09ebc3e4bd11bb29f7d4ddf7b9a", "c973e61f00225782783b64290ecb9e7a", "23937a013a0fed583d212db0432928c2"
    )
    absent = fastmr.Text("/absent", binary=True)
    assert identity(absent, fastmr.Grep("a"), "jsonl.gz", total_order=True) == fingerprint.Identity(
        "add3573f543916be46dea814f312ddee", "380fe578eb7b37e381945f347546cf0b", "02aac65f079c8002cb1c48963d548fc7"
    )


def test_a_class_of_fastmr_may_move_and_gain_a_setting(monkeypatch):
    before = identity(fastmr.Items([1]), fastmr.Lines())
    monkeypatch.setattr(fastmr.Lines, "__module__", "fastmr.job")
    monkeypatch.setattr(sys.modules["fastmr.job"] if fastmr.Job else None, "Lines", fastmr.Lines, raising=False)
    monkeypatch.setattr(fastmr.Lines, "_newer", 0, raising=False)
    mapper = fastmr.Lines()
    mapper._newer = 0
    assert identity(fastmr.Items([1]), mapper) == before
    mapper._newer = 1
    assert identity(fastmr.Items([1]), mapper).code != before.code


def test_it_does_not_matter_which_equal_objects_are_one():
    row, word = [1, range(3)], "word" * 3
    assert Walk().digest([row, row, word, word]) == Walk().digest([row, [1, range(3)], word, "".join(list(word))])
    unlike = [1, 1.0, True, "1", b"1", (1,), [1], {1}, frozenset([1]), {1: None}, bytearray(b"1")]
    assert len({Walk().digest(each) for each in unlike}) == len(unlike)


@pytest.mark.parametrize("tells_time", [True, False])
def test_a_file_in_a_store_that_changes_but_keeps_its_size(tmp_path, monkeypatch, tells_time):
    store, path = fsspec.filesystem("memory"), f"{tmp_path}/in.txt"
    if not tells_time:
        monkeypatch.setattr(fingerprint, "_VERSIONS", ())
    store.pipe(path, b"old\n")
    before = identity(fastmr.Text(path, filesystem=store))
    assert identity(fastmr.Text(path, filesystem=store)) == before
    store.pipe(path, b"new\n")
    assert identity(fastmr.Text(path, filesystem=store)).input != before.input


def test_a_side_file_counts_as_code(tmp_path):
    (tmp_path / "side").write_text("a")
    before = identity(fastmr.Items([1]), files=[tmp_path / "side"])
    (tmp_path / "side").write_text("ab")
    assert identity(fastmr.Items([1]), files=[tmp_path / "side"]).code != before.code


def test_an_input_may_say_what_it_is():
    class Round(fastmr.Input):
        def __init__(self, number, place):
            self.number, self.place = number, place

        def _identity(self):
            return self.number

    assert identity(Round(1, "here")) == identity(Round(1, "there")) != identity(Round(2, "here"))


def test_objects_that_hold_sets_of_each_other_are_described_once_each():
    class Vertex:
        pass

    graph = [Vertex() for _ in range(30)]
    for vertex in graph:
        vertex.neighbours = set(graph)
    assert Walk().digest(graph) == Walk().digest(graph)


def test_packing_a_job_does_not_change_it():
    class Mapper:
        def __call__(self, key, value):
            yield key, value

    assert identity(fastmr.Items([1]), Mapper()) == identity(fastmr.Items([1]), Mapper())
