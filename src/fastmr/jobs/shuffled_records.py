"""Shuffle: the lines or rows of a corpus in a uniform random order, in the format that they came in.

`Dataset.shuffle` sorts by a hash of the seed and each record's place, and gives each reducer an equal range of hashes.
"""

from typing import Any

import fastmr
from fastmr.jobs.documents import Documents


def shuffle(input: Any, output: Any, *, seed: int = 0, **options: Any) -> fastmr.Result:
    """Write the records of JSON Lines, Parquet, CSV or text files in an order that the seed and the input decide.

    With `part_size`, the parts are about equal, and about that large at most.
    """
    if "output_format" in options:
        raise fastmr.UsageError("shuffle writes the format of its input. For another, use Dataset.shuffle and write.")
    documents = Documents(input)
    return fastmr.read(documents.input, **options).shuffle(seed).write(output, documents.output)
