"""Compression by suffix, streamed in both directions.

Every member of a concatenated file is read, and damage anywhere is an error that names the file. Equal content
compresses to equal bytes.
"""

import os
from collections.abc import Callable, Iterator
from typing import IO, Any

from fastmr.errors import InputError, UsageError
from fastmr.formats.base import Output, Writer
from fastmr.formats.streams import Converted, borrowed

SUFFIXES = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst", "lz4": ".lz4"}
_CODECS = {name: codec for codec, suffix in SUFFIXES.items() for name in (codec, suffix[1:])}
_PIECE = 256 << 10


def codec_of(path: str) -> str | None:
    """The codec that a file's suffix names."""
    return _CODECS.get(os.path.splitext(path)[1][1:].lower())


def codec_named(name: str) -> str:
    """The codec for a name such as `gzip`, or a suffix such as `gz`."""
    codec = _CODECS.get(str(name).lower().removeprefix("."))
    if codec is None:
        raise UsageError(f"{name!r} is not a compression. Use one of {', '.join(s[1:] for s in SUFFIXES.values())}.")
    return codec


class Decompressed(Converted):
    """The content of `source`."""

    def __init__(self, source: IO[bytes], codec: str, path: str) -> None:
        super().__init__(source)
        self._pieces = _pieces(source, codec)
        self._codec, self._path = codec, path

    def convert(self) -> bytes:
        import lzma
        import zlib

        try:
            return next(self._pieces, b"")
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:  # The disk or the network failed, and the file may be sound.
                raise
            raise InputError(
                f"{self._path} is cut short, damaged or not {self._codec} data ({error}). "
                "Replace the file, or leave it out."
            ) from None


def _pieces(source: IO[bytes], codec: str) -> Iterator[bytes]:
    if codec in ("bzip2", "xz"):
        from bz2 import BZ2Decompressor
        from lzma import LZMADecompressor

        yield from _members(source, BZ2Decompressor if codec == "bzip2" else LZMADecompressor)
        return
    if codec == "gzip":
        from gzip import GzipFile

        content = GzipFile(fileobj=source, mode="rb")
    else:
        from pyarrow import CompressedInputStream

        content = CompressedInputStream(borrowed(source), codec)
    with content:
        yield from iter(lambda: content.read(_PIECE), b"")
    if not source.tell():
        raise EOFError("it is empty")


def _members(source: IO[bytes], start_member: Callable[[], Any]) -> Iterator[bytes]:
    """BZ2File and LZMAFile would take a damaged later member for the end of the file."""
    data = b""
    while True:
        member = start_member()
        while not member.eof:
            if member.needs_input and not data and not (data := source.read(_PIECE)):
                raise EOFError("it ends in the middle of the data")
            if piece := member.decompress(data, _PIECE):
                yield piece
            data = b""
        data = member.unused_data
        while not (data := data.lstrip(b"\0")):
            if not (data := source.read(_PIECE)):
                return


def _compressing(stream: IO[bytes], codec: str) -> Any:
    import bz2
    import gzip
    import lzma

    if codec == "gzip":
        return gzip.GzipFile(filename="", fileobj=stream, mode="wb", compresslevel=6, mtime=0)
    if codec == "bzip2":
        return bz2.BZ2File(stream, "wb")
    if codec == "xz":
        return lzma.LZMAFile(stream, "wb", preset=3)  # The default preset takes 94 MB in each slot; this takes 32.
    from pyarrow import CompressedOutputStream

    return CompressedOutputStream(borrowed(stream), codec)


class CompressibleOutput(Output):
    """An output whose parts may be compressed whole. A subclass defines `_writer`."""

    def __init__(self, compression: str | None = None) -> None:
        self._codec = None if compression is None else codec_named(compression)
        if self._codec:
            self.suffix += SUFFIXES[self._codec]

    def _writer(self, stream: IO[bytes]) -> Writer:
        raise NotImplementedError

    def open(self, stream: IO[bytes]) -> Writer:
        if self._codec is None:
            return self._writer(stream)
        target = _compressing(stream, self._codec)
        return _CompressingWriter(self._writer(target), target)


class _CompressingWriter:
    def __init__(self, writer: Writer, target: IO[bytes]) -> None:
        self.write: Callable[[Any, Any], object] = writer.write
        self._writer, self._target = writer, target

    def close(self) -> None:
        self._writer.close()
        self._target.close()
