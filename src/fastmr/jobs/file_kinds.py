"""Tells by their names what kind of files a ready job was given, and picks the format that reads them."""

import os
import re
from typing import Any

import fastmr

SUFFIX = re.compile(r"\.(\w+?)(?:\.(?:gz|bz2|xz|zst|lz4))?$")
KINDS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "parquet": "parquet"}
KINDS |= {"html": "html", "htm": "html"}


def kind_of(paths: Any) -> str:
    """One of the values of `KINDS`, or "text". All the files must be of one kind."""
    examples = {}
    for split in fastmr.Text(paths).splits(1 << 62):
        suffix = SUFFIX.search(split.path.lower())
        examples[KINDS.get(suffix[1], "text") if suffix else "text"] = split.path
    if len(examples) > 1:
        raise fastmr.InputError(
            f"{' and '.join(examples.values())} are different kinds of file. Name one kind, as with '*.csv'."
        )
    return next(iter(examples), "text")


def table(paths: Any, **csv_settings: Any) -> fastmr.Input:
    """Rows as dicts: Parquet or JSON Lines if the files are named so, and otherwise CSV. Partition folders count."""
    if isinstance(paths, fastmr.Input):
        return paths
    kind = kind_of(paths)
    partitions = not (isinstance(paths, str | os.PathLike) and os.path.isfile(paths))
    if kind not in ("parquet", "jsonl"):
        return fastmr.Csv(paths, partitions=partitions, **csv_settings)
    return (fastmr.Parquet if kind == "parquet" else fastmr.JsonLines)(paths, partitions=partitions)
