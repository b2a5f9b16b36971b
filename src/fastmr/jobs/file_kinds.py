"""Tells by their names what kind of files a ready job was given, and picks the format that reads them."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import fastmr

KINDS = {"csv": "csv", "tsv": "csv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "jsonl", "parquet": "parquet"}
KINDS |= {"pq": "parquet", "parq": "parquet", "html": "html", "htm": "html", "warc": "warc", "wet": "warc"}
SUFFIX = re.compile(r"\.(\w+?)(?:\.(?:gz|gzip|bgz|bgzf|bzip2|bz2|xz|zst|zstd|lz4|snappy|deflate))?$")
ARCHIVES = ("zip", "tar", "tgz", "tbz", "tbz2", "txz", "tzst")
MEMBERS = 10
"""Of an archive, that stand for the rest."""


def kind_of(paths: Any) -> str:
    """One of the values of `KINDS`, or "text". All the files must be of one kind."""
    examples = {KINDS.get(_suffix(path), "text"): path for path in _names(paths)}
    if len(examples) > 1:
        named = next(path for kind, path in examples.items() if kind != "text")
        pattern = "*" + named[named.lower().rindex("." + _suffix(named)) :]
        raise fastmr.InputError(
            f"{' and '.join(examples.values())} are different kinds of file. Name one kind, as with {pattern!r}."
        )
    return next(iter(examples), "text")


def _files(paths: Any) -> list[str]:
    return list(fastmr.WholeFiles(paths).file_sizes())


def _names(paths: Any) -> Iterator[str]:
    files = _files(paths)
    yield from (path for path in files if _suffix(path) not in ARCHIVES)
    if any(_suffix(path) in ARCHIVES for path in files):
        yield from islice(fastmr.WholeFiles(paths, members=True).member_names(), MEMBERS)


def _suffix(path: str) -> str:
    """Without that of a codec."""
    return found[1] if (found := SUFFIX.search(path.lower())) else ""


def table(paths: Any, kind: str | None = None, **csv_settings: Any) -> fastmr.Input:
    """Rows as dicts: Parquet or JSON Lines if `kind` or the names say so, or else CSV. Partition folders count."""
    if isinstance(paths, fastmr.Input):
        return paths
    kind = kind or kind_of(paths)
    one_file = isinstance(paths, str | os.PathLike) and os.path.isfile(paths)
    partitions = not one_file and any("=" in os.path.dirname(name) for name in _files(paths))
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


def holds_archives(paths: Any) -> bool:
    return any(_suffix(path) in ARCHIVES for path in _files(paths))
