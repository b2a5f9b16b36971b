"""Digests of a job's code and input, which a resumed run compares with its journal's.

Journals and reports store them, so a later release must give the same. Anything that cannot be told to be the same
counts as changed.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct
from xxhash import xxh3_128

from fastmr.code import bundle, modules
from fastmr.code.packing import Packed
from fastmr.code.walk import Walk
from fastmr.errors import InputError
from fastmr.formats.files import FileInfo, FileInput
from fastmr.formats.items import Items

_SPLIT_SIZE = 256 << 20
_VERSIONS = frozenset(
    ("etag", "md5hash", "crc", "crc32c", "sha", "generation", "versionid", "mtime", "lastmodified", "last_modified")
) | {"updated", "modify", "modificationtime", "created"}
"""What fsspec's file systems call the things that change with a file's content."""


class Identity(Struct, frozen=True):
    """What must be the same for a run to continue another."""

    code: str
    input: str
    layout: str
    """The output format, the splits and the number of reducers."""


def identity(packed: Packed, split_size: int) -> Identity:
    program = packed.source
    items = [each.input for each in program.sources if isinstance(each.input, Items)]
    starts = [[split.start for split in input.splits(split_size)] for input in items]
    return Identity(_code(packed), _input(packed), _hex((packed.output_digest, program.reducers, split_size, starts)))


def without_files(packed: Packed) -> str:
    """Of the code, and of how it reads its input, whichever files that has."""
    return _hex((_code(packed), packed.input_digest))


def file_identity(input: FileInput, file: FileInfo) -> tuple[str, int, object]:
    return file.path, file.size, file.modified or _version(input, file.path)


def _hex(value: object) -> str:
    return Walk().code_digest(value).hex()


def _code(packed: Packed) -> str:
    files = sorted(file for name, path in packed.side_files.items() for file in bundle.tree(name, path))
    return _hex((packed.code_digest, [(name, *modules.stamp(path)[1:]) for name, path in files]))


def _input(packed: Packed) -> str:
    return _hex((packed.input_digest, [list(_content(each.input)) for each in packed.source.sources]))


def _content(input: Any) -> Iterator[object]:
    if hasattr(input, "_identity") or isinstance(input, Items):
        return
    if isinstance(input, FileInput):
        with suppress(InputError):  # Only other hosts may hold the files.
            yield from (file_identity(input, file) for file in input._list())
    else:
        yield from ((split.path, split.start, split.size, split.detail) for split in input.splits(_SPLIT_SIZE))


def _version(input: FileInput, path: str) -> object:
    """Of a file whose store gives pyarrow no time of change: what fsspec knows of it, or else its content."""
    store = input._store(path)
    if store is None:
        return 0
    if fsspec := getattr(getattr(store.filesystem, "handler", None), "fs", None):
        facts = fsspec.info(store.inner(path)).items()
        if known := sorted((name.lower(), str(fact)) for name, fact in facts if fact and name.lower() in _VERSIONS):
            return known
    content = xxh3_128()
    with store.open(path) as stream:
        while block := stream.read(1 << 20):
            content.update(block)
    return content.digest()
