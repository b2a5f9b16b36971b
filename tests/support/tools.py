"""Finds the programs that `.ci/install-tools` puts beside the system's own."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("FASTMR_TEST_TOOLS", "/opt/fastmr-test-tools"))
_FOLDERS = {"azurite-blob": "azurite/node_modules/.bin", "ssh": "openssh/bin", "python": "conda/bin"}


def tool(name):
    """The program's path. The test is skipped if it is not installed."""
    return shutil.which(name, path=TOOLS / _FOLDERS[name]) or pytest.skip(f"needs {name} from .ci/install-tools")
