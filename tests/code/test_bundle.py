"""Each bundle is made by a script in a project folder of its own, as a user's is."""

import os
import subprocess
import sys

import pytest

from fastmr import UsageError
from fastmr.code import bundle

PROJECT = {
    "loaded.py": "def f():\n    import needed_by_loaded\n",
    "needed_by_loaded.py": "",
    "lazy.py": "from package.inner import x\n",
    "package/__init__.py": "",
    "package/inner.py": "x = 1\n",
    "package/broken.py": "print 'old'\n",
    "package/data/words.txt": "a\n",
    "package/.env": "private\n",
    "plain/tool.py": "",
    "unused.py": "",
    "vendor/library/__init__.py": "",
    "vendor/library-1.0.dist-info/RECORD": "",
    "output/part-00000": "",
    "script.py": """
import json, sys, msgspec, loaded, plain.tool, output
from fastmr.code.packing import pack
from fastmr.spec import Program
sys.path.append(sys.path[0] + "/vendor")
import library

def mapper(key, value):
    def inner():
        import lazy, not_installed

sys.stdout.buffer.write(pack(Program(sources=[], output=None, reducers=1, reducer=mapper)).bundle())
""",
}


def bundle_of(project, seed="0"):
    return subprocess.check_output([sys.executable, project / "script.py"], env=os.environ | {"PYTHONHASHSEED": seed})


def with_side_files(*paths):
    return bundle.make((), bundle.side_files(paths))


def names_in(packed, folder):
    bundle.unpack(packed, str(folder))
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path):
    for name, text in PROJECT.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    return tmp_path / "project"


def test_the_modules_that_a_job_can_import_travel_and_nothing_else(project, tmp_path):
    left_behind = {"script.py", "unused.py", "package/.env", "output/part-00000"}
    left_behind |= {name for name in PROJECT if name.startswith("vendor/")}
    assert names_in(bundle_of(project), tmp_path / "host") == PROJECT.keys() - left_behind


def test_large_data_in_a_package_stays_behind(project, tmp_path):
    os.truncate(project / "package/data/words.txt", bundle.MAX_PACKAGE_DATA_BYTES + 1)
    names = names_in(bundle_of(project), tmp_path / "host")
    assert "package/inner.py" in names
    assert "package/data/words.txt" not in names


def test_a_bundle_changes_only_with_the_code(project):
    first = bundle_of(project)
    assert bundle_of(project, seed="1") == first
    (project / "package/inner.py").write_text("x = 2\n")
    assert bundle_of(project) != first


def test_side_files_and_folders_keep_their_content_and_may_be_run(project, tmp_path):
    (project / "tool.sh").write_text("#!/bin/sh\necho ran\n")
    (project / "tool.sh").chmod(0o755)
    folder = bundle.unpack(with_side_files(project / "tool.sh", f"{project}/package/"), f"{tmp_path}/host")
    assert subprocess.check_output([f"{folder}/tool.sh"]) == b"ran\n"
    assert (tmp_path / "host/package/data/words.txt").read_text() == "a\n"


def test_unusable_side_files_are_refused(project):
    with pytest.raises(UsageError, match=r"absent\.txt is not a file"):
        bundle.side_files([project / "absent.txt"])
    (project / "inner.py").touch()
    with pytest.raises(UsageError, match="have the same name"):
        bundle.side_files([project / "inner.py", project / "package/inner.py"])
    os.truncate(project / "inner.py", bundle.MAX_BUNDLE_BYTES + 1)
    with pytest.raises(UsageError, match=r"the largest is .*inner\.py"):
        with_side_files(project / "inner.py")
