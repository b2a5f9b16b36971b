"""Hadoop's text input and output."""

import io
import zlib
from collections.abc import Iterator
from typing import IO, Any, cast

from fastmr._native.piping import PairWriter
from fastmr.formats.base import Split, Writer
from fastmr.formats.compression import CompressibleOutput, CompressingWriter
from fastmr.formats.opening import FileSplit
from fastmr.formats.text import Text

CODECS = {
    "DefaultCodec": "deflate",
    "DeflateCodec": "deflate",
    "GzipCodec": "gzip",
    "BZip2Codec": "bzip2",
    "ZStandardCodec": "zstd",
    "SnappyCodec": "snappy",
}
_HADOOP_BLOCK = 128 << 20
_SNAPPY_BLOCK = 128 << 10
"""Compressed, it must still fit the 256 KB buffer of Hadoop's reader."""


class StreamInput(Text):
    """Each split is a task, so that a task's number stands for one program and one part.

    As in Hadoop, `maps` is a hint that the sizes override. Compressed files stay whole unless `splits_compressed`.
    """

    def __init__(self, paths: list[str], least: int, most: int, maps: int, splits_compressed: bool) -> None:
        super().__init__(paths, binary=True)
        self._limits, self._splits_compressed = (least, most, maps), splits_compressed

    @property
    def _starts_anywhere(self) -> bool:  # type: ignore[override]
        return self._splits_compressed

    def splits(self, split_size: int) -> Iterator[Split]:
        least, most, maps = self._limits
        wanted = min(-(-self._size() // maps), _HADOOP_BLOCK) if maps else split_size
        for split in super().splits(max(least, min(wanted, most or wanted), 1)):
            cast(FileSplit, split).own_task = True
            yield split


class StreamOutput(CompressibleOutput):
    """The key, the separator and the value, on every line. `codec` is a value of `CODECS`."""

    def __init__(self, separator: bytes, codec: str | None, keeps_empty_parts: bool) -> None:
        self._separator, self._keeps_empty_parts = separator, keeps_empty_parts
        self._own_codec = codec if codec in _COMPRESSORS else None
        super().__init__(None if self._own_codec else codec)
        self.suffix += f".{codec}" if self._own_codec else ""

    def _writer(self, stream: IO[bytes]) -> Writer:
        return PairWriter(stream, self._separator)

    def open(self, stream: IO[bytes]) -> Writer:
        if self._own_codec is None:
            return super().open(stream)
        target = cast(IO[bytes], _Compressing(stream, _COMPRESSORS[self._own_codec]()))
        return CompressingWriter(self._writer(target), target)


class _Compressing:
    def __init__(self, stream: IO[bytes], compressor: Any) -> None:
        self._stream, self._compressor = stream, compressor

    def write(self, data: memoryview) -> None:
        self._stream.write(self._compressor.compress(data))

    def close(self) -> None:
        self._stream.write(self._compressor.flush())


class _Snappy:
    """Blocks, each after its size and its stored size."""

    def compress(self, data: memoryview) -> bytes:
        import pyarrow as pa

        blocks = io.BytesIO()
        for start in range(0, len(data), _SNAPPY_BLOCK):
            stored = pa.compress(block := data[start : start + _SNAPPY_BLOCK], "snappy", asbytes=True)
            blocks.write(len(block).to_bytes(4) + len(stored).to_bytes(4) + stored)
        return blocks.getvalue()

    def flush(self) -> bytes:
        return b""


_COMPRESSORS: dict[str, Any] = {"deflate": zlib.compressobj, "snappy": _Snappy}
