"""Inverted index: each word, with the files that hold it."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import fastmr

WORD = re.compile(r"\w+")


def postings(offset: int, line: str) -> list[tuple[str, str | None]]:
    path = fastmr.context().path
    return [(word, path) for word in WORD.findall(line.lower())]


def each_once(word: str, paths: Iterable[str]) -> list[tuple[str, str]]:
    return [(word, path) for path in dict.fromkeys(paths)]


def posting_list(word: str, paths: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    yield word, sorted(set(paths))


def index(input: Any, output: Any, **options: Any) -> fastmr.Result:
    """Write (word, sorted list of files). A word is a run of letters, digits and underscores, in lower case."""
    return fastmr.Job(postings, posting_list, combiner=each_once, name="index").run(input, output, **options)
