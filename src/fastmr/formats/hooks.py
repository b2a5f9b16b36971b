"""What a running attempt lends to the formats. Outside an attempt, files are local and a bad record is an error."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import IO

from fastmr.errors import InputError

open_input: ContextVar[Callable[[str], IO[bytes] | None]] = ContextVar("open_input", default=lambda path: None)
"""Gives a seekable, buffered stream of a file that only another host holds; None if this host can open it."""

bad_record: ContextVar[Callable[[str, int, bytes, str], None] | None] = ContextVar("bad_record", default=None)
"""Takes the arguments of `bad` while skipping is on."""

scratch: ContextVar[str | None] = ContextVar("scratch", default=None)
"""A folder for temporary files."""

shared_scratch: ContextVar[str | None] = ContextVar("shared_scratch", default=None)
"""A folder that the round's attempts on this host share, and that is removed with the round."""

memory: ContextVar[int] = ContextVar("memory", default=128 << 20)
"""Bytes that the attempt's buffers may take."""

in_slot: ContextVar[bool] = ContextVar("in_slot", default=False)
"""Whether this process runs attempts and nothing else, so that what one leaves for the next ends with the run."""


def temporary_file() -> IO[bytes]:
    """A file in the attempt's scratch folder that is gone once closed."""
    from tempfile import TemporaryFile

    return TemporaryFile(dir=scratch.get())


def bad(file: str, offset: int, content: bytes, reason: str) -> None:
    """Report a record that cannot be parsed. If this returns, the reader leaves the record out and goes on."""
    skip = bad_record.get()
    if skip is None:
        shown = repr(content[:100])[1:] + ("..." if len(content) > 100 else "")
        raise InputError(
            f"{file}, offset {offset}: {reason.rstrip('.')}. The record is {shown}. "
            "To leave out such records, set skip_bad_records (--skip-bad-records N)."
        )
    skip(file, offset, content, reason)
