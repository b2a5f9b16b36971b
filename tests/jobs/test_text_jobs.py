import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest

import fastmr
from fastmr import jobs

ENTRY = '192.0.2.1 - - [10/Oct/2025:13:55:36 +0000] "{}" 200 12'


def crawl(pages, column="html"):
    return "".join(json.dumps({"url": url, column: content}) + "\n" for url, content in pages)


def test_index(answer, write):
    one, two = str(write("docs/1.txt", "Tide, tide!\nÉté\n" * 50)), str(write("docs/2.txt", "low TIDE"))
    assert answer(jobs.index, [two, one], split_size=100) == {"tide": [one, two], "été": [one], "low": [two]}


def test_distinct_keeps_any_bytes_and_sorts(write, tmp_path):
    chance = random.Random(1)
    lines = [bytes(chance.choices(b"ab\t\\\r\xff", k=chance.randrange(4))) for _ in range(2000)]
    result = jobs.distinct(write("lines", b"\n".join(lines) + b"\n"), tmp_path / "out", reducers=3, split_size=999)
    assert b"".join(Path(part).read_bytes() for part in result.files) == b"\n".join(sorted(set(lines))) + b"\n"


def test_urls_of_common_and_combined_logs(answer, write):
    lines = [
        ENTRY.format("GET /a HTTP/1.1"),
        ENTRY.format("POST /a HTTP/2.0") + ' "https://x.example/b" "Agent [en] \\"GET /no HTTP/1.1\\" 200 1"',
        "www.example:443 " + ENTRY.format("GET /a").replace("192.0.2.1", "2001:db8::1").replace(" 12", " -"),
        "",
        ENTRY.format("GET /a?q=1 HTTP/1.1"),
        ENTRY.format('GET /with space"and quote HTTP/1.0'),
        ENTRY.format('GET /\\" 200 1 HTTP/1.1'),
        ENTRY.format("-"),
        ENTRY.format("\\x16\\x03\\x01"),
    ]
    log = write("access.log", "\r\n".join(lines).encode() + b"\n" + ENTRY.encode().replace(b"{}", b"GET /caf\xe9"))
    counts = {"/a": 3, "/a?q=1": 1, '/with space"and quote': 1, '/\\" 200 1': 1, "/caf\\xe9": 1}
    assert answer(jobs.urls, log) == counts


@pytest.mark.parametrize("line", ["[error] client denied", ENTRY[:-8], '] "' * 100_000], ids=["other", "cut", "long"])
def test_a_line_that_is_no_log_entry_is_refused_or_skipped(answer, write, line):
    log = write("access.log", f"{ENTRY.format('GET /a')}\n{line}\n")
    with pytest.raises(fastmr.Error, match="not in the common or combined log format"):
        answer(jobs.urls, log)
    assert answer(jobs.urls, log, skip_bad_records=1) == {"/a": 1}


def test_odd_requests_are_counted_by_url_or_under_a_counter(tmp_path, write):
    with_url = ["get /a HTTP/1.1", "SSTP_DUPLEX_POST /a HTTP/1.1", "GET  /a  HTTP/1.1 ", "OPTIONS /a RTSP/1.0"]
    with_url += ["GET /a HTTP/1.0\\n", "GET /a "]
    without = ["GET  HTTP/1.1", "GET HTTP/1.1", "EHLO mail.example", "", "t3 12.1.2\\n"]
    lines = [*map(ENTRY.format, with_url + without), "# rotated", '[site] "proxy" ' + ENTRY.format("GET /a HTTP/1.1")]
    result = jobs.urls(write("access.log", "\n".join(lines)), tmp_path / "hits", inline=True)
    assert Path(result.files[0]).read_text() == "/a\t7\n"
    assert (result.counters["urls.without_url"], result.counters["urls.comments"]) == (5, 1)


@pytest.mark.parametrize("first", [ENTRY.format("GET /a HTTP/1.1"), ENTRY.partition("{}")[0] + "GET /cu"])
def test_two_entries_on_one_line_are_not_taken_for_one(answer, write, first):
    with pytest.raises(fastmr.Error, match="runs into another log entry"):
        answer(jobs.urls, write("access.log", first + ENTRY.format("GET /b HTTP/1.1")))


def test_pages_with_old_mac_line_ends_are_not_taken_for_one(answer, write):
    with pytest.raises(fastmr.Error, match="CR alone"):
        answer(jobs.terms, write("pages.txt", "http://a.example/\tone\rhttp://b.example/\ttwo\r"))


def test_a_log_with_old_mac_line_ends_is_not_taken_for_one_entry(answer, write):
    with pytest.raises(fastmr.Error, match="CR alone"):
        answer(jobs.urls, write("access.log", (ENTRY.format("GET /a") + "\r") * 2))


def test_backlinks_resolves_the_links_of_a_crawl(answer, write):
    pages = [
        ("http://a.example/x/", '<A HREF=y#top>1</A><a href="y">2</a><a href="#top"></a><a href="mailto:z"><a href>'),
        ("http://b.example/", "<base href='//a.example/x/'><a href=' y '><a href='/?p=1&amp;q=2'><a href='http://['>"),
        ("http://c.example/", "<!-- <a href='no'> --><script>'<a href=no>'</script><![bogus]>"),
        ("http://d.example/", None),
    ]
    assert answer(jobs.backlinks, write("crawl.jsonl", crawl(pages))) == {
        "http://a.example/x/y": ["http://a.example/x/", "http://b.example/"],
        "http://a.example/?p=1&q=2": ["http://b.example/"],
    }


def test_backlinks_of_saved_pages(answer, write, tmp_path):
    home, inner = write("site/index.html", "<a href='a/b.html'>"), write("site/a/b.html", "<a href='../index.html'>")
    assert answer(jobs.backlinks, tmp_path / "site") == {str(home): [str(inner)], str(inner): [str(home)]}
    write("site/logo.png", b"\x89PNG")
    with pytest.raises(fastmr.InputError, match="different kinds of file"):
        answer(jobs.backlinks, tmp_path / "site")


@pytest.mark.parametrize("form", ["jsonl", "txt"])
def test_terms_match_a_count_for_each_host(answer, write, form):
    chance = random.Random(2)
    pages = [
        (f"https://H{n % 7}.example:8080/{n}", " ".join(f"W{chance.randrange(60)}." for _ in range(30)))
        for n in range(200)
    ]
    counts = {f"h{n}.example": Counter() for n in range(7)}
    for url, text in pages:
        counts[url[8:18].lower()].update(re.findall(r"w\d+", text.lower()))
    text = crawl(pages, "text") if form == "jsonl" else "".join(f"{url}\t<b>{text}</b>\n\n" for url, text in pages)
    found = answer(jobs.terms, write(f"pages.{form}", text), top=3, reducers=3, split_size=5000)
    best = {host: sorted(words.items(), key=lambda pair: (-pair[1], pair[0]))[:3] for host, words in counts.items()}
    assert {host: list(words.items()) for host, words in found.items()} == best


@pytest.mark.parametrize(
    ("row", "message"), [('{"url": "/local", "text": "a"}', "not a URL with a host"), ('{"link": "x"}', "named url")]
)
def test_a_page_without_a_host_is_refused(answer, write, row, message):
    with pytest.raises(fastmr.Error, match=message):
        answer(jobs.terms, write("pages.jsonl", row))
