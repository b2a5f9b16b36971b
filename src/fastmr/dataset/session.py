"""The two ways to a first dataset: `read`, and a `Session`."""

from typing import Any, Self

from fastmr.dataset.dataset import Dataset
from fastmr.dataset.reading import branches_of
from fastmr.dataset.workers import Workers, checked


def read(input: Any, **options: Any) -> Dataset:
    """The dataset of an input's records. `input` and `options` are those of `Job.run`. Nothing is read yet.

    >>> fastmr.read("books/*.txt").flat_map(str.split).count()
    """
    checked(options)
    return Dataset(branches_of(input), options, None)


class Session:
    """Keeps its workers, and what its datasets cache, until `close` or the end of a `with`.

    `options` are those of `Job.run`, and apply to all of its datasets.
    """

    def __init__(self, **options: Any) -> None:
        self._workers = Workers(options)

    def read(self, input: Any, **options: Any) -> Dataset:
        """As `fastmr.read`, on this session's workers."""
        options = self._workers.given | options
        checked(options)
        return Dataset(branches_of(input), options, self._workers)

    def close(self) -> None:
        self._workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()
