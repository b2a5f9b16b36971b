"""Pairs that version 0.1.0 stored name this function for a value that is a `Broadcast`."""

from fastmr.code.broadcast import unpickled


def _receive(_digest: bytes, data: bytes) -> object:
    return unpickled(data)
