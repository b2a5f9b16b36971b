"""Prepares the test process, and refuses to test native modules that are older than their sources."""

import signal
from importlib.util import find_spec
from pathlib import Path

import pytest

NATIVE_SOURCES = Path(__file__).parent.parent / "ext" / "fastmr" / "_native"

pytest.register_assert_rewrite("support")


def pytest_configure():
    # A shell ignores SIGINT in what it starts with `&`, and the jobs that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart():
    for source in NATIVE_SOURCES.glob("*.pyx"):
        built = find_spec(f"fastmr._native.{source.stem}")
        # The build redoes a module when its own source, or any declaration or header, changes.
        inputs = [source, *NATIVE_SOURCES.glob("*.pxd"), *NATIVE_SOURCES.glob("*.h")]
        newest = max(inputs, key=lambda path: path.stat().st_mtime)
        if built is None or Path(built.origin).stat().st_mtime < newest.stat().st_mtime:
            pytest.exit(f"{newest.name} is newer than the built {source.stem} module. Run `make build`.", returncode=1)
