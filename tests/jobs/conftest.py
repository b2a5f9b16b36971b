import itertools

import pytest

import fastmr


@pytest.fixture
def write(tmp_path):
    """Writes a file, exactly as given, and returns its path."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def answer(tmp_path):
    """Runs a ready job, inline unless told otherwise, and returns its output as a dict. No key may repeat."""
    numbers = itertools.count()

    def answer(job, *inputs, **options):
        output = tmp_path / f"out-{next(numbers)}"
        job(*inputs, output, **{"inline": True, "fsync": False, "output_format": "pairs", **options})
        stored = fastmr.Pairs(output)
        pairs = [pair for split in stored.splits(1 << 30) for pair in stored.read(split)]
        assert len(pairs) == len(dict(pairs))
        return dict(pairs)

    return answer
