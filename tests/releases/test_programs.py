"""The examples in a release's manual still run, and print what it showed."""

import os
import subprocess
import sys
from pathlib import Path
from shutil import copytree

import pytest

PAGES = "api bad-records check cli faults formats hosts ready-jobs rounds status tutorial".split()  # noqa: SIM905


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_documented_examples_run(release, page, tmp_path):
    folder = copytree(release / "examples", tmp_path / "examples")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    command = [sys.executable, Path(__file__).parents[1] / "test_docs.py", release / page]
    done = subprocess.run(command, cwd=folder, env={**os.environ, "PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
