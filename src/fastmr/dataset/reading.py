"""From what `read` is given to the branches of a dataset."""

import os
import re
from itertools import takewhile
from typing import Any

from fastmr.dataset.graph import Branch, Read
from fastmr.dataset.steps import Layout, following
from fastmr.errors import UsageError
from fastmr.formats.files import FileInput
from fastmr.formats.resolve import as_inputs
from fastmr.formats.stores import is_url
from fastmr.job import Mapped

# By name, as importing a format may import pyarrow.
_KEYED = {"Pairs", "Records", "WholeFiles"}
_NUMBERED = {"Text", "Csv", "JsonLines", "Parquet", "Warc", "Items"}


def branches_of(input: Any) -> tuple[Branch, ...]:
    if any(isinstance(each, Mapped) for each in (input if isinstance(input, list | tuple) else [input])):
        raise UsageError("read takes no Mapped. Read each input, give it its steps, and put them together with union.")
    first, *others = (Read(each, _layout(each)) for each in as_inputs(input))
    return Branch(first), *(Branch(read, (following(number),)) for number, read in enumerate(others, 1))


def _layout(input: Any) -> Layout:
    kinds = [kind for kind in type(input).__mro__ if kind.__module__.startswith("fastmr.")]
    reader = next(kind for kind in type(input).__mro__ if "read" in vars(kind))
    return Layout(
        keyed=any(kind.__name__ in _KEYED for kind in kinds),
        numbered=reader in kinds and any(kind.__name__ in _NUMBERED for kind in kinds),
        root=_root(input) if isinstance(input, FileInput) else "",
    )


def _root(input: FileInput) -> str:
    """The folder that holds all the files, so that moving it changes no item's place."""
    starts = []
    for pattern in input._patterns:
        if input._filesystem is None and not is_url(pattern):
            pattern = os.path.abspath(os.path.expanduser(pattern))
            pattern += "/" * os.path.isdir(pattern)
        starts.append(re.split(r"[*?\[]", pattern)[0].split("/")[:-1])
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*starts, strict=False))
    return "".join(f"{names[0]}/" for names in shared)
