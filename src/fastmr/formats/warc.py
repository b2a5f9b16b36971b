"""Web archives (WARC, WET). FastWARC parses each record; this module finds where records start and end.

A payload may hold anything, even another archive, so a record is found only by following the lengths of those before
it. That also catches what the library passes over: a file that ends inside a record.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import ModuleType
from typing import IO, TYPE_CHECKING, Any, NamedTuple

from fastmr.errors import InputError, UsageError
from fastmr.formats import hooks
from fastmr.formats.base import Pair, Rows, Split
from fastmr.formats.files import MAX_RECORD_SIZE, FileInfo, FileInput, Paths
from fastmr.formats.stores import explained
from fastmr.sizes import parse_size

if TYPE_CHECKING:
    from fastmr.formats.windows import Windows

TYPES = ("warcinfo", "response", "resource", "request", "metadata", "revisit", "conversion", "continuation")
_MARK, _GAP = b"WARC/", b"\r\n\r\n"
_USUAL_HEADER, _LONGEST_HEADER = 1 << 10, 1 << 20
_PIECE = 1 << 20
_LENGTH = re.compile(rb"\r\ncontent-length:[ \t]*(\d{1,18})[ \t]*\r\n", re.IGNORECASE)
_TYPE = re.compile(rb"\r\nwarc-type:[ \t]*([!-~]+)", re.IGNORECASE)
_TEXTUAL = re.compile(r"text/.*|.*[/+](?:xml|json)|application/warc-fields")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE | re.ASCII)
_MARKUP = re.compile(r".*(?:html|xml)")
_DECLARED = re.compile(
    r"""(?:<meta\s[^<>]{0,200}?charset|^<\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE | re.ASCII
)
_DECLARED_WITHIN = 4096
_MARKED = {codecs.BOM_UTF8: "utf-8-sig", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_WIDER = {"ascii": "cp1252", "iso8859-1": "cp1252", "iso8859-9": "cp1254", "tis-620": "cp874", "euc_kr": "cp949"}
_WIDER |= {"gb2312": "gb18030", "gbk": "gb18030", "big5": "big5hkscs", "shift_jis": "cp932"}
"""Browsers read the one as the other, and pages rely on it."""


class _Frame(NamedTuple):
    offset: int
    header: bytes
    end: int
    """After the empty line that closes the record."""


class Warc(FileInput):
    """A web archive's records as (byte offset, dict). It needs the extra `fastmr[warc]`.

    The dict has `type`, `id`, `url`, `date`, `status`, `mime`, `content`, `text`, `problem`, `headers` and
    `http_headers`.

    types: the record types to give; None for all.
    verify: whether a record that does not match its `WARC-Block-Digest` is a bad record.
    """

    _unpacks = True
    _starts_anywhere = True

    def __init__(
        self,
        paths: Paths,
        *,
        types: str | Iterable[str] | None = ("response", "conversion"),
        verify: bool = True,
        max_record_size: int | str = MAX_RECORD_SIZE,
        filesystem: Any = None,
    ) -> None:
        super().__init__(paths, filesystem)
        _library()
        self._types = None if types is None else [types] if isinstance(types, str) else list(types)
        if self._types is not None and not (self._types and all(kind in TYPES for kind in self._types)):
            raise UsageError(f"types takes some of {', '.join(TYPES)}, or None for all, not {types!r}.")
        self._verify = verify
        self._max_record_size = parse_size(max_record_size, "max_record_size")

    def read(self, split: Split) -> Iterator[Pair]:
        parse, path = _library().WarcRecord.from_bytes, split.path
        stream, start, end = self._open_rows(split, _rows(path))
        with stream:
            for offset, header, stop in _frames(stream, start, end, path):
                kind = found[1].decode().lower() if (found := _TYPE.search(header)) else None
                if kind is None:
                    raise _damaged(path, offset, "the record has no WARC-Type")
                wanted = self._types is None or kind in self._types
                if wanted and stop - offset > self._max_record_size:
                    raise InputError(
                        f"{path}: the record at offset {offset} is longer than {self._max_record_size:,} bytes. "
                        "If that is right, raise max_record_size."
                    )
                first = offset if wanted else stop - len(_GAP)
                stream.seek(first)
                if len(data := stream.read(stop - first)) < stop - first:
                    raise _damaged(path, offset, "the file ends inside the record")
                if not data.endswith(_GAP):
                    raise _damaged(path, offset, "the record does not end where its Content-Length says")
                if not wanted and kind not in TYPES:
                    hooks.bad(path, offset, header, f"{kind!r} is no type of record. To read it, pass types=None")
                elif wanted:
                    try:
                        fields = self._fields(kind, partial(parse, data))
                    except (OSError, ValueError) as error:
                        hooks.bad(path, offset, header, str(error))
                    else:
                        yield offset, fields

    def _fields(self, kind: str, parsed: Any) -> dict[str, Any]:
        """`parsed()` gives the library's record, anew."""
        record = parsed()
        headers = record.headers.to_dict()
        if self._verify and "WARC-Block-Digest" in record.headers and not record.verify_block_digest():
            raise ValueError("the record does not match its WARC-Block-Digest. If its writer erred, pass verify=False")
        problem = None
        try:
            content = self._content_of(record, "all")
        except OSError as error:  # Servers misstate their encodings, and crawlers cut long responses short.
            content, problem = self._content_of(record := parsed(), "none"), str(error)
        own, http = record.headers, record.http_headers
        content_type = (own if http is None else http).get("Content-Type") or ""
        mime = content_type.partition(";")[0].strip().lower() or own.get("WARC-Identified-Payload-Type")
        url = own.get("WARC-Target-URI")
        return {
            "type": kind,
            "id": own.get("WARC-Record-ID"),
            "url": url[1:-1] if url and url[0] + url[-1] == "<>" else url,  # As wget writes it.
            "date": own.get("WARC-Date"),
            "status": None if http is None else http.status_code,
            "mime": mime,
            "content": content,
            "text": _text(content, content_type, mime) if mime and _TEXTUAL.fullmatch(mime) else None,
            "problem": problem,
            "headers": headers,
            "http_headers": None if http is None else http.to_dict(),
        }

    def _content_of(self, record: Any, decoding: str) -> bytes:
        if record.is_http:
            record.parse_http(decoding, _LONGEST_HEADER, quirks_mode=True, strict_mode=False)
        pieces, size = [], 0
        for piece in iter(partial(record.reader.read, min(_PIECE, 4 * record.content_length + 1)), b""):
            pieces.append(piece)
            if (size := size + len(piece)) > self._max_record_size:
                raise ValueError(f"the content expands to more than max_record_size, {self._max_record_size:,} bytes")
        return b"".join(pieces)

    def _split_file(self, file: FileInfo, split_size: int) -> Iterable[Split]:
        starts = [0]
        if file.size > split_size and self._reachable(file.path):
            with explained(f"{file.path} cannot be read"), self._open_raw(file.path) as stream:
                if stream.read(len(_MARK)) == _MARK:  # If not, its task finds out what it is.
                    while (start := _next_start(stream, starts[-1], starts[-1] + split_size, file.path)) < file.size:
                        starts.append(start)
        return [Split(file.path, start, end - start) for start, end in pairwise([*starts, file.size]) if end]

    def _windows(self, split: Split, windows: "Windows") -> Iterator[Split]:
        return self._row_windows(split, windows, _rows(split.path), None)


def _library() -> ModuleType:
    try:
        from fastwarc import warc
    except ImportError:
        raise UsageError(
            "Reading web archives needs the fastwarc package, on every host. "
            "Install fastmr with its extra: fastmr[warc]."
        ) from None
    return warc


def _text(content: bytes, content_type: str, mime: str) -> str:
    for charset in _stated_charsets(content, content_type, mime):
        with suppress(LookupError, ValueError):
            return content.decode(_WIDER.get(codecs.lookup(charset).name, charset), "replace")
    return content.decode("utf-8", "replace")


def _stated_charsets(content: bytes, content_type: str, mime: str) -> Iterator[str]:
    """In the order in which a browser trusts them. A page that says in ASCII that it is UTF-16 is not."""
    yield from (charset for mark, charset in _MARKED.items() if content.startswith(mark))
    yield from _CHARSET.findall(content_type)
    if _MARKUP.fullmatch(mime):
        declared = _DECLARED.findall(content[:_DECLARED_WITHIN].decode("latin-1"))
        yield from (charset for charset in declared if not charset.lower().startswith(("utf-16", "utf-32")))


def _rows(path: str) -> Rows:
    return Rows("warc", partial(_next_start, path=path))


def _next_start(stream: IO[bytes], known: int, cut: int, path: str) -> int:
    """Where the first record ends that reaches `cut`, given that one starts at `known`."""
    for frame in _frames(stream, known, cut, path):
        known = frame.end
    return max(known, cut)


def _frames(stream: IO[bytes], position: int, end: int | None, path: str) -> Iterator[_Frame]:
    """The records from `position` on that start before `end`. Empty lines above one count as its start."""
    while end is None or position < end:
        stream.seek(position)
        top = b""
        while (gap := (header := top.lstrip(b"\r\n")).find(_GAP)) < 0 and _MARK.startswith(header[: len(_MARK)]):
            if len(top) > _LONGEST_HEADER or not (more := stream.read(max(len(top), _USUAL_HEADER))):
                break
            top += more
        offset = position + len(top) - len(header)
        if not header and len(top) <= _LONGEST_HEADER:
            return
        if not header or not _MARK.startswith(header[: len(_MARK)]):
            raise _damaged(path, offset, f"a record should start there, and {header[:40]!r} does not")
        if gap < 0:
            raise _damaged(path, offset, "the record's header has no end, which is an empty line with CRLF")
        header = header[: gap + len(_GAP)]
        if not (length := _LENGTH.search(header)):
            raise _damaged(path, offset, "the record has no Content-Length")
        position = offset + len(header) + int(length[1]) + len(_GAP)
        yield _Frame(offset, header, position)


def _damaged(path: str, offset: int, reason: str) -> InputError:
    return InputError(
        f"{path} is cut short, damaged or not a web archive (offset {offset}: {reason}). "
        "Replace the file, or leave it out."
    )
