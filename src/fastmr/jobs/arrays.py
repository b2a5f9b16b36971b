"""Arrow arrays as NumPy arrays, and back.

pyarrow's own conversions import pandas where it is installed, which takes longer than many a round.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Numbers = NDArray[Any]
HIGH_BYTES = np.array([(1 << 64) - (1 << 64 - 8 * count) for count in range(9)], np.uint64)


def to_numpy(array: pa.Array) -> Numbers:
    """For numbers and bools, without nulls."""
    if array.type == pa.bool_():
        return np.from_dlpack(array.cast(pa.uint8())).view(bool)
    return np.from_dlpack(array) if len(array) else np.empty(0, np.int64)


def to_arrow(numbers: Numbers, valid: Numbers | None = None) -> pa.Array:
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(np.ascontiguousarray(numbers))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def take(array: pa.Array, rows: Numbers) -> pa.Array:
    """The row -1 gives null."""
    try:
        return array.take(to_arrow(rows, rows >= 0 if rows.min(initial=0) < 0 else None))
    except pa.ArrowNotImplementedError:  # as for a list of string views
        return pa.concat_arrays([array[row : row + 1] if row >= 0 else pa.nulls(1, array.type) for row in rows])


def string_bounds(strings: pa.Array) -> Numbers:
    """Where each starts in the array's data, and where the last ends."""
    return np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1, 4 * strings.offset)


def padded_text(strings: pa.Array, padding: int) -> tuple[Numbers, Numbers]:
    """The strings' bounds in a copy of their bytes, and that copy, which has zeros before and after."""
    bounds = string_bounds(strings).astype(np.int64)
    data = memoryview(strings.buffers()[2] or b"")[bounds[0] : bounds[-1]]
    return bounds + (padding - bounds[0]), np.frombuffer(b"".join([bytes(padding), data, bytes(padding)]), np.uint8)


def last_words(text: Numbers, ends: Numbers, sizes: Numbers, most: int) -> Iterator[Numbers]:
    """The last eight bytes of some strings, then the eight before, up to `most` in all. Zeros fill the lower bytes."""
    words = np.ndarray(len(text) - 7, "<u8", text, strides=1)
    for back in range(0, min(sizes.max(initial=0), most), 8):
        yield words[ends - (back + 8)] & HIGH_BYTES.take(sizes - back, mode="clip")


def owners(lists: pa.ListArray) -> Numbers:
    """For each item of the lists, the row that holds it."""
    return np.repeat(np.arange(len(lists)), np.diff(to_numpy(lists.offsets)))
