"""The inputs of the whole-process benchmarks. Each function fills a new folder with about `size` bytes."""

import gzip
import sys
from pathlib import Path

import numpy as np

from fastmr._native.gensort import KEY_SIZE, RECORD_SIZE, generate

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
FILE_SIZE = 250_000_000
BLOCK_RECORDS = 100_000
KEY_ORDERS = ["uniform", "sorted", "reversed", "all-equal", "zipf"]


def records(folder, size, file_size=FILE_SIZE, keys="uniform"):
    """ASCII gensort records, with their own random keys or with keys in one of the other `KEY_ORDERS`."""
    folder.mkdir()
    total, per_file = size // RECORD_SIZE, file_size // RECORD_SIZE
    for start in range(0, total, per_file):
        end = min(start + per_file, total)
        with open(folder / f"records-{start // per_file:06}.txt", "wb") as file:
            for first in range(start, end, BLOCK_RECORDS):
                block = generate(first, min(BLOCK_RECORDS, end - first))
                file.write(block if keys == "uniform" else _with_keys(block, keys, first, total))
    return folder


def _with_keys(block, keys, first, total):
    rows = np.frombuffer(block, np.uint8).reshape(-1, RECORD_SIZE).copy()
    numbers = np.arange(first, first + len(rows))
    if keys == "reversed":
        numbers = total - numbers
    elif keys == "all-equal":
        numbers[:] = 0
    elif keys == "zipf":
        # The most frequent key takes a sixth of the records. The multiplier scatters the ranks over the key space.
        numbers = np.random.default_rng(first).zipf(1.2, len(rows)) % 10**9 * 2_654_435_761
    for position in range(KEY_SIZE):
        rows[:, position] = ord("0") + numbers // 10 ** (KEY_SIZE - 1 - position) % 10
    return rows


def prose(folder, size, source=None):
    """Six files of English, each the start of `source`, which is repeated if it is too short."""
    if source is None and not DICTIONARY.exists():
        sys.exit("This needs prose: install Debian's dict-gcide, or give --text FILE.")
    content = source.read_bytes() if source else gzip.decompress(DICTIONARY.read_bytes())
    content = content.decode(errors="replace").encode().rstrip(b"\n") + b"\n"
    share = size // 6
    content = (content * (share // len(content) + 1))[:share]
    folder.mkdir()
    for number in range(6):
        (folder / f"prose-{number}.txt").write_bytes(content[: content.rfind(b"\n") + 1])
    return folder
