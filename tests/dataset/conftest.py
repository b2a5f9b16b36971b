import pytest

import fastmr


@pytest.fixture(scope="module")
def inline():
    with fastmr.Session(inline=True, memory="64KB", fsync=False) as session:
        yield session


@pytest.fixture
def items(inline):
    """Makes a dataset of an iterable's members, in a few tasks."""
    return lambda iterable, per_task=1000, **options: inline.read(fastmr.Items(iterable, per_task=per_task), **options)
