"""What the headers of Zstandard frames tell without decoding: their sizes, and the memory that they need."""

from typing import IO, Any

from fastmr.formats.streams import zstd_module

_FRAME = b"\x28\xb5\x2f\xfd"


def decompressor() -> Any:
    zstd = zstd_module()
    window = zstd.DecompressionParameter.window_log_max
    return zstd.ZstdDecompressor(options={window: window.bounds()[1]})


def frame_header(head: bytes) -> tuple[int, int | None, int] | None:
    """The header's own size, the content's if it is stated, and the window's. None if no frame starts here."""
    if len(head) < 9 or not head.startswith(_FRAME):
        return None
    flags = head[4]
    one_segment = flags >> 5 & 1
    start = 6 - one_segment + (0, 1, 2, 4)[flags & 3]
    width = (one_segment, 2, 4, 8)[flags >> 6]
    size = int.from_bytes(head[start : start + width], "little") + 256 * (width == 2)
    window = size if one_segment else (8 + (head[5] & 7)) << 7 + (head[5] >> 3)
    return start + width, size if width else None, window


def measure_frame(source: IO[bytes], position: int, most: int) -> tuple[int, int] | None:
    """The content's size and the stored size of a frame, if there is one that states up to `most` bytes of content."""
    source.seek(position)
    head = source.read(18)
    if head[1:4] == b"\x2a\x4d\x18" and head[0] >> 4 == 5:  # A skippable frame.
        size, stored = 0, 8 + int.from_bytes(head[4:8], "little")
    elif (header := frame_header(head)) and header[1] is not None and header[1] <= most:
        size, stored, block = header[1], header[0], 0
        while not block & 1:
            source.seek(position + stored)
            if len(data := source.read(3)) < 3:
                return None
            block = int.from_bytes(data, "little")
            stored += 3 + (1 if block >> 1 & 3 == 1 else block >> 3)
        stored += head[4] & 4
    else:
        return None
    source.seek(position + stored - 1)
    return (size, stored) if source.read(1) else None
