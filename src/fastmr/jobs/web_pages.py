"""Reads crawled web pages, for the jobs on links and terms."""

import re
from html.parser import HTMLParser
from typing import Any

import fastmr
from fastmr.jobs.file_kinds import holds_archives, kind_of, table

CONTENT_COLUMNS = ("html", "text", "content", "body")
HTML_TYPES = ("text/html", "application/xhtml+xml")
ANOTHER_PAGE = re.compile(r"\rhttps?://[^\s]+\t")


def pages(paths: Any) -> fastmr.Input:
    """Web archives; HTML files; a table with a row for each page; or lines of `URL<TAB>content`."""
    if isinstance(paths, fastmr.Input):
        return paths
    kind = kind_of(paths)
    if kind == "warc":
        return fastmr.Warc(paths)
    if kind == "html":
        return fastmr.WholeFiles(paths, members=holds_archives(paths))
    return fastmr.Text(paths) if kind == "text" else table(paths)


class Page(HTMLParser):
    """One record of `pages`, as its `url`, the `text` that a reader sees, and the `links` as they are written."""

    def __init__(self, key: Any, record: Any) -> None:
        super().__init__()
        self.url, content, is_html = _url_and_content(key, record)
        self.base = ""
        self.links: list[str] = []
        self.text: list[str] = [] if is_html else [content]
        self._hidden = False
        if is_html:
            self.feed(content.replace("<![", "<!-["))  # Browsers take these for comments; the parser may raise.
            self.close()

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._hidden = tag in ("script", "style")
        if href := (dict(attrs).get("href") or "").strip():
            if tag in ("a", "area"):
                self.links.append(href)
            elif tag == "base":
                self.base = self.base or href

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.text.append(data)


def _url_and_content(key: Any, record: Any) -> tuple[str, str, bool]:
    if isinstance(record, bytes):
        return str(key), record.decode(errors="replace"), True
    if isinstance(record, str):
        if ANOTHER_PAGE.search(record):
            raise fastmr.InputError("These pages end their lines with CR alone. Save them with LF or CRLF.")
        url, content = [*record.split(maxsplit=1), "", ""][:2]
        return url, content, True
    if isinstance(record, dict) and "http_headers" in record and isinstance(record.get("content"), bytes):
        return _archived(record)
    row = {name.strip().lower(): value for name, value in record.items()} if isinstance(record, dict) else {}
    column = next((name for name in CONTENT_COLUMNS if name in row), None)
    if column is None or not isinstance(row.get("url"), str) or not isinstance(row[column], str | None):
        raise fastmr.InputError(
            f"A page needs text in a column named url and in one of {', '.join(CONTENT_COLUMNS)}, "
            f"but this row is {repr(record)[:100]}."
        )
    return row["url"].strip(), row[column] or "", column != "text"


def _archived(record: dict[str, Any]) -> tuple[str, str, bool]:
    """An image, a redirect, an error page or a DNS answer stands as an empty page."""
    url, is_html = record["url"] or "", record["mime"] in HTML_TYPES
    fetched = url.lower().startswith(("http://", "https://")) and 200 <= (record["status"] or 200) < 300
    if not (fetched and (is_html or record["mime"] == "text/plain")):
        fastmr.counter("pages.other_records").add()
        return "", "", False
    if record["problem"]:
        fastmr.counter("pages.undecoded").add()
    return url, record["text"], is_html
