from typing import IO

from fastmr._native.streams import StreamSink

TEXT_FLUSH_SIZE: int

def to_json(thing: object) -> bytes: ...

class TextWriter(StreamSink): ...

class RawWriter(StreamSink):
    def __init__(self, stream: IO[bytes], terminator: bytes = b"\n") -> None: ...
