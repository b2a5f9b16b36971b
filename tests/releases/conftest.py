"""What earlier releases promised. `make releases` builds each from the repository's history, and runs these tests."""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def release():
    """The tree of release 0.1.0, built in place."""
    tree = Path(__file__).parents[2] / "build/release-0.1.0"
    if not any(tree.glob("src/fastmr/_native/*.so")):
        pytest.skip("release 0.1.0 is not built: run `make releases`")
    return tree
