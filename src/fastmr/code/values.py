"""Pickles the values that the native codec does not know.

The class of such a value may come from a script. It is then given by its token and shape, so that a reader which has
the class gets its own. Its pickle goes along for a reader that may not: any reader of stored pairs, and a reducer if
the class is not in the program.
"""

import io
import pickle
from collections.abc import MutableMapping
from typing import Any

from fastmr.code import definitions
from fastmr.code.pickling import Pickler
from fastmr.errors import UsageError

MAX_CLASS_BYTES = 1 << 20
"""A larger class, such as one whose methods use a large table, is not stored with its instances."""


class ValuePickler(Pickler):
    def __init__(self, scope: definitions.Scope, classes: MutableMapping[type, bytes | None], *, stored: bool) -> None:
        """`classes` keeps their pickles from task to task."""
        self._stream = io.BytesIO()
        super().__init__(self._stream)
        self._scope = scope
        self._classes = classes
        self._stored = stored
        self._references: dict[type, Any] = {}

    def dumps(self, value: Any) -> bytes:
        self._stream.seek(0)
        self._stream.truncate()
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError, RecursionError) as error:
            raise UsageError(f"a value of type {type(value).__qualname__} cannot be pickled: {error}") from None
        finally:
            self.reset()
        return self._stream.getvalue()

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, type):
            return super().reducer_override(thing)
        if thing not in self._references:
            self._references[thing] = self._reference(thing)
        return self._references[thing]

    def _reference(self, kind: type) -> Any:
        if self.by_name(kind):
            return super().reducer_override(kind)
        token = definitions.token_of(kind)
        self._scope.found.setdefault(token, kind)
        needed = self._stored or kind not in self._scope.in_program
        if needed and kind not in self._classes:
            self._classes[kind] = _pickle_if_small(kind)
        definition = self._classes[kind] if needed else None
        return definitions.find_class, (token, definitions.shape_of(kind), definition, self._stored)


class _TooLarge(Exception):
    pass


class _Bounded(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > MAX_CLASS_BYTES:
            raise _TooLarge
        return super().write(data)


def _pickle_if_small(kind: type) -> bytes | None:
    try:
        Pickler(stream := _Bounded()).dump(kind)
    except _TooLarge:
        return None
    return stream.getvalue()
