"""Shuffle: the lines or rows of a corpus in a uniform random order, in the format that they came in.

`Dataset.shuffle` sorts by a hash of the seed and each record's place, and gives each reducer an equal range of hashes.
"""

import logging
from typing import Any

import fastmr
from fastmr.jobs.documents import Documents


def shuffle(
    input: Any, output: Any, *, seed: int = 0, output_format: str | None = None, **options: Any
) -> fastmr.Result:
    """Write the records of JSON Lines, Parquet, CSV or text files in an order that the seed and the input decide.

    With `part_size`, the parts are about equal, and about that large at most. `output_format` can choose only
    another compression, as in "jsonl.zst".
    """
    documents = Documents(input, output_format=output_format)
    result = fastmr.read(documents.input, **options).shuffle(seed).write(output, documents.output)
    if documents.kind in ("jsonl", "text") and result.counters.get("output.records") == 1:
        logging.getLogger("fastmr").warning(
            "The input has one line, so nothing has moved. Put each record on a line of its own, ended by LF or CRLF."
        )
    return result
