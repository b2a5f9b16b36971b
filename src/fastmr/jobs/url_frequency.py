"""URL access frequency: the number of requests for each URL in a web server's access logs."""

import re
from collections.abc import Iterator
from typing import Any

import fastmr

EXAMPLE = '192.0.2.1 - - [10/Oct/2025:13:55:36 +0000] "GET /index.html HTTP/1.1" 200 2326'
SKIP = "To leave out up to N such lines, use skip_bad_records=N (--skip-bad-records N)."
ENTRY = re.compile(r'(?>.*?\] ")(?P<request>(?:[^"\\]++|\\.|")*?)" (?:\d{3}|-) [\d-]')
REQUEST = re.compile(
    r"[\w.-]++ ++(?:(?P<url>.*?[^ ]) ++[A-Za-z]+/[\d.]+(?: |\\[rn]|\\x0[AD])*+|(?P<bare>(?:/|\*|\w+://).*))"
)
ENTRY_START = re.compile(r'\[\d\d/\w{3}/\d{4}:[^\]]{8,20}\] "')


def requested_url(offset: int, line: str) -> Iterator[tuple[str, int]]:
    if "\r" in line.rstrip():
        raise fastmr.InputError("This log ends its lines with CR alone. Save it with LF or CRLF.")
    if entry := _only_entry(line):
        if request := REQUEST.fullmatch(entry["request"]):
            yield request["url"] or request["bare"].rstrip(), 1
        else:  # Servers also log timeouts and stray bytes, as "-" or "\x16\x03".
            fastmr.counter("urls.without_url").add()
    elif line.startswith("#"):
        fastmr.counter("urls.comments").add()
    elif line.strip():
        raise fastmr.InputError(
            f"{line[:100]!r} is not in the common or combined log format, which looks like: {EXAMPLE}. {SKIP}"
        )


def _only_entry(line: str) -> re.Match[str] | None:
    if line.count('] "') < 2 or not (first := ENTRY_START.search(line)):
        return ENTRY.match(line)
    if (second := ENTRY_START.search(line, first.end())) and ENTRY.match(line, second.start()):
        raise fastmr.InputError(f"{line[:100]!r} runs into another log entry, with no line end between them. {SKIP}")
    return ENTRY.match(line, first.start())


def urls(logs: Any, output: Any, **options: Any) -> fastmr.Result:
    """Write (URL, requests) for logs in the common or combined format. The URL is as logged, with its query."""
    if not isinstance(logs, fastmr.Input):
        logs = fastmr.Text(logs, errors="backslashreplace")
    return fastmr.Job(requested_url, sum, name="urls").run(logs, output, **options)
