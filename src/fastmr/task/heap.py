"""Prepares CPython's small-object allocator for a loop that makes and drops millions of objects.

Imports leave its pools full but for scattered gaps. Each short-lived object then fills a pool and frees it again, which
takes the allocator's slow path both ways. So the gaps are plugged, and each size gets pools with room that never empty.
`test_mapper_loop` in benchmarks/test_kernels.py measures the gain.
"""

from functools import cache

_POOL_BYTES = 16 << 10
_BYTES_HEADER = 33
_MOST_GAPS = 20_000
_FRESH_RUN = 32  # objects side by side, which shows that the gaps are used up


@cache
def smooth() -> list[object]:
    """Once in a process. The cache keeps the plugs alive."""
    plugs: list[object] = []
    for size in range(32, 272, 16):
        run = 0
        for _ in range(_MOST_GAPS):
            plugs.append(_object_of(size, len(plugs)))
            run = run + 1 if len(plugs) > 1 and id(plugs[-1]) - id(plugs[-2]) == size else 0
            if run == _FRESH_RUN:
                break
        fresh = [_object_of(size, number) for number in range(2 * _POOL_BYTES // size)]
        plugs += fresh[::8]
    return plugs


def _object_of(size: int, number: int) -> object:
    return number + 1000 if size < _BYTES_HEADER else bytes(size - _BYTES_HEADER)
