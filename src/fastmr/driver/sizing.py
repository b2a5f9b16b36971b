"""The default split size and number of reducers.

They depend on the input's size alone, so the output's bytes do not change with the workers, memory or hosts.
Both grow as its square root: enough tasks to share out, and few enough that M x R segments stay large.
"""

import math

from fastmr.options import MAX_REDUCERS

MB = 1 << 20
UNKNOWN_SIZE = 256 * MB
"""Taken for an input that cannot tell its size before it is split."""


def split_size(input_bytes: int) -> int:
    return min(max(math.isqrt(2 * input_bytes // MB), 1), 64) * MB


def skimming_split_size(input_bytes: int) -> int:
    """For a mapper that passes over its input as fast as memory gives it, starting a task costs as much as 20 MB."""
    return max(split_size(input_bytes), min(input_bytes // (32 * MB), 256) * MB)


def reducers(input_bytes: int) -> int:
    count = max(math.isqrt(input_bytes // (8 * MB)), input_bytes // (512 * MB), 1)
    # A multiple of four keeps the usual numbers of slots busy to the end of the last wave.
    return min(count if count <= 2 else -(-count // 4) * 4, MAX_REDUCERS)
