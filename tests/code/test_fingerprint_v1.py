"""digests-v1.txt has what version 0.1.0 itself gave for the jobs of jobs_v1.py, on Python 3.11."""

import subprocess
import sys
from pathlib import Path

import pytest

import fastmr
from fastmr.code import fingerprint_v1
from fastmr.spec import MappedInput, Program

HERE = Path(__file__).parent


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="a digest holds bytecode, which differs between Pythons")
def test_the_digests_are_those_of_the_release():
    assert subprocess.check_output([sys.executable, HERE / "jobs_v1.py"]) == (HERE / "digests-v1.txt").read_bytes()


def digest(input, mapper=None):
    return fingerprint_v1.round_digest(Program(sources=[MappedInput(input, mapper)], output=None, reducers=1))


def test_a_kept_round_stands_as_its_number():
    class Round(fastmr.Input):
        def _identity(self):
            return 3

    assert digest(Round()) == digest(fastmr.Items([3])) != digest(fastmr.Items([4]))


def test_a_class_may_move_and_gain_a_setting(monkeypatch):
    mapper = fastmr.Grep("a")
    before = digest(fastmr.Items([1]), mapper)
    monkeypatch.setattr(fastmr.Grep, "__module__", "fastmr.errors")
    mapper._newer = None
    assert digest(fastmr.Items([1]), mapper) == before
    mapper._newer = "asked for"
    assert digest(fastmr.Items([1]), mapper) != before
