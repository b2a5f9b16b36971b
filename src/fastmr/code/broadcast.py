"""A value that is sent to each host once for a run, and unpickled once in each slot."""

import pickle
from typing import Any, Generic, TypeVar

from xxhash import xxh3_128_hexdigest

from fastmr.code.pickling import dumps
from fastmr.code.walk import Walk

T = TypeVar("T")


class Broadcast(Generic[T]):
    """Wraps a table that every task reads, as for a map-side join. Treat `value` as read-only: tasks share it."""

    def __init__(self, value: T) -> None:
        self.value = value
        self._data: bytes | None = dumps(value, "broadcast value")
        self._name = xxh3_128_hexdigest(self._data)
        walk = Walk()
        self._digest = walk.code_digest(value)
        self._imported = walk.imported

    def __reduce__(self) -> tuple[Any, ...]:
        """Outside a job's program, where it is only named, it holds its value."""
        return unpickled, (self._blob(),)

    def _blob(self) -> bytes:
        return self._data or dumps(self.value, "broadcast value")

    def _content_digest(self, walk: Walk) -> bytes:
        walk.imported |= self._imported
        return self._digest


def unpickled(data: bytes) -> Broadcast[Any]:
    """A worker's copy, which does not keep the pickle beside the value."""
    broadcast: Broadcast[Any] = Broadcast.__new__(Broadcast)
    broadcast.value, broadcast._data, broadcast._imported = pickle.loads(data), None, set()
    broadcast._name = xxh3_128_hexdigest(data)
    broadcast._digest = bytes.fromhex(broadcast._name)
    return broadcast
