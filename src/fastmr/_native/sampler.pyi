from fastmr._native.streams import Sink

class Sampler(Sink):
    keys: list[bytes]
    def __init__(self, size: int, seed: int, nested: bool) -> None: ...
