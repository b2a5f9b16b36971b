"""Tells from a file's first bytes what it is: compressed data, an archive, or something else that is not text.

Content decides, and a name only where the format has no signature. No signature here can begin a line of text.
"""

import re

from fastmr.errors import InputError

HEAD = 512
"""The bytes that these functions look at."""

SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst", "lz4": ".lz4"}
"""Of the codecs that are written as well as read."""
CODEC_NAMES = {name: codec for codec, suffix in SUFFIXES.items() for name in (codec, suffix[1:])}
_NAMED = CODEC_NAMES | {"bgz": "gzip", "bgzf": "gzip", "snappy": "snappy", "deflate": "zlib"}
_NAMED |= {"tgz": "gzip", "tbz": "bzip2", "tbz2": "bzip2", "txz": "xz", "tzst": "zstd"}
_TAR_SUFFIXES = (".tar", ".tgz", ".tbz", ".tbz2", ".txz", ".tzst")

_CODECS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08[\0-\x1f])|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)"
)
_TEXT_BYTES = bytes([*b"\t\n\r", *range(32, 127)])
_UNPACK = "which fastmr does not read. Unpack it first"
_UNREAD = {
    b"7z\xbc\xaf\x27\x1c": f"a 7z archive, {_UNPACK}",
    b"Rar!\x1a\x07": f"a RAR archive, {_UNPACK}",
    b"PK\x07\x08PK": f"part of a zip archive in several files, {_UNPACK}",
    b"\x1f\x9d\x90": f"from `compress` (.Z), {_UNPACK}",
    b"\x89LZO\0": f"lzop data, {_UNPACK}",
    b"LZIP\x01": f"lzip data, {_UNPACK}",
    b"\x02\x21\x4c\x18": f"LZ4 in the legacy format, {_UNPACK}",
    b"\xff\x06\0\0sNaPpY": f"framed Snappy, {_UNPACK}",
    b"\x82SNAPPY\0": f"snappy-java data, {_UNPACK}",
}
_UNREAD_STARTS = tuple(_UNREAD)
_CONVERT = "not text. Convert it to Parquet, CSV or JSON Lines"
_NOT_TEXT = {
    rb"PAR1\x15": "Parquet. Read it with fastmr.Parquet (--input-format parquet)",
    rb"fastmrP[\x01-\x08]": "in the pairs format. Read it with fastmr.Pairs (--input-format pairs)",
    rb"\x5d\0\0.\0|\x5d\0\0\0[\x01-\x04]": f"LZMA data, {_UNPACK}",
    rb"ORC[\0-\x08\x11].*\0": f"ORC, {_CONVERT}",
    rb"Obj\x01": f"Avro, {_CONVERT}",
    rb"SEQ[\x04-\x06]": f"a Hadoop SequenceFile, {_CONVERT}",
    rb"ARROW1\0\0": f"an Arrow file, {_CONVERT}",
    rb"SQLite format 3\0": f"an SQLite database, {_CONVERT}",
    rb"\xd0\xcf\x11\xe0\xa1\xb1": "an Office document, such as a spreadsheet. Save it as CSV",
}
_WIDE_TEXT = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe.*\0|\xfe\xff.*\0",
    "utf-16-le": rb"(?:[\t-\r -~]\0){8}",
    "utf-16-be": rb"(?:\0[\t-\r -~]){8}",
}


def codec_of(path: str) -> str | None:
    """The codec that a file's suffix names."""
    stem, _, suffix = path.rpartition(".")
    return _NAMED.get(suffix.lower()) if stem else None


def codec_in(head: bytes, path: str) -> str | None:
    """The codec of a file that starts with `head`, or failing that the one that its suffix claims."""
    if found := _CODECS.match(head):
        # These two share their skippable frames.
        return "lz4" if found.lastgroup == "zstd" and head[0] != 0x28 and codec_of(path) == "lz4" else found.lastgroup
    if guess := "snappy" if _is_hadoop_snappy(head) else "zlib" if _is_zlib(head) else None:
        return guess
    # What these are is said in their refusal. `part.parquet.snappy` is a common name for plain Parquet.
    return None if head.startswith((b"PAR1\x15", *_UNREAD_STARTS)) else codec_of(path)


def _is_hadoop_snappy(head: bytes) -> bool:
    """A block states its size, then its first chunk's stored size. The chunk states its own size, 7 bits a byte."""
    if len(head) < 11 or head[0] or head[4]:
        return False
    block, stored, chunk = int.from_bytes(head[:4]), int.from_bytes(head[4:8]), 0
    for index, byte in enumerate(head[8:12]):
        chunk |= (byte & 127) << 7 * index
        if byte < 128:
            break
    plausible = chunk // 22 < stored <= 32 + chunk + chunk // 6 and len(head) >= min(HEAD, 8 + stored)
    return plausible and (0 < chunk == block or 1 << 15 <= chunk < block)


def _is_zlib(head: bytes) -> bool:
    if head[:2] not in (b"x\x01", b"x\x9c", b"x\xda"):
        return False
    import zlib

    trial = zlib.decompressobj()
    try:
        trial.decompress(head)
    except zlib.error:
        return False
    return trial.eof or len(head) == HEAD


def archive_of(path: str) -> str | None:
    """The kind of archive that a file's suffix names: zip or tar."""
    name = path.lower()
    if name.endswith(_TAR_SUFFIXES) or (name.rpartition(".")[0].endswith(".tar") and codec_of(name)):
        return "tar"
    return "zip" if name.endswith(".zip") else None


def archive_in(head: bytes) -> str | None:
    """The kind of archive that starts with `head`."""
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    stated = len(head) == HEAD and b"\0" in head and re.fullmatch(rb" *([0-7]+)[ \0]+", head[148:156])
    return "tar" if stated and int(stated[1], 8) == sum(head[:148]) + sum(b" " * 8) + sum(head[156:]) else None


def refuse_packed(head: bytes, path: str) -> None:
    """Raise if the content is still packed, in a way that is not read."""
    if kind := archive_in(head):
        raise InputError(f"{path} is a {kind} archive, which cannot be read in this place. Unpack it first.")
    if head.startswith(_UNREAD_STARTS):
        raise InputError(f"{path} is {next(what for start, what in _UNREAD.items() if head.startswith(start))}.")
    if path.lower().endswith(".br") and re.search(rb"[\0-\x08]", head):
        raise InputError(f"{path} is Brotli data, {_UNPACK}.")


def refuse_not_text(head: bytes, path: str) -> None:
    """Such a file would fail line by line with a less helpful message or, as bytes, be read as noise."""
    if not head.translate(None, _TEXT_BYTES):
        return
    for signature, what in _NOT_TEXT.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{path} is {what}.")


def wide_encoding(head: bytes) -> str | None:
    """The form of UTF-16 or UTF-32 that the text is plainly in."""
    forms = _WIDE_TEXT.items() if b"\0" in head else ()
    return next((name for name, signature in forms if re.match(signature, head, re.DOTALL)), None)
