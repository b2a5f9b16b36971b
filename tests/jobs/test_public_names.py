import ast
from pathlib import Path

import pytest

import fastmr
from fastmr import jobs


@pytest.mark.parametrize("path", sorted(Path(jobs.__file__).parent.glob("*.py")), ids=lambda path: path.name)
def test_ready_jobs_use_public_names_only(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("fastmr"):
            assert node.module.startswith("fastmr.jobs.")
        elif isinstance(node, ast.Attribute):
            owner = ast.unparse(node.value)
            assert owner != "fastmr" or node.attr in fastmr.__all__
            assert owner in ("self", "super()") or not node.attr.startswith("_")
