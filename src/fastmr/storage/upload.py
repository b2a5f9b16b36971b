"""Writes one object to a store, in bounded memory.

An object is gathered in a temporary file and sent as it closes, from its start again after a passing error. The
first in a process to outgrow one part is streamed instead, so that a large output needs no scratch space and uploads
while the task works. There, the client tries each part again, and if it gives up the attempt fails.

Each stream holds at most two parts, and however many objects are open, one streams and the others send as they close.
"""

import io
from contextlib import suppress
from tempfile import SpooledTemporaryFile, gettempdir
from threading import Lock
from typing import IO, Any

from fastmr.formats import hooks
from fastmr.formats.store_errors import StoreError, classified, retried
from fastmr.formats.stores import Store

PART = 10 << 20
"""What pyarrow's S3 and Azure clients send in one request."""
PIECE = 256 << 10
_streaming = Lock()


class Upload(io.RawIOBase):
    """A store that refuses the object does so here, before anything is written. Raises `StoreError`."""

    _holds_lock = False
    _stream: Any = None
    _gathered: IO[bytes] | None = None

    def __init__(self, store: Store, path: str) -> None:
        self.name = path
        self._store = store
        self._size = self._sent = 0
        self._failure: OSError | None = None
        retried(path, self._open)
        self._gathered = SpooledTemporaryFile(PIECE, dir=hooks.scratch.get())  # noqa: SIM115

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        piece = memoryview(data).cast("B")[:PIECE]
        self._size += len(piece)
        try:
            if self._gathered is None:
                with classified(self.name):
                    self._send(bytes(piece))  # The client may still hold it when the caller reuses its buffer.
            else:
                self._gathered.write(piece)
                if self._size > PART and _streaming.acquire(blocking=False):
                    self._holds_lock = True
                    retried(self.name, lambda: self._send_gathered(finish=False))
                    self._forget_gathered()
        except OSError as error:
            error.filename = error.filename or hooks.scratch.get() or gettempdir()  # The store's errors have a name.
            self._failure = error
            raise
        return len(piece)

    def close(self) -> None:
        if self.closed:
            return
        super().close()
        try:
            if self._failure:
                raise self._failure
            if self._stream is None:  # It could not be opened.
                return
            if self._gathered is None:
                with classified(self.name):
                    self._stream.close()
            else:
                retried(self.name, lambda: self._send_gathered(finish=True))
        finally:
            self._drop_stream()
            self._forget_gathered()
            if self._holds_lock:
                _streaming.release()

    def _open(self) -> None:
        self._stream, self._sent = self._store.start_upload(self.name), 0

    def _send_gathered(self, *, finish: bool) -> None:
        assert self._gathered is not None
        if self._stream is None:
            self._open()
        try:
            self._gathered.seek(0)
            while piece := self._gathered.read(PIECE):
                self._send(piece)
            if finish:
                self._stream.close()
        except Exception:
            self._drop_stream()
            raise

    def _send(self, piece: bytes) -> None:
        # The clients queue parts without limit. Waiting for the last before completing the next keeps one in flight.
        if self._sent >= PART and (self._sent + len(piece)) // PART > self._sent // PART:
            self._stream.flush()
        self._stream.write(piece)
        self._sent += len(piece)

    def _drop_stream(self) -> None:
        """A pyarrow stream publishes what it holds when it is collected, which must not come after a later try."""
        stream, self._stream = self._stream, None
        if stream is not None:
            with suppress(StoreError), classified(self.name):
                stream.close()

    def _forget_gathered(self) -> None:
        gathered, self._gathered = self._gathered, None
        if gathered is not None:
            gathered.close()
