import gzip
import random
import sys
from base64 import b32encode
from hashlib import sha1
from itertools import accumulate

import pytest

import fastmr
from fastmr import jobs
from fastmr.formats.streams import zstd_module

HTML = "Content-Type: text/html"


def record(block, url="https://a.example/", kind="response", media="application/http; msgtype=response"):
    fields = {"WARC-Type": kind, "WARC-Target-URI": url, "WARC-Date": "2024-03-01T12:00:00Z"}
    fields |= {
        "WARC-Record-ID": "<urn:uuid:1>",
        "WARC-Block-Digest": f"sha1:{b32encode(sha1(block).digest()).decode()}",
    }
    fields |= {"Content-Type": media, "Content-Length": len(block)}
    header = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"WARC/1.0\r\n{header}\r\n".encode() + block + b"\r\n\r\n"


def response(body, *headers, status=200, **settings):
    return record("\r\n".join([f"HTTP/1.1 {status} OK", *headers, "", ""]).encode() + body, **settings)


def members(records):
    return b"".join(gzip.compress(each, 1) for each in records)


def read(path, split_size=1 << 30, **settings):
    archive = fastmr.Warc(path, **settings)
    return [pair for split in archive.splits(split_size) for pair in archive.read(split)]


def test_a_record_has_its_fields(write):
    page = response("<p>é".encode("cp1252"), f'{HTML}; charset="Windows-1252"', url="<https://a.example/é>")
    extract = record("plain é".encode(), kind="conversion", media="text/plain")
    info = record(b"software: none\r\n", kind="warcinfo", media="application/warc-fields")
    path = write("a.warc", info + page + b"\r\n" + extract + response(b"\x89PNG", "Content-Type: image/png") + b"\r\n")
    (offset, first), (next_offset, second), (_, third) = read(path)
    assert (offset, next_offset) == (len(info), len(info + page) + 2)
    assert first.pop("headers")["WARC-Type"] == "response"
    assert first == {
        "type": "response",
        "id": "<urn:uuid:1>",
        "url": "https://a.example/é",
        "date": "2024-03-01T12:00:00Z",
        "status": 200,
        "mime": "text/html",
        "content": b"<p>\xe9",
        "text": "<p>é",
        "problem": None,
        "http_headers": {"Content-Type": 'text/html; charset="Windows-1252"'},
    }
    assert (second["text"], second["status"], second["http_headers"]) == ("plain é", None, None)
    assert (third["content"], third["text"]) == (b"\x89PNG", None)
    assert [each["text"] for _, each in read(path, types="warcinfo")] == ["software: none\r\n"]
    assert len(read(path, types=None)) == 4


@pytest.mark.parametrize(
    ("stored", "text", "has_problem"),
    [
        (response(b"2\r\nhi\r\n0\r\n\r\n", HTML, "Transfer-Encoding: chunked"), "hi", False),
        (response(gzip.compress(b"hi" * 999, mtime=0), HTML, "Content-Encoding: gzip"), "hi" * 999, False),
        (response(b"<p>hi", HTML, "Content-Encoding: gzip"), "<p>hi", True),
        (response(b"<p>hi", HTML, "Transfer-Encoding: chunked"), "<p>hi", True),
        (response(b"hi\xff", f"{HTML}; charset=none"), "hi\ufffd", False),
        (record(b"HTTP/1.0 200 OK\ncontent-type: text/html\n\nhi\r\n\r\nho"), "hi\r\n\r\nho", False),
        (record(b""), None, False),
    ],
    ids=["chunked", "gzip", "not-gzip", "not-chunked", "unknown-charset", "bare-lf", "empty"],
)
def test_what_servers_send(write, stored, text, has_problem):
    ((_, found),) = read(write("a.warc", stored))
    assert (found["text"], bool(found["problem"])) == (text, has_problem)


@pytest.mark.parametrize(
    ("text", "encoding", "header"),
    [
        ('<meta charset="gbk">中文', "gbk", HTML),
        ('<META http-equiv=Content-Type\ncontent="text/html; charset=GB2312">镕', "gbk", f"{HTML}; charset=none"),
        ("<?xml version='1.0' encoding='Shift_JIS'?>①", "cp932", "Content-Type: application/rss+xml"),
        ("“café”", "cp1252", f"{HTML}; charset=ISO-8859-1"),
        ('<meta charset="gbk">中文', "utf-8", f"{HTML}; charset=utf-8"),
        ('<meta charset="gbk">中文', "utf-8", "Content-Type: text/plain"),
        ('<meta charset="utf-16">中文', "utf-8", HTML),
        ("中文", "utf-8-sig", f"{HTML}; charset=latin1"),
        ("中文", "utf-16", HTML),
    ],
    ids=range(9),
)
def test_text_is_decoded_as_a_browser_would(write, text, encoding, header):
    assert read(write("a.warc", response(text.encode(encoding), header)))[0][1]["text"] == text


@pytest.fixture(scope="module")
def crawl():
    """Some payloads are archives themselves, and some are larger than several splits."""
    chance, inner = random.Random(5), [response(b"not a record", HTML)] * 9
    kinds = [b"".join(inner), members(inner), b"", b"short", chance.randbytes(30_000)]
    bodies = [body + b"%d" % n for n, body in enumerate(chance.choices(kinds, [9, 9, 9, 9, 1], k=150))]
    records = [response(body) for body in bodies]
    return records, list(zip(accumulate(map(len, records), initial=0), bodies, strict=False))


PACKINGS = {
    "a.warc": b"".join,
    "a.warc.gz": members,
    "one-member.warc.gz": lambda records: gzip.compress(b"".join(records)),
    "a.warc.zst": lambda records: b"".join(map(zstd_module().compress, records)),
    "misnamed.warc": members,
}


@pytest.mark.parametrize("name", PACKINGS)
def test_one_file_is_shared_with_exact_offsets_in_any_order(write, crawl, name):
    records, expected = crawl
    archive = fastmr.Warc(write(name, PACKINGS[name](records)))
    splits = list(archive.splits(8000))
    assert len(splits) > 8
    found = [(offset, each["content"]) for split in reversed(splits) for offset, each in archive.read(split)]
    assert sorted(found) == expected


def test_tasks_share_a_file_through_a_retry_and_a_sample(write, crawl):
    def contents(offset, page):
        if fastmr.context().phase == "map" and fastmr.context().task % 5 == 1 and not fastmr.context().attempt:
            raise ConnectionError("once")
        yield offset, page["content"]

    records, expected = crawl
    archive = fastmr.Warc(write("a.warc.gz", members(records)))
    found = fastmr.Job(contents, total_order=True).collect(archive, workers=2, split_size="20KB", reducers=2)
    assert list(found) == expected


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_that_ends_inside_a_record_is_refused(write, pack):
    first, last = response(b"one", HTML), record(b"GET / HTTP/1.1\r\n\r\n", kind="request")
    for tail in first, last:
        for size in [*range(1, len(tail), 11), *range(len(tail) - 5, len(tail))]:
            with pytest.raises(fastmr.InputError, match=rf"cut short.*offset {len(first)}:"):
                read(write("a.warc", pack(first + tail[:size])), split_size=200)


def test_a_damaged_byte_never_changes_a_payload_in_silence(write):
    records = [response(b"page %d" % n, HTML) for n in range(3)]
    chance = random.Random(1)
    for name, content in ("a.warc", b"".join(records)), ("a.warc.gz", members(records)):
        for place in chance.sample(range(len(content)), 120):
            damaged = content[:place] + bytes([content[place] ^ 1 << chance.randrange(8)]) + content[place + 1 :]
            try:
                found = [each["content"] for _, each in read(write(name, damaged), split_size=300)]
            except fastmr.InputError as error:
                assert name in str(error)
            else:
                assert len(found) == 3 and all(each.endswith(b"page %d" % n) for n, each in enumerate(found)), place


def test_a_wrong_digest_and_a_payload_that_expands_too_far_are_bad_records(write):
    bomb = response(gzip.compress(bytes(50_000)), "Content-Encoding: gzip")
    path = write("a.warc", response(b"one").replace(b"one", b"two") + bomb + response(b"three"))
    with pytest.raises(fastmr.InputError, match=r"offset 0.*Digest"):
        read(path)
    assert len(read(path, verify=False)) == 3
    kept = fastmr.Job().collect(fastmr.Warc(path, max_record_size="10KB"), inline=True, skip_bad_records=2)
    assert [each["content"] for _, each in kept] == [b"three"]
    with pytest.raises(fastmr.InputError, match="raise max_record_size"):
        read(path, max_record_size=100)


def test_other_files_a_wrong_type_and_a_missing_library_are_named(write, monkeypatch):
    for content in b"<html>", b"\n" * (3 << 20), b"WARC/1.0\n" + b"x" * (3 << 20):
        with pytest.raises(fastmr.InputError, match="not a web archive"):
            read(write("a.warc", content))
    with pytest.raises(fastmr.UsageError, match="types takes"):
        fastmr.Warc("a.warc", types="html")
    monkeypatch.setitem(sys.modules, "fastwarc", None)
    with pytest.raises(fastmr.UsageError, match=r"fastmr\[warc\]"):
        fastmr.Warc("a.warc")


def test_backlinks_and_terms_take_the_pages_of_a_crawl(write, answer):
    crawl = [
        record(b"20240301\na.example. 60 IN A 192.0.2.1", url="dns:a.example", media="text/dns"),
        response(b'<a href="/tides">tides</a> tides', HTML),
        response(b'<a href="/moved">moved</a>', HTML, status=301, url="https://a.example/old"),
        response(b'<a href="/image">', "Content-Type: image/png", url="https://a.example/logo"),
        response(b'<a href="https://a.example/tides">boats</a>', HTML, url="https://b.example/"),
    ]
    path = write("crawl.warc.gz", members(crawl))
    assert answer(jobs.backlinks, path) == {"https://a.example/tides": ["https://a.example/", "https://b.example/"]}
    assert answer(jobs.terms, path) == {"a.example": {"tides": 2}, "b.example": {"boats": 1}}
    extracts = write("crawl.warc.wet.gz", members([record(b"<ebb> ebb", kind="conversion", media="text/plain")]))
    assert answer(jobs.terms, extracts) == {"a.example": {"ebb": 2}}
