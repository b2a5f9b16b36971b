"""Reverse web-link graph: each page, with the pages that link to it."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any
from urllib.parse import urldefrag, urljoin, urlsplit

import fastmr
from fastmr.jobs.edge_lists import EdgeList, Vertex, graph_inputs
from fastmr.jobs.file_kinds import kind_of
from fastmr.jobs.web_pages import Page, pages


def links_of_page(key: Any, record: Any) -> Iterator[tuple[str, str]]:
    page = Page(key, record)
    for link in page.links:
        try:
            target = urldefrag(urljoin(urljoin(page.url, page.base), link)).url
        except ValueError:
            fastmr.counter("backlinks.malformed").add()
        else:
            if target != page.url and urlsplit(target).scheme in ("http", "https", ""):
                yield target, page.url


def sources_of(target: Vertex, sources: Iterable[Vertex]) -> Iterator[tuple[Vertex, list[Vertex]]]:
    yield target, [source for source, _ in groupby(sources)]


def backlinks(input: Any, output: Any, **options: Any) -> fastmr.Result:
    """Write (target, sorted list of sources).

    The input is an edge list of `source target`, or pages: web archives, HTML files, or JSON Lines or Parquet with
    `url` and `html`.
    """
    listed = isinstance(input, EdgeList) if isinstance(input, fastmr.Input) else kind_of(input) in ("text", "csv")
    if listed:
        links = graph_inputs(input, edge=lambda source, target: [(target, source)])
    else:
        links = [fastmr.Mapped(pages(input), links_of_page)]
    return fastmr.Job(None, sources_of, sort_values=True, name="backlinks").run(links, output, **options)
