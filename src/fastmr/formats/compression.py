"""Compressed output. Equal content compresses to equal bytes, and every codec stores a checksum of the content."""

from collections.abc import Callable
from typing import IO, Any

from fastmr._native.streams import CallingSink, Sink
from fastmr.errors import UsageError
from fastmr.formats.base import Output, Writer
from fastmr.formats.signatures import CODEC_NAMES, SUFFIXES, codec_of
from fastmr.formats.streams import zstd_module

__all__ = ["CompressibleOutput", "codec_named", "codec_of"]

_LEVELS = {"gzip": (1, 9), "bzip2": (1, 9), "xz": (0, 9), "lz4": (1, 12), "zstd": (1, 22), "brotli": (0, 11)}


def codec_named(name: str) -> str:
    """The codec for a name such as `gzip`, or a suffix such as `gz`."""
    codec = CODEC_NAMES.get(str(name).lower().removeprefix("."))
    if codec is None:
        raise UsageError(f"{name!r} is not a compression. Use one of {', '.join(s[1:] for s in SUFFIXES.values())}.")
    return codec


def level_in(compression: str, codec: str) -> int | None:
    """The level that follows the name of this codec, as in `zstd:9`."""
    _, given, level = str(compression).partition(":")
    if given and codec not in _LEVELS:
        raise UsageError(f"The compression {codec} has no levels. Leave out ':{level}'.")
    if given and level not in map(str, range(_LEVELS[codec][0], _LEVELS[codec][1] + 1)):
        raise UsageError(f"The levels of {codec} go from {' to '.join(map(str, _LEVELS[codec]))}, unlike {level!r}.")
    return int(level) if given else None


def _compressing(stream: IO[bytes], codec: str, level: int | None) -> Any:
    if codec == "gzip":
        from gzip import GzipFile

        return GzipFile(filename="", fileobj=stream, mode="wb", compresslevel=level or 6, mtime=0)
    if codec == "bzip2":
        from bz2 import BZ2File

        return BZ2File(stream, "wb", compresslevel=level or 9)
    if codec == "xz":
        from lzma import LZMAFile

        # The library's default takes 94 MB in each slot; this takes 32.
        return LZMAFile(stream, "wb", preset=3 if level is None else level)
    if codec == "lz4":
        from lz4.frame import LZ4FrameFile

        return LZ4FrameFile(stream, "wb", compression_level=level or 0, content_checksum=True)
    zstd = zstd_module()
    options = {zstd.CompressionParameter.compression_level: level or 1, zstd.CompressionParameter.checksum_flag: 1}
    target = zstd.ZstdFile(stream, "wb", options=options)
    target.write(b"")  # Or an empty part would have no frame.
    return target


class CompressibleOutput(Output):
    """An output whose parts may be compressed whole. A subclass defines `_writer`."""

    _level: int | None = None

    def __init__(self, compression: str | None = None) -> None:
        self._codec = None if compression is None else codec_named(str(compression).partition(":")[0])
        if compression and self._codec:
            self.suffix += SUFFIXES[self._codec]
            if (level := level_in(compression, self._codec)) is not None:
                self._level = level

    def _writer(self, stream: IO[bytes]) -> Writer:
        raise NotImplementedError

    def open(self, stream: IO[bytes]) -> Writer:
        if self._codec is None:
            return self._writer(stream)
        target = _compressing(stream, self._codec, self._level)
        return CompressingWriter(self._writer(target), target)


class CompressingWriter:
    def __init__(self, writer: Writer, target: IO[bytes]) -> None:
        self.write: Callable[[Any, Any], object] = writer.write
        self.sink, self._target = writer, target

    def close(self) -> None:
        self.sink.close()
        self._target.close()


def sink_of(writer: Writer) -> Sink:
    """What the native loops give this writer's pairs to."""
    sink = writer.sink if isinstance(writer, CompressingWriter) else writer
    return sink if isinstance(sink, Sink) else CallingSink(writer.write)
