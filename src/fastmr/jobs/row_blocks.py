"""Finds the repeats among many rows of 64-bit numbers, whose first two columns are their key.

The rows cross the shuffle in pieces: all of a batch whose keys hash into one range. A reducer then gets one range at a
time, which fits in the processor's cache, and the engine sorts pieces in place of rows.
"""

import numpy as np
import pyarrow as pa

from fastmr.jobs.arrays import Numbers

RANGE_BYTES = 512 << 10
"""Of the rows in one range, on average."""
ODD = 0x9E3779B97F4A7C15


def as_rows(data: bytes | bytearray | pa.Buffer, columns: int) -> Numbers:
    return np.frombuffer(data, np.int64).reshape(-1, columns)


def hashed(rows: Numbers, salt: int, limit: int) -> Numbers:
    """For each key a number below `limit`. Another salt gives other numbers."""
    words = rows.view(np.uint64)
    hashes = words[:, 0] * ODD + words[:, 1]
    hashes ^= hashes >> 32
    hashes *= pow(ODD, salt + 1, 1 << 64)
    return ((hashes >> 32) * limit >> 32).view(np.int64)


def first_rows(rows: Numbers) -> Numbers:
    """For each row, the index of the first that has its key.

    The earliest row takes each slot of a hash table. Those that find another key in theirs try again, in a new table.
    """
    firsts, left, salt = np.empty(len(rows), np.int64), np.arange(len(rows)), 1
    own = rows
    while len(left):
        slots, table = hashed(own, salt, 2 * len(left)), np.full(2 * len(left), len(rows))
        np.minimum.at(table, slots, left)
        firsts[left] = found = table.take(slots)
        theirs = rows.take(found, axis=0)
        left = left[(theirs[:, 0] != own[:, 0]) | (theirs[:, 1] != own[:, 1])]
        own, salt = rows.take(left, axis=0), salt + 1
    return firsts


def distinct_rows(rows: Numbers) -> Numbers:
    return rows.compress(first_rows(rows) == np.arange(len(rows)), axis=0)


def range_count(size: int) -> int:
    """For rows that take this many bytes in all."""
    return size // RANGE_BYTES + 1


def pieces(rows: Numbers, ranges: int) -> tuple[Numbers, pa.Array]:
    """(range, the bytes of its rows, in their order), for the ranges that have any."""
    places = hashed(rows, 0, ranges).astype(np.min_scalar_type(ranges))  # NumPy has a radix sort for 16 bits.
    order = np.argsort(places, kind="stable")
    places, rows = places.take(order), rows.take(order, axis=0)
    starts = np.flatnonzero(np.append(len(rows) > 0, places[1:] != places[:-1]))
    bounds = (np.append(starts, len(rows)) * 8 * rows.shape[1]).astype(np.int32)
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(rows)]
    return places.take(starts), pa.Array.from_buffers(pa.binary(), len(starts), buffers)
