"""Where a sample reads: short windows, spread evenly so that sorted input is covered, and at random within that."""

from collections.abc import Iterator
from itertools import count
from random import Random
from typing import NamedTuple


class Windows(NamedTuple):
    """Content is cut into cells of `size` bytes, and one of each `out_of` in a row is read."""

    size: int
    out_of: int
    random: Random

    def after(self, start: int, unit: int) -> Iterator[tuple[int, int]]:
        """The start and end of each, without end. They are whole multiples of `unit` from `start`."""
        size = max(self.size // unit, 1) * unit
        for first in count(start, size * self.out_of):
            low = first + size * self.random.randrange(self.out_of)
            yield low, low + size
