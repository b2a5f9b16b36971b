"""Compressed output. Equal content compresses to equal bytes, and every codec stores a checksum of the content."""

from collections.abc import Callable
from typing import IO, Any

from fastmr.errors import UsageError
from fastmr.formats.base import Output, Writer
from fastmr.formats.signatures import CODEC_NAMES, SUFFIXES, codec_of
from fastmr.formats.streams import zstd_module

__all__ = ["CompressibleOutput", "codec_named", "codec_of"]


def codec_named(name: str) -> str:
    """The codec for a name such as `gzip`, or a suffix such as `gz`."""
    codec = CODEC_NAMES.get(str(name).lower().removeprefix("."))
    if codec is None:
        raise UsageError(f"{name!r} is not a compression. Use one of {', '.join(s[1:] for s in SUFFIXES.values())}.")
    return codec


def _compressing(stream: IO[bytes], codec: str) -> Any:
    if codec == "gzip":
        from gzip import GzipFile

        return GzipFile(filename="", fileobj=stream, mode="wb", compresslevel=6, mtime=0)
    if codec == "bzip2":
        from bz2 import BZ2File

        return BZ2File(stream, "wb")
    if codec == "xz":
        from lzma import LZMAFile

        return LZMAFile(stream, "wb", preset=3)  # The default preset takes 94 MB in each slot; this takes 32.
    if codec == "lz4":
        from lz4.frame import LZ4FrameFile

        return LZ4FrameFile(stream, "wb", content_checksum=True)
    zstd = zstd_module()
    options = {zstd.CompressionParameter.compression_level: 1, zstd.CompressionParameter.checksum_flag: 1}
    target = zstd.ZstdFile(stream, "wb", options=options)
    target.write(b"")  # Or an empty part would have no frame.
    return target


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
        return CompressingWriter(self._writer(target), target)


class CompressingWriter:
    def __init__(self, writer: Writer, target: IO[bytes]) -> None:
        self.write: Callable[[Any, Any], object] = writer.write
        self.sink, self._target = writer, target

    def close(self) -> None:
        self.sink.close()
        self._target.close()
