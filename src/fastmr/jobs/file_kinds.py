"""Tells by their names what kind of files a ready job was given, and picks the format that reads them."""

import os
from collections.abc import Iterator
from itertools import islice
from typing import Any

import fastmr
from fastmr.formats.signatures import archive_of, codec_of

KINDS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "parquet": "parquet"}
KINDS |= {"html": "html", "htm": "html"}
MEMBERS = 10
"""Of an archive, that stand for the rest."""


def kind_of(paths: Any) -> str:
    """One of the values of `KINDS`, or "text". All the files must be of one kind."""
    examples = {_kind(path): path for path in _names(fastmr.Text(paths))}
    if len(examples) > 1:
        raise fastmr.InputError(
            f"{' and '.join(examples.values())} are different kinds of file. Name one kind, as with '*.csv'."
        )
    return next(iter(examples), "text")


def _names(files: fastmr.Text) -> Iterator[str]:
    looked = False
    for file in files._list():
        if not archive_of(file.path):
            yield file.path
        elif not looked:
            looked = True
            yield from (member.path for member in islice(files._parts(fastmr.Split(file.path)), MEMBERS))


def _kind(path: str) -> str:
    name = os.path.splitext(path)[0] if codec_of(path) else path
    return KINDS.get(os.path.splitext(name)[1][1:].lower(), "text")


def table(paths: Any, **csv_settings: Any) -> fastmr.Input:
    """Rows as dicts: Parquet or JSON Lines if the files are named so, and otherwise CSV. Partition folders count."""
    if isinstance(paths, fastmr.Input):
        return paths
    kind = kind_of(paths)
    one_file = isinstance(paths, str | os.PathLike) and os.path.isfile(paths)
    partitions = not one_file and any("=" in os.path.dirname(name) for name in _names(fastmr.Text(paths)))
    if kind not in ("parquet", "jsonl"):
        return fastmr.Csv(paths, partitions=partitions, **csv_settings)
    return (
        fastmr.Parquet(paths, partitions=not one_file)
        if kind == "parquet"
        else fastmr.JsonLines(paths, partitions=partitions)
    )


def holds_pairs(input: Any) -> bool:
    """Whether this is `Pairs`, or the `Result` of a round or a job that wrote them."""
    if isinstance(input, fastmr.Result):
        return all("pairs" in name.split(".") for name in input.report["files"])  # `files` would fetch a round's parts.
    return isinstance(input, fastmr.Pairs)
