"""The files on the driver that agents may read and write over their links. The links' threads call it."""

import os
from collections.abc import Container
from contextlib import suppress
from threading import Lock
from typing import IO

from fastmr.coordinator.events import UploadFailed
from fastmr.storage.committer import OutputCommitter, trouble
from fastmr.storage.destination import staged_name
from fastmr.storage.names import kept_name
from fastmr.wire import messages as wire


class DriverFiles:
    def __init__(self, kept: bytes) -> None:
        self._kept = kept
        self._inputs: Container[bytes] = ()
        self._output: OutputCommitter | None = None
        self._streams: dict[tuple[int, int, bytes], IO[bytes]] = {}
        self._lock = Lock()

    def open_round(self, output: OutputCommitter, inputs: Container[bytes]) -> None:
        self._output, self._inputs = output, inputs

    def close_round(self) -> None:
        with self._lock:
            self._output = None
            for key in [key for key in self._streams if key[1] != -1]:
                with suppress(OSError):
                    self._streams.pop(key).close()

    def read(self, request: wire.Read) -> wire.Data:
        from fastmr.shuffle.protocol import read_input

        return read_input(request, lambda path: path if path in self._inputs or kept_name(path, self._kept) else None)

    def store(self, host: int, upload: wire.Upload) -> UploadFailed | wire.Copied | None:
        """Take one piece. Once a piece has failed, the rest of its file is ignored."""
        key, output, is_part = (host, upload.serial, upload.name), self._output, upload.serial == -1
        unfinished = b"%b.%d" % (upload.name, host)
        try:
            with self._lock:
                if not upload.offset and is_part and kept_name(upload.name, self._kept):
                    with suppress(FileExistsError):
                        os.mkdir(os.path.dirname(upload.name))
                    self._streams[key] = open(unfinished, "wb")  # noqa: SIM115
                elif not upload.offset and not is_part and output and self._output:
                    name = staged_name(output.token, upload.serial, os.fsdecode(upload.name))
                    self._streams[key] = output.destination.create(name)
                stream = self._streams.get(key) if upload.data else self._streams.pop(key, None)
            if stream and upload.data:
                stream.write(upload.data)
            elif stream:
                stream.close()
                if is_part:
                    os.rename(unfinished, upload.name)
                    return wire.Copied(upload.name, True)
        except (OSError, ValueError) as error:  # The second: a bad name, or the round has just closed the stream.
            if failed := self._streams.pop(key, None):
                with suppress(OSError):
                    failed.close()
            if is_part:
                return wire.Copied(upload.name, True, str(error))
            if output and isinstance(error, OSError):
                return UploadFailed(upload.serial, trouble(output.destination, error))
        return None
