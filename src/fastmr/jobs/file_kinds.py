"""Tells by their names what kind of files a ready job was given, and picks the format that reads them."""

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
    """Rows as dicts: Parquet or JSON Lines if the files are named so, and otherwise CSV."""
    if isinstance(paths, fastmr.Input):
        return paths
    kind = kind_of(paths)
    if kind == "parquet":
        return fastmr.Parquet(paths)
    return fastmr.JsonLines(paths) if kind == "jsonl" else fastmr.Csv(paths, **csv_settings)
