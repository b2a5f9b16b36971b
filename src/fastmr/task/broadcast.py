"""A value that is sent to each host once, and unpickled once in each worker process."""

import pickle
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from xxhash import xxh3_128_digest

from fastmr.task.program import dumps_by_name

T = TypeVar("T")

# A worker keeps its latest program alive, and so the broadcasts in it.
_received: WeakValueDictionary[bytes, "Broadcast[Any]"] = WeakValueDictionary()


class Broadcast(Generic[T]):
    """Wraps a table that every task reads, as for a map-side join. Treat `value` as read-only: tasks share it."""

    def __init__(self, value: T) -> None:
        self._data = dumps_by_name(value, "broadcast value")
        self._digest = xxh3_128_digest(self._data)
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive, (self._digest, self._data)


def _receive(digest: bytes, data: bytes) -> Broadcast[Any]:
    broadcast = _received.get(digest)
    if broadcast is None:
        broadcast = _received[digest] = Broadcast.__new__(Broadcast)
        broadcast._data, broadcast._digest, broadcast.value = data, digest, pickle.loads(data)
    return broadcast
