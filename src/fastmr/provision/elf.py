"""What a 64-bit ELF program or library needs from the machine that loads it."""

import re
import struct
from typing import NamedTuple

_PT_INTERP, _SHT_DYNAMIC = 3, 6
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29


class Needs(NamedTuple):
    libraries: list[str]
    search_path: list[str]
    glibc: tuple[int, ...]
    """The lowest version that has all its symbols."""
    loader: str


def needs_of(path: str) -> Needs | None:
    """None for any other kind of file."""
    with open(path, "rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(min(size, 1 << 28))

        if not (header := read(0, 64)).startswith(b"\x7fELF\x02"):
            return None
        try:
            segments_at, sections_at, segment_count, section_count = struct.unpack("=32xQQ8xH2xH2x", header)
            segments = struct.iter_unpack("=I4xQ16xQ16x", read(segments_at, 56 * segment_count))
            loader = b"".join(read(offset, size) for kind, offset, size in segments if kind == _PT_INTERP)
            sections = list(struct.iter_unpack("=4xI16xQQI20x", read(sections_at, 64 * section_count)))
            _, offset, size, link = next(section for section in sections if section[0] == _SHT_DYNAMIC)
            tags = list(struct.iter_unpack("=qQ", read(offset, size)))
            strings = read(*sections[link][1:3]).decode("latin-1")

            def values(*wanted: int) -> list[str]:
                return [strings[start : strings.index("\0", start)] for tag, start in tags if tag in wanted]

            versions = [tuple(map(int, each.split("."))) for each in re.findall(r"\0GLIBC_(\d+\.\d+)", strings)]
            folders = [folder for each in values(_DT_RPATH, _DT_RUNPATH) for folder in each.split(":")]
            return Needs(values(_DT_NEEDED), folders, max(versions, default=()), loader.rstrip(b"\0").decode())
        except (struct.error, StopIteration, LookupError, ValueError, OverflowError):  # Static, or a test's fixture.
            return None
