"""Term vector per host: the most frequent words on each web host's pages.

The key is (host, word), so counts combine on the map side and no reducer holds a host's vocabulary. The partitioner
looks at the host alone, so all of a host's words reach one reducer, one after another.
"""

import heapq
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import urlsplit

import fastmr
from fastmr.jobs.web_pages import Page, pages

WORD = re.compile(r"\w+")


def host_words(key: Any, record: Any) -> list[tuple[tuple[str, str], int]]:
    page = Page(key, record)
    words = WORD.findall(" ".join(page.text).lower())
    if not page.url and not words:
        return []
    try:
        host = urlsplit(page.url).hostname
    except ValueError:
        host = None
    if not host:
        raise fastmr.InputError(f"{page.url[:100]!r} is not a URL with a host name, such as https://example.org/page.")
    return [((host, word), 1) for word in words]


def by_host(key: tuple[str, str], reducers: int) -> int:
    return fastmr.hash_key(key[0]) % reducers


class TopWords:
    """A reducer that keeps the best words of the current host, and writes them when the next host begins."""

    def __init__(self, top: int) -> None:
        self.top = top
        self.host = ""
        self.best: list[tuple[int, str]] = []

    def __call__(self, key: tuple[str, str], counts: Iterable[int]) -> Iterator[tuple[str, dict[str, int]]]:
        host, word = key
        if host != self.host:
            yield from self.teardown()
            self.host, self.best = host, []
        self.best.append((-sum(counts), word))
        if len(self.best) > 10 * self.top:
            self.best = heapq.nsmallest(self.top, self.best)

    def teardown(self) -> Iterator[tuple[str, dict[str, int]]]:
        if self.best:
            yield self.host, {word: -count for count, word in heapq.nsmallest(self.top, self.best)}


def terms(input: Any, output: Any, *, top: int = 20, **options: Any) -> fastmr.Result:
    """Write (host, {word: count}) with each host's `top` words, the most frequent first.

    The input is web archives, a table with the columns `url` and `text` or `html`, or lines of `URL<TAB>content`.
    """
    if top < 1:
        raise fastmr.UsageError(f"top must be 1 or more, not {top}.")
    job = fastmr.Job(host_words, TopWords(top), combiner=sum, partitioner=by_host, name="terms")
    return job.run(pages(input), output, **options)
