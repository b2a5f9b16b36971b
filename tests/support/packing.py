"""Compressed files and archives, as other programs write them."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from functools import partial

import pyarrow as pa

COMPRESS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zst": partial(pa.compress, codec="zstd", asbytes=True),
    "lz4": partial(pa.compress, codec="lz4", asbytes=True),
}


def hadoop_snappy(content, block=100_000, chunk=60_000):
    packed = b""
    for data in (content[start : start + block] for start in range(0, len(content), block)):
        packed += len(data).to_bytes(4)
        for start in range(0, len(data), chunk):
            stored = pa.compress(data[start : start + chunk], "snappy", asbytes=True)
            packed += len(stored).to_bytes(4) + stored
    return packed


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.type = len(content), tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
