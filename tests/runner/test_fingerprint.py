import os
import subprocess
import sys

import pytest

from fastmr.runner.fingerprint import digest

SCRIPT = """
import dataclasses, re, fastmr, helper
from fastmr.runner.fingerprint import fingerprint

STOP = {"a", "the", "of", "and", ("in", "on")}
PATTERN = re.compile("[a-z]+")
TABLE = fastmr.Broadcast({"x": 1})

@dataclasses.dataclass
class Limit:
    most: int = 3

    def __call__(self, key, values):
        yield key, min(self.most, sum(values))

def depth(n):
    return n and depth(n - 1)

def make(weight):
    def words(_, line):
        return [(helper.clean(w), weight + depth(2)) for w in PATTERN.findall(line) if w not in STOP and TABLE.value]
    return words

print(fingerprint(fastmr.Job(make(1), Limit()), fastmr.Items(["one", {"two", "three", "four"}])))
"""
FILES = {"job.py": SCRIPT, "helper.py": "from deeper import clean\n", "deeper.py": "def clean(w): return w.lower()\n"}


def fingerprint(folder, old="", new="", seed="1"):
    folder.mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text.replace(old, new))
    return subprocess.check_output([sys.executable, "job.py"], cwd=folder, env={**os.environ, "PYTHONHASHSEED": seed})


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return fingerprint(tmp_path_factory.mktemp("fingerprint") / "job")


def test_it_is_the_same_in_another_process_folder_and_line(tmp_path, original):
    assert fingerprint(tmp_path / "job", "STOP =", "\n\nSTOP =", seed="2") == original


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("make(1)", "make(2)"),
        ('"of"', '"off"'),
        ("[a-z]", "[a-y]"),
        ('"x": 1', '"x": 2'),
        ("min(", "max("),
        ("n - 1", "n - 2"),
        ("lower", "upper"),
        ('"one"', '"uno"'),
    ],
)
def test_any_change_that_could_matter_shows(tmp_path, original, old, new):
    assert fingerprint(tmp_path / "job", old, new) != original


def test_objects_that_hold_sets_of_each_other_are_described_once_each():
    class Vertex:
        pass

    graph = [Vertex() for _ in range(30)]
    for vertex in graph:
        vertex.neighbours = set(graph)
    assert digest(graph) == digest(graph)
