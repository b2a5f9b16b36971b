"""Distinct lines: one copy of each, in byte order, as `LC_ALL=C sort -u` gives them."""

from collections.abc import Iterable, Iterator
from typing import Any

import fastmr


def once(line: bytes, copies: Iterable[None]) -> Iterator[tuple[bytes, None]]:
    yield line, None


def distinct(input: Any, output: Any, **options: Any) -> fastmr.Result:
    """Write each line once. Lines may hold any bytes, and the parts, concatenated, are sorted."""
    if not isinstance(input, fastmr.Input):
        input = fastmr.Text(input, binary=True)
        options.setdefault("output_format", fastmr.RawOutput())
    job = fastmr.Job(fastmr.Lines(), once, combiner=once, total_order=True, name="distinct")
    return job.run(input, output, **options)
